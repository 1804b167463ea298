"""The figure of training: reward, entropy, response length and periodic pass@1."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path

import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fgrpo.compare.report.panels import Styles, panels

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


def dynamics_figure(steps: Mapping[str, Sequence[Path]], styles: Styles) -> Figure | None:
    runs = {run: over_seeds(steps[run]) for run in styles if steps.get(run)}
    logged = dict.fromkeys(name for found in runs.values() for name in found)
    if not (names := [name for name in _TITLES | logged if name in logged]):
        return None
    titles = [_TITLES.get(name, f"pass@1 on {name.removeprefix(_PERIODIC)} (%)") for name in names]
    figure, axes = panels(titles, {run: styles[run] for run in runs})
    for ax, name in zip(axes, names, strict=True):
        for run, found in runs.items():
            if name not in found:
                continue
            step, mean, low, high = (column.to_list() for column in found[name])
            colour = styles[run]["color"]
            if name == "reward":
                ax.plot(step, mean, color=colour, alpha=0.25, linewidth=0.6)
                ax.plot(step, ema(mean), **styles[run])
            else:
                look = {"linewidth": 0.9} if name in _TITLES else {"marker": "o"}
                ax.plot(step, mean, **styles[run] | look)
                ax.fill_between(step, low, high, color=colour, alpha=0.15, linewidth=0)
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        ax.set_xlabel("step")
    return figure
