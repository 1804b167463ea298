"""The figure of training: reward, entropy, response length and periodic pass@1."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path

import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fgrpo.compare.report.panels import Groups, panels
from fgrpo.compare.study import RunRecord

EMA = 0.08
_TITLES = {"reward": "reward", "entropy": "entropy", "response_length": "response length (tokens)"}
_PERIODIC = "pass@1/"


def ema(values: Sequence[float]) -> list[float]:
    return list(accumulate(values, lambda mean, value: mean + EMA * (value - mean)))


def over_seeds(paths: Sequence[Path]) -> dict[str, pl.DataFrame]:
    """For each metric that is drawn: `step`, and the seeds' `mean`, `low` and `high`."""
    # As text, since a periodic column is empty for longer than polars looks for its type.
    tables = [pl.read_csv(path, glob=False, infer_schema=False) for path in paths]
    table = pl.concat(tables, how="diagonal")
    found = {}
    for name in table.columns:
        if name in _TITLES or name.startswith(_PERIODIC):
            value = pl.col(name).cast(pl.Float64) * (1 if name in _TITLES else 100)
            steps = table.drop_nulls(name).group_by(pl.col("step").cast(pl.Int64))
            found[name] = steps.agg(mean=value.mean(), low=value.min(), high=value.max())
    return {name: series.sort("step") for name, series in found.items() if len(series)}


def dynamics_figure(records: Mapping[str, RunRecord], groups: Groups) -> Figure | None:
    shown = dict.fromkeys(run for styles in groups.values() for run in styles)
    runs = {run: over_seeds(steps) for run in shown if (steps := records[run].steps)}
    logged = dict.fromkeys(name for found in runs.values() for name in found)
    names = {
        _TITLES.get(name, f"pass@1 on {name.removeprefix(_PERIODIC)} (%)"): name
        for name in _TITLES | logged
        if name in logged
    }
    if not names:
        return None
    kept = {group: {run: own[run] for run in own if run in runs} for group, own in groups.items()}
    figure, found = panels(list(names), {group: own for group, own in kept.items() if own})
    for ax, title, styles in found:
        name = names[title]
        for run, style in styles.items():
            if name not in runs[run]:
                continue
            step, mean, low, high = (column.to_list() for column in runs[run][name])
            if name == "reward":
                ax.plot(step, mean, color=style["color"], alpha=0.25, linewidth=0.6)
                ax.plot(step, ema(mean), **style)
            else:
                look = {"linewidth": 0.9} if name in _TITLES else {"marker": "o"}
                ax.plot(step, mean, **style | look)
                ax.fill_between(step, low, high, color=style["color"], alpha=0.15, linewidth=0)
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        ax.set_xlabel("step")
    return figure
