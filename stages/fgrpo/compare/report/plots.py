"""The figures of one baseline and its runs: pass@k, the change by difficulty, and training."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fgrpo.compare.load.study import RunRecord
from fgrpo.compare.record import Forgetting
from fgrpo.compare.report.panels import BASELINE, Groups, label, panels
from fgrpo.compare.testing.curves import CurvePoint
from fgrpo.compare.testing.forgetting import LEVELS

_MOST_TICKS = 6
EMA = 0.08
_TITLES = {"reward": "reward", "entropy": "entropy", "response_length": "response length (tokens)"}
_PERIODIC = "pass@1/"


def curve_figure(
    points: Sequence[CurvePoint], names: Sequence[str], groups: Groups, against: str = ""
) -> Figure:
    """pass@k, or with `against` its change from that baseline."""
    lines = defaultdict(list)
    for p in points:
        ends = (p.low, p.high) if p.band_low is None else (p.band_low, p.band_high)
        lines[p.benchmark, p.run, p.against].append((p.k, p.value, *ends))
    figure, found = panels(names, groups)
    for ax, name, styles in found:
        for run, style in styles.items():
            if line := lines.get((name, run, against)):
                ks, value, low, high = np.array(line).T
                ax.plot(ks, 100 * value, marker="o", **style)
                band = {"color": style["color"], "alpha": 0.15}
                if len(ks) > 1:
                    ax.fill_between(ks, 100 * low, 100 * high, linewidth=0, **band)
                else:
                    ax.vlines(ks, 100 * low, 100 * high, linewidth=8, **band)
        if against:
            ax.axhline(0, **BASELINE)
        ax.set_xscale("log", base=2)
        ticks = ks[:: -(-len(ks) // _MOST_TICKS)]
        ax.set_xticks(ticks, [f"{k:.0f}" for k in ticks])
        ax.minorticks_off()
        ax.set(xlabel="k", ylabel="change in pass@k (points)" if against else "pass@k (%)")
    return figure


def difficulty_figure(entries: Sequence[Forgetting], groups: Groups, before: str) -> Figure:
    """The change at the table's largest k, by how often the model `before` is right."""
    figure, found = panels(list(dict.fromkeys(entry.benchmark for entry in entries)), groups)
    for ax, name, styles in found:
        here = [e for run in styles for e in entries if (e.benchmark, e.run) == (name, run)]
        if not here:
            continue
        levels = here[0].by_difficulty
        *_, unit = levels[0].delta
        width, places = 0.8 / len(here), np.arange(len(levels))
        for i, entry in enumerate(here):
            changes = [100 * level.delta[unit] for level in entry.by_difficulty]
            middles = places - 0.4 + width * (i + 0.5)
            ax.bar(middles, changes, width, color=styles[entry.run]["color"])
        ax.axhline(0, **BASELINE)
        ticks = [f"{_upper_end(level.level)}\n({level.problems})" for level in levels]
        ax.set_xticks(places, ticks, fontsize=7)
        ax.grid(False, axis="x")
        whose = f"of {label(before)}" if len(before) < 12 else "before"
        ax.set(xlabel=f"pass@1 {whose}, % (problems)", ylabel=f"change in {unit} (points)")
    return figure


def _upper_end(level: str) -> str:
    return f"≤{100 * LEVELS[level]:g}" if LEVELS[level] else "0"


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
