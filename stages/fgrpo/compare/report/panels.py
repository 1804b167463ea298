"""A figure of small panels. A baseline is grey, and its runs have colours.

More lines than there are colours are split into groups, each with panels and a legend of its own.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fgrpo.compare.load.study import checkpoint_of
from fgrpo.compare.record import ComparisonRecord
from fgrpo.compare.testing.methods import in_order, settings_text
from fgrpo.formats.figures import COLOURS, GREY, plain

Styles = Mapping[str, dict[str, Any]]
Groups = Mapping[str, Styles]
"""The lines' styles by the name of their group, which may be empty."""

BASELINE: dict[str, Any] = {"color": GREY, "linestyle": "--"}
# The gap is in font sizes: a share of the panel's height would change as it is laid out.
_BELOW: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 5.5}
_COLUMNS = 4
_LONGEST_NAME = 36


class Panel(NamedTuple):
    ax: Axes
    subject: str
    styles: Styles


def grouped(
    lines: Sequence[str], labels: Sequence[Mapping[str, str]] = (), baseline: str = ""
) -> Groups:
    """Styles the lines, split by the first of the labellings that gives legible groups."""
    own = [line for line in lines if not baseline or line != baseline]
    groups: Mapping[str, Sequence[str]] = {"": own}
    if len(own) > len(COLOURS):
        size = math.ceil(len(own) / math.ceil(len(own) / 6))
        chunks = {line: f"part {i // size + 1}" for i, line in enumerate(own)}
        for label_of in (*labels, chunks):
            groups = found = defaultdict(list)
            for line in lines:
                if line in label_of:
                    found[label_of[line]].append(line)
            if 2 * len(found) <= len(own) and max(map(len, found.values())) <= len(COLOURS):
                break
    # A baseline is listed first. In its group it uses up a colour, so that the groups match.
    grey = {baseline: BASELINE} if baseline else {}
    return {
        name: grey | {line: {"color": c} for line, c in zip(members, COLOURS, strict=False)} | grey
        for name, members in groups.items()
    }


def grouped_runs(comparison: ComparisonRecord, runs: Sequence[str], baseline: str = "") -> Groups:
    """Each run's style. Many runs are grouped by method, by a setting, or by their parent run."""
    first, *others = comparison.tested
    if len(others) <= len(COLOURS) and len(comparison.groups) == 1:
        # Few enough for each to look the same in every figure.
        looks = grouped(others, baseline=first)[""]
        if looks.keys() >= set(runs):
            return {"": {run: looks[run] for run in runs}}
    method_of = {checkpoint_of(r)[0]: m for m, of in comparison.methods.items() for r in of}
    settings = {
        run: comparison.runs[run].settings if run in comparison.runs else {} for run in runs
    }
    trained = [run for run in runs if checkpoint_of(run)[0] in method_of]
    # Start models go with the baseline, since they are what every group began from.
    starts = [run for run in runs if run not in trained and run != baseline]
    starts = starts if len(starts) == 1 and len(runs) > len(COLOURS) + 1 else []
    lines = [run for run in in_order(settings) if run not in starts]
    labels = [{run: method_of.get(checkpoint_of(run)[0], "others") for run in lines}]
    for name in dict.fromkeys(name for own in settings.values() for name in own):
        labels.append({run: settings_text({name: settings[run].get(name)}) for run in lines})
    labels.append({run: checkpoint_of(run)[0] for run in lines})
    dotted = {run: {"color": GREY, "linestyle": ":"} for run in starts}
    return {name: {**own, **dotted} for name, own in grouped(lines, labels, baseline).items()}


def panels(subjects: Sequence[str], groups: Groups) -> tuple[Figure, list[Panel]]:
    """A panel for each subject and group. Those of one subject share their scales."""
    count, several = len(subjects) * len(groups), len(groups) > 1
    across = len(groups) if several else len(subjects)
    columns = math.ceil(across / math.ceil(across / _COLUMNS))
    rows_each = math.ceil(across / columns)
    rows = rows_each * (len(subjects) if several else 1)
    width, height = (4.2, 2.7) if count == 1 else (3.2, 2.4) if count == 2 else (2.5, 2.0)
    longest = max(len(label(line)) for styles in groups.values() for line in styles)
    most = max(map(len, groups.values()))
    entries = max(1, int((1 if several else columns) * width / (0.6 + 0.065 * longest)))
    legends = 0.17 * math.ceil(most / entries) * (rows_each if several else 1)
    figure = Figure((columns * width, rows * height + legends))
    found: list[Panel] = []
    for i, subject in enumerate(subjects):
        for j, (name, styles) in enumerate(groups.items()):
            # With several groups, a group's subjects stand in one column, above its legend.
            row = j // columns * len(subjects) + i if several else i // columns
            place = row * columns + (j if several else i) % columns + 1
            first = found[-j].ax if j else None
            ax = figure.add_subplot(rows, columns, place, sharex=first, sharey=first)
            ax.set_title(f"{label(name)}\n" * (several and i == 0) + label(subject))
            if several and i == len(subjects) - 1:
                ax.legend(*_legend(styles), ncols=entries, columnspacing=1, fontsize=7, **_BELOW)
            found.append(Panel(ax, subject, styles))
    if not several and most > (0 if any(found[0].styles) else 1):
        figure.legend(*_legend(found[0].styles), loc="outside lower center", ncols=entries)
    return figure, found


def mark_start(ax: Axes, comparison: ComparisonRecord, benchmark: str, k: int) -> None:
    """Draws each start model's pass@k as a dotted line, if it has been measured."""
    for start in dict.fromkeys(filter(None, (run.start for run in comparison.runs.values()))):
        if score := comparison.score_of.get((start, benchmark, k)):
            at, edge = 100 * score.value, ax.get_yaxis_transform()
            ax.axhline(at, color=GREY, linestyle=":", linewidth=1)
            ax.text(1, at, label(start), color=GREY, ha="right", va="bottom", transform=edge)


def label(name: str) -> str:
    """A name as a label, cut from the left. Older matplotlib hides one that begins with `_`."""
    text = plain(name if len(name) <= _LONGEST_NAME else f"…{name[1 - _LONGEST_NAME :]}")
    return f" {text}" if text.startswith("_") else text


def _legend(styles: Styles) -> tuple[list[Line2D], list[str]]:
    return [Line2D([], [], **style) for style in styles.values()], list(map(label, styles))
