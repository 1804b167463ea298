"""Training curves, against the step or against the tokens sampled so far."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path

import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from fgrpo.compare.load.study import RunRecord
from fgrpo.compare.record import ComparisonRecord
from fgrpo.compare.report.names import shown_name
from fgrpo.compare.report.panels import Groups, mark_start, panels

EMA = 0.08
SHORT_RUN = 50
"""Up to so many steps, each is drawn as a point. A moving average would lag behind them all."""
_MOST_PANELS = 24
_PERIODIC, _SUCCESS = "pass@1/", "success/"
_TITLES = {
    "reward": "reward",
    "entropy": "entropy",
    "response_length": "response length (tokens)",
    "turns": "turns",
    "tool_calls": "tool calls",
    "tool_errors": "tool errors",
}
_PREFIXES = {
    _PERIODIC: "pass@1 on {} (%)",
    _SUCCESS: "success on {} (%)",
    "shaping_": "shaping: {}",
    "reward_": "reward: {}",
}


def ema(values: Sequence[float]) -> list[float]:
    return list(accumulate(values, lambda mean, value: mean + EMA * (value - mean)))


def over_seeds(paths: Sequence[Path]) -> dict[str, pl.DataFrame]:
    """For each metric that is drawn: `step`, and the seeds' `mean`, `low` and `high`."""
    table, found = pl.concat(map(_steps, paths), how="diagonal"), {}
    for name in table.columns:
        if name in _TITLES or name.startswith(tuple(_PREFIXES)):
            value = pl.col(name) * (100 if name.startswith((_PERIODIC, _SUCCESS)) else 1)
            steps = table.drop_nulls(name).group_by("step")
            found[name] = steps.agg(mean=value.mean(), low=value.min(), high=value.max())
    return {name: series.sort("step") for name, series in found.items() if len(series)}


def sampled_tokens(record: RunRecord) -> dict[int, float]:
    """The response tokens sampled for training up to each step, as a mean over seeds."""
    totals = []
    for steps, groups in zip(record.steps, record.groups, strict=True):
        # Dynamic sampling varies the number of groups from step to step.
        sizes = pl.scan_parquet(groups, glob=False).group_by("step").agg(pl.sum("n")).collect()
        table = _steps(steps).join(sizes, on="step").sort("step")
        totals.append(table.select("step", (pl.col("response_length") * pl.col("n")).cum_sum()))
    return dict(pl.concat(totals).group_by("step").mean().rows())


def dynamics_figure(
    comparison: ComparisonRecord, records: Mapping[str, RunRecord], groups: Groups, by_tokens: bool
) -> Figure | None:
    shown = dict.fromkeys(run for styles in groups.values() for run in styles)
    drawn = (run for run in shown if (records[run].groups if by_tokens else records[run].steps))
    runs = {run: over_seeds(records[run].steps) for run in drawn}
    tokens = {run: sampled_tokens(records[run]) for run in runs if by_tokens}
    logged = dict.fromkeys(name for found in runs.values() for name in found)
    names = {_title(name, comparison.names): name for name in _TITLES | logged if name in logged}
    if not names:
        return None
    kept = {group: {run: own[run] for run in own if run in runs} for group, own in groups.items()}
    figure, found = panels(list(names)[:_MOST_PANELS], {g: own for g, own in kept.items() if own})
    for ax, title, styles in found:
        name = names[title]
        for run, style in styles.items():
            if name not in runs[run]:
                continue
            steps, mean, low, high = (column.to_list() for column in runs[run][name])
            xs = [tokens[run][step] for step in steps] if by_tokens else steps
            if name == "reward" and len(steps) > SHORT_RUN:
                ax.plot(xs, mean, color=style["color"], alpha=0.25, linewidth=0.6)
                ax.plot(xs, ema(mean), **style)
            else:
                ax.plot(xs, mean, marker="o" * (len(steps) <= SHORT_RUN), linewidth=0.9, **style)
                ax.fill_between(xs, low, high, color=style["color"], alpha=0.15, linewidth=0)
        if name.startswith(_PERIODIC):
            mark_start(ax, comparison, shown_name(name[len(_PERIODIC) :], comparison.names), 1)
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        if by_tokens:
            ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        ax.set_xlabel("sampled tokens" if by_tokens else "step")
    for panel in found:  # only now, since panels share their scales
        panel.ax.set_xlim(left=0)
    return figure


def _steps(path: Path) -> pl.DataFrame:
    # As text, since a periodic column is empty for longer than polars looks for its type.
    table = pl.read_csv(path, glob=False, infer_schema=False)
    return table.select(pl.col("step").cast(pl.Int64), pl.exclude("step").cast(pl.Float64))


def _title(column: str, names: Mapping[str, str]) -> str:
    for prefix, title in _PREFIXES.items():
        if column.startswith(prefix):
            return title.format(shown_name(column.removeprefix(prefix), names))
    return _TITLES[column]
