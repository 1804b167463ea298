"""A figure of small panels with one legend. A baseline is grey, and its runs have colours."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fgrpo.formats.figures import COLOURS, GREY, plain

Styles = Mapping[str, dict[str, Any]]

_COLUMNS = 4
_LONGEST_NAME = 36


def styles_of(baseline: str, runs: Sequence[str]) -> Styles:
    looks = [{"color": c, "linestyle": s} for s, c in product(("-", "-.", ":"), COLOURS)]
    own = {run: looks[i % len(looks)] for i, run in enumerate(runs)}
    return {baseline: {"color": GREY, "linestyle": "--"}} | own


def panels(titles: Sequence[str], styles: Styles) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(len(titles) / _COLUMNS)
    columns = math.ceil(len(titles) / rows)
    width, height = (4.2, 2.7) if len(titles) == 1 else (2.5, 2.0)
    labels = [label(run) for run in styles]
    across = max(1, int(columns * width / (0.6 + 0.065 * max(map(len, labels)))))
    figure = Figure((columns * width, rows * height + 0.2 * math.ceil(len(labels) / across)))
    axes = [figure.add_subplot(rows, columns, i + 1) for i in range(len(titles))]
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(label(title))
    handles = [Line2D([], [], **style) for style in styles.values()]
    figure.legend(handles, labels, loc="outside lower center", ncols=across)
    return figure, axes


def label(name: str) -> str:
    """Paths differ at their ends. Older matplotlib hides a label that begins with `_`."""
    text = plain(name if len(name) <= _LONGEST_NAME else f"…{name[1 - _LONGEST_NAME :]}")
    return f" {text}" if text.startswith("_") else text
