"""The figures of one baseline and its runs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fgrpo.compare.forgetting import LEVELS
from fgrpo.compare.report.curves import Point
from fgrpo.compare.report.panels import Styles, panels
from fgrpo.formats.figures import GREY

_MOST_TICKS = 6


def curve_figure(points: Sequence[Point], styles: Styles, against: str = "") -> Figure:
    """pass@k, or with `against` its change from that baseline."""
    names = list(dict.fromkeys(point.benchmark for point in points))
    figure, axes = panels(names, styles)
    for ax, name in zip(axes, names, strict=True):
        for run, style in styles.items():
            if line := [point[3:] for point in points if point[:3] == (name, run, against)]:
                ks, value, low, high = np.array(line).T
                ax.plot(ks, 100 * value, marker="o", **style)
                band = {"color": style["color"], "alpha": 0.15}
                if len(ks) > 1:
                    ax.fill_between(ks, 100 * low, 100 * high, linewidth=0, **band)
                else:
                    ax.vlines(ks, 100 * low, 100 * high, linewidth=8, **band)
        if against:
            ax.axhline(0, **styles[against])
        ax.set_xscale("log", base=2)
        ticks = ks[:: -(-len(ks) // _MOST_TICKS)]
        ax.set_xticks(ticks, [f"{k:.0f}" for k in ticks])
        ax.minorticks_off()
        ax.set(xlabel="k", ylabel="change in pass@k (points)" if against else "pass@k (%)")
    return figure


def difficulty_figure(entries: Sequence[Mapping[str, Any]], styles: Styles) -> Figure:
    """The change at the table's largest k, by how often the baseline is right."""
    names = list(dict.fromkeys(entry["benchmark"] for entry in entries))
    figure, axes = panels(names, styles)
    for ax, name in zip(axes, names, strict=True):
        here = [entry for entry in entries if entry["benchmark"] == name]
        levels = here[0]["by_difficulty"]
        *_, unit = levels[0]["delta"]
        width, places = 0.8 / len(here), np.arange(len(levels))
        for i, entry in enumerate(here):
            changes = [100 * level["delta"][unit] for level in entry["by_difficulty"]]
            middles = places - 0.4 + width * (i + 0.5)
            ax.bar(middles, changes, width, color=styles[entry["run"]]["color"])
        ax.axhline(0, color=GREY, linestyle="--")
        ticks = [f"{_upper_end(level['level'])}\n({level['problems']})" for level in levels]
        ax.set_xticks(places, ticks, fontsize=7)
        ax.grid(False, axis="x")
        ax.set(xlabel="baseline's pass@1, % (problems)", ylabel=f"change in {unit} (points)")
    return figure


def _upper_end(level: str) -> str:
    return f"≤{100 * LEVELS[level]:g}" if LEVELS[level] else "0"
