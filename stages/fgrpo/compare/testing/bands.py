"""At which k a run is ahead or behind, judged for every k at once, and where the curves cross."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from fgrpo.compare.load.pairing import Benchmark, Pair
from fgrpo.compare.load.study import Study
from fgrpo.compare.testing.forgetting import crossings
from fgrpo.stats.band import FEWEST_PROBLEMS, Moments, band, band_ks, moments
from fgrpo.stats.passk import doubling_ks


def bands(study: Study, pair: Pair) -> Iterator[dict[str, Any]]:
    alpha = study.settings.alpha
    grids = {name: band_ks(n) for name, n in study.n.items()}
    found: dict[Benchmark, tuple[list[int], Moments]] = {}
    for b in study.benchmarks:
        if len(b.problems) >= FEWEST_PROBLEMS and b.n > 1:
            ks = study.ks_needed(b, grids)
            changes = np.column_stack([b.change(pair, k) for k in ks])
            found[b] = ks, moments(changes, np.array(ks) / b.n, b.name, alpha)
    for name, members in study.members.items():
        if not all(b in found for b in members):
            continue
        grid, parts = grids[name], (found[b] for b in members)
        low, high = band([part.at([ks.index(k) for k in grid]) for ks, part in parts], alpha)
        leads = dict(zip(grid, ((low > 0) * 1 - (high < 0)).tolist(), strict=True))
        shown = [grid.index(k) for k in doubling_ks(grid[-1])]
        yield {
            "run": pair[1],
            "against": pair[0],
            "benchmark": name,
            "k": [grid[i] for i in shown],
            "low": low[shown].tolist(),
            "high": high[shown].tolist(),
            "ahead": _stretches(leads, 1),
            "behind": _stretches(leads, -1),
            "crossings": [_bracketed(crossing, leads) for crossing in crossings(members, pair)],
        }


def _stretches(leads: dict[int, int], sign: int) -> list[Sequence[int]]:
    found = (list(ks) for lead, ks in groupby(leads, leads.get) if lead == sign)
    return [[ks[0], ks[-1]] for ks in found]


def _bracketed(crossing: dict[str, Any], leads: dict[int, int]) -> dict[str, Any]:
    """From where the band last shows the old leader to where it first shows the new one."""
    at, after = crossing["k"], 1 if crossing["ahead"] == "run" else -1
    low = max((k + 1 for k, lead in leads.items() if k < at and lead == -after), default=None)
    high = min((k for k, lead in leads.items() if k >= at and lead == after), default=None)
    return crossing | {"low": low, "high": high}
