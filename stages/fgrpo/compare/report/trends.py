"""Figures across runs: scores by setting, step and turns, and each method's frontier."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from fgrpo.compare.load.study import checkpoint_of
from fgrpo.compare.record import ComparisonRecord, Matched, Score
from fgrpo.compare.report.panels import (
    BASELINE,
    Groups,
    grouped,
    grouped_runs,
    label,
    mark_start,
    panels,
)
from fgrpo.compare.testing.methods import in_order, is_number, setting_text, settings_text
from fgrpo.formats.figures import GREY
from fgrpo.stats.frontier import value_at
from fgrpo.stats.result import Floats

_MOST_BANDS = 4
"""More bands would hide each other."""
_MARKERS = "osD^vP<>X*"
_DOT: dict[str, Any] = {"linestyle": "", "markersize": 5, "alpha": 0.75, "markeredgewidth": 0}
_Lines = Mapping[str, Mapping[float, str]]
"""For each line, the run at each place on the x axis."""
_Subjects = Mapping[str, Mapping[str, Mapping[float, Score]]]
"""By panel and line, the score at each place on the x axis."""


def sweep_figures(comparison: ComparisonRecord) -> Iterator[tuple[str, Figure]]:
    """A figure for each setting in which alone some runs differ. A line holds the others fixed."""
    runs = _latest(comparison)
    settings = {run: own for run in runs if (own := comparison.runs[run].settings)}
    for name in next(iter(settings.values()), ()) if len(settings) > 2 else ():
        others = {run: {n: v for n, v in own.items() if n != name} for run, own in settings.items()}
        found: dict[str, dict[str, str]] = defaultdict(dict)
        for run in in_order(others):
            found[settings_text(others[run])].setdefault(setting_text(settings[run][name]), run)
        if not (lines := [line for line in found.values() if len(line) > 1]):
            continue
        values = {text: settings[run][name] for line in lines for text, run in line.items()}
        numeric = all(map(is_number, values.values()))
        places = values if numeric else {text: i for i, text in enumerate(values)}
        fixed = [others[next(iter(line.values()))] for line in lines]
        varied = [n for n in fixed[0] if any(own[n] != fixed[0][n] for own in fixed)]
        names = _line_names(comparison, lines, [{n: own[n] for n in varied} for own in fixed])
        labels = [
            {line: settings_text({n: own[n]}) for line, own in zip(names, fixed, strict=True)}
            for n in varied
        ]
        placed = [{places[text]: run for text, run in line.items()} for line in lines]
        by_name = dict(zip(names, placed, strict=True))
        figure, axes = _trend(comparison, by_name, grouped(names, labels), name, joined=numeric)
        for ax in axes:
            if numeric and 0 < 4 * min(places.values()) <= max(places.values()):
                ax.set_xscale("log")
            slanted: dict[str, Any] = {} if numeric else {"rotation": 30, "ha": "right"}
            ax.set_xticks(list(places.values()), list(map(label, places)), **slanted)
            ax.minorticks_off()
        yield name, figure


def step_figure(comparison: ComparisonRecord) -> Figure | None:
    lines: dict[str, dict[float, str]] = defaultdict(dict)
    for name, run in comparison.runs.items():
        if run.step is not None:
            lines[checkpoint_of(name)[0]].setdefault(run.step, name)
    if not (shown := {run: line for run, line in lines.items() if len(line) > 1}):
        return None
    for line in shown.values():
        run = comparison.runs[next(iter(line.values()))]
        line |= {0: run.start} if run.start and not run.training.get("start_from") else {}
    figure, axes = _trend(comparison, shown, grouped_runs(comparison, list(shown)), "step")
    for ax in axes:
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure


def turns_figure(comparison: ComparisonRecord, groups: Groups) -> Figure | None:
    """pass@(k, T) against T, at k = 1 and the table's largest k."""
    subjects: dict[str, dict[str, dict[float, Score]]] = defaultdict(lambda: defaultdict(dict))
    ks = {name: (1, max(comparison.columns[name])) for name in comparison.headlines}
    for e in comparison.scores:
        if e.turns and e.k in ks.get(e.benchmark, ()):
            subjects[f"pass@{e.k} on {e.benchmark.removesuffix(e.turns_label)}"][e.run][e.turns] = e
    if not subjects:
        return None
    figure, axes = _score_panels(subjects, groups, "turns allowed, T")
    for ax in axes:
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure


def frontier_figure(comparison: ComparisonRecord) -> Figure | None:
    names = comparison.headlines
    entries = {(e.benchmark, e.method): e for e in comparison.matched}
    if not (shown := [name for name in names if any(key[0] == name for key in entries)]):
        return None
    scores = {(e.run, e.benchmark, e.k): 100 * e.value for e in comparison.scores}
    rates = {name: run.settings.get("lr") for name, run in comparison.runs.items()}
    markers = dict(zip(sorted(set(filter(None, rates.values()))), cycle(_MARKERS)))
    figure, found = panels(shown, grouped(list(comparison.methods)))
    if len(found) == 1:
        figure.set_size_inches(6, 4.2)
    for ax, name, styles in found:
        for method, style in styles.items():
            entry = entries[name, method]
            k, target = entry.k, 100 * entry.pass_at_1
            for run in comparison.methods[method]:
                marker = markers.get(rates[run], "o")
                ax.plot(scores[run, name, 1], scores[run, name, k], marker=marker, **_DOT, **style)
            if entry.reach:
                xs, ys = np.linspace(entry.reach[0], entry.reach[1]), _on_frontiers(entry)
                if len(styles) > _MOST_BANDS:
                    ax.plot(100 * xs, ys.mean(axis=0), **style)
                else:
                    _line(ax, 100 * xs, ys.mean(axis=0), ys.min(axis=0), ys.max(axis=0), style)
        mark_start(ax, comparison, name, k)
        ax.axvline(target, linewidth=0.8, **BASELINE)
        ax.set(xlabel="pass@1 (%)", ylabel=f"pass@{k} (%)")
    if markers:
        dots = [Line2D([], [], marker=marker, color=GREY, **_DOT) for marker in markers.values()]
        texts = [settings_text({"lr": rate}) for rate in markers]
        figure.legend(dots, texts, loc="outside upper center", ncols=5)
    return figure


def _on_frontiers(entry: Matched) -> Floats:
    """pass@k in % as [seed, point]. A paired seed is read along its own range of pass@1."""
    assert entry.reach
    found = []
    for hull in entry.frontiers.values():
        low, high = (hull[0][0], hull[-1][0]) if entry.seeds_paired else entry.reach
        found.append([100 * value_at(hull, x) for x in np.linspace(low, high)])
    return np.array(found)


def _trend(
    comparison: ComparisonRecord, lines: _Lines, groups: Groups, x_label: str, joined: bool = True
) -> tuple[Figure, list[Axes]]:
    """pass@1 and the table's largest k, on each headline benchmark."""
    ks, scores = comparison.columns, comparison.score_of
    subjects = {
        f"pass@{k} on {name}": {
            line: {x: scores[run, name, k] for x, run in runs.items()}
            for line, runs in lines.items()
        }
        for name in comparison.headlines
        for k in sorted({1, max(ks[name])})
    }
    return _score_panels(subjects, groups, x_label, joined)


def _score_panels(
    subjects: _Subjects, groups: Groups, x_label: str, joined: bool = True
) -> tuple[Figure, list[Axes]]:
    figure, found = panels(list(subjects), groups)
    for ax, subject, styles in found:
        for i, (line, style) in enumerate(styles.items()):
            xs = np.array(sorted(subjects[subject][line]))
            entries = [subjects[subject][line][x] for x in xs.tolist()]
            spans = [e.seeds.values() or [e.value] for e in entries]
            value = 100 * np.array([entry.value for entry in entries])
            low, high = (100 * np.array(list(map(end, spans))) for end in (min, max))
            if joined:
                _line(ax, xs, value, low, high, {"marker": "o", **style})
            else:
                xs = xs + 0.5 * (i - (len(styles) - 1) / 2) / len(styles)
                ax.plot(xs, value, linestyle="", marker="o", **style)
                ax.vlines(xs, low, high, **style)
        ax.set(xlabel=x_label, ylabel=f"pass@{entries[0].k} (%)")
    return figure, [panel.ax for panel in found]


def _line(ax: Axes, xs: Any, mean: Any, low: Any, high: Any, style: Mapping[str, Any]) -> None:
    ax.plot(xs, mean, **style)
    ax.fill_between(xs, low, high, color=style["color"], alpha=0.12, linewidth=0)


def _latest(comparison: ComparisonRecord) -> list[str]:
    """Each run itself, or else its last checkpoint."""
    names = sorted(comparison.runs, key=lambda name: checkpoint_of(name)[1] or float("inf"))
    latest = {checkpoint_of(name)[0]: name for name in names}
    return [name for name in comparison.runs if name in latest.values()]


def _line_names(
    comparison: ComparisonRecord,
    lines: Sequence[Mapping[str, str]],
    fixed: Sequence[Mapping[str, Any]],
) -> list[str]:
    """The methods' names where each line is one method, and otherwise the settings held fixed."""
    method_of = {run: method for method, runs in comparison.methods.items() for run in runs}
    methods = [{method_of.get(run, "") for run in line.values()} for line in lines]
    names = [min(found) for found in methods if len(found) == 1]
    return names if len(set(names)) == len(lines) > 1 else list(map(settings_text, fixed))
