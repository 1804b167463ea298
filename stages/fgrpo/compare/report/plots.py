"""The figures of one baseline and its runs: pass@k, and the change by difficulty."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from fgrpo.compare.record import Forgetting
from fgrpo.compare.report.panels import BASELINE, Groups, label, panels
from fgrpo.compare.testing.curves import CurvePoint
from fgrpo.compare.testing.forgetting import LEVELS

_MOST_TICKS = 6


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
