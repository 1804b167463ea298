"""The figures of tail-miss and of the simulation."""

from pathlib import Path

import numpy as np
import polars as pl
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType

from fgrpo.formats.figures import COLOURS, GREY, paper_style, save
from fgrpo.theory.groups import active_probability, tail_miss, tail_miss_peak

_MASSES = {"q_pos": r"Correct mass $Q_{pos}$", "m_ret": r"Retained mass $M_{ret}$"}
_DASHES = ("solid", "dashed", "dotted", "dashdot")


def plot_tail_miss(mu: float, tau: float, largest: int, stem: Path) -> None:
    peak = float(tail_miss_peak(mu, tau))
    sizes = np.unique([*np.geomspace(2, max(largest, 4 * peak), 400).round(), peak])
    with paper_style(), np.errstate(over="ignore"):  # a tick beyond a peak near 1e300
        figure = Figure(figsize=(4.5, 3))
        axes = figure.subplots()
        axes.plot(sizes, active_probability(mu, sizes), "--", color=GREY, label="active")
        axes.plot(sizes, tail_miss(mu, tau, sizes), color=COLOURS[0], label="tail-miss")
        label = f"peak, N = {peak:,.10g}"
        axes.plot(peak, tail_miss(mu, tau, peak), "o", color=COLOURS[1], ms=5, label=label)
        axes.set_xscale("log", base=2)
        axes.set(xlabel="Group size N", ylabel="Probability", ylim=(-0.02, 1.02))
        axes.set_title(rf"$\mu$ = {mu:g}, $\tau$ = {tau:g}")
        figure.legend(loc="outside lower center", ncols=3)
        save(figure, stem)


def plot_simulation(curves: pl.DataFrame, final: pl.DataFrame, stem: Path) -> None:
    """Q_pos by step, M_ret by step, and both by N. Lines are means, and bands span the seeds."""
    sizes, gammas = (final[key].unique().sort().to_list() for key in ("group_size", "gamma"))
    shades = colormaps["viridis"](np.linspace(0, 0.9, len(sizes)))
    colours: dict[int, ColorType] = dict(zip(sizes, shades, strict=True))
    dashes = {gamma: _DASHES[i % len(_DASHES)] for i, gamma in enumerate(gammas)}
    means = curves.group_by("group_size", "gamma", "step", maintain_order=True).mean()
    with paper_style():
        figure = Figure(figsize=(10, 3.6))
        *by_step, by_size = figure.subplots(1, 3)
        for axes, (mass, title) in zip(by_step, _MASSES.items(), strict=True):
            for (size, gamma), line in means.group_by("group_size", "gamma", maintain_order=True):
                axes.plot(line["step"], line[mass], color=colours[size], ls=dashes[gamma], lw=1)
            axes.set(xlabel="Step", title=title)
        by_step[1].set_ylim(-0.02, 1.02)
        _by_size(by_size, final, dashes)
        keys = [Line2D([], [], color=colours[size], label=f"N = {size:,}") for size in sizes]
        keys += [Line2D([], [], color=GREY, ls=dashes[g], label=f"γ = {g:g}") for g in gammas]
        figure.legend(handles=keys, loc="outside lower center", ncols=min(len(keys), 7))
        save(figure, stem)


def _by_size(axes: Axes, final: pl.DataFrame, dashes: dict[float, str]) -> None:
    keys = []
    for (mass, title), colour in zip(_MASSES.items(), COLOURS, strict=False):
        for gamma, dash in dashes.items():
            seeds = final.filter(gamma=gamma).group_by("group_size", maintain_order=True)
            size, mean, low, high = seeds.agg(
                pl.mean(mass), low=pl.min(mass), high=pl.max(mass)
            ).get_columns()
            axes.plot(size, mean, color=colour, ls=dash, marker="o")
            axes.fill_between(size, low, high, color=colour, alpha=0.15, lw=0)
        keys.append(Line2D([], [], color=colour, label=title.split()[-1]))
    axes.set_xscale("log", base=2)
    axes.set(xlabel="Group size N", title="After the last step", ylim=(-0.02, 1.02))
    axes.legend(handles=keys, loc="lower left")
