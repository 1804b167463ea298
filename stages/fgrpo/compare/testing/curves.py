"""pass@k as a curve over k: its bands, where a run is ahead or behind, and where curves cross."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from fgrpo.compare.load.pairing import Benchmark, Pair
from fgrpo.compare.load.study import Study
from fgrpo.compare.record import Band, Crossing, CrossingInterval
from fgrpo.stats.band import FEWEST_PROBLEMS, Moments, band, band_ks, moments
from fgrpo.stats.bootstrap import problem_test, resample_each
from fgrpo.stats.passk import doubling_ks
from fgrpo.stats.result import Floats

TIE = 1e-12
_DRAWS = 2000


class CurvePoint(NamedTuple):
    benchmark: str
    run: str
    against: str
    """Empty for the run's own pass@k; otherwise the point is its change from this baseline."""
    k: int
    value: float
    low: float
    high: float
    band_low: float | None = None
    band_high: float | None = None
    """For a change, the band that holds for all k at once."""
    turns: int | None = None


def curves(study: Study, found: Sequence[Band]) -> Iterator[CurvePoint]:
    """pass@k at k = 1, 2, 4 ... n, with intervals from the bootstrap over problems."""
    alpha, runs = study.settings.alpha, study.tested
    ks = {name: doubling_ks(n) for name, n in study.n.items()}
    bands: dict[tuple[str, str, str, int], tuple[float | None, float | None]] = {
        (e.benchmark, e.run, e.against, k): (low, high)
        for e in found
        if e.turns == study.turns
        for k, low, high in zip(e.k, e.low, e.high, strict=True)
    }
    lines = [(run, "") for run in runs] + [(run, against) for against, run in study.pairs]
    means, count = {}, max(_DRAWS, round(4 / max(alpha, 1e-4)))
    for b in study.benchmarks:
        scores = {(run, k): b.by_problem(run, k) for run in runs for k in study.ks_needed(b, ks)}
        means[b] = resample_each(scores, b.name, count)

    def mean(name: str, run: str, k: int) -> tuple[float, Floats]:
        members = study.members[name]
        value = np.mean([b.by_problem(run, k).mean() for b in members])
        return float(value), np.mean([means[b][run, k] for b in members], axis=0)

    for name in study.members:
        for run, against in lines:
            for k in ks[name]:
                value, draws = mean(name, run, k)
                if against:
                    before, its_draws = mean(name, against, k)
                    value, draws = value - before, draws - its_draws
                band = problem_test(draws, alpha)
                low = band.low if against else max(0.0, band.low)
                at = name, run, against, k
                ends = bands.get(at, (None, None))
                yield CurvePoint(*at, value, low, band.high, *ends, study.turns)


def bands(study: Study, pair: Pair) -> Iterator[Band]:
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
        yield Band(
            pair[1],
            pair[0],
            name,
            k=[grid[i] for i in shown],
            low=low[shown].tolist(),
            high=high[shown].tolist(),
            ahead=_stretches(leads, 1),
            behind=_stretches(leads, -1),
            crossings=[_bracketed(crossing, leads) for crossing in crossings(members, pair)],
            turns=study.turns,
        )


def crossings(benchmarks: Sequence[Benchmark], pair: Pair) -> list[Crossing]:
    """Each first k at which the lead has changed, searched between k = 1, 2, 4 ... n."""

    @cache
    def lead(k: int) -> int:
        delta = np.mean([benchmark.change(pair, k).mean() for benchmark in benchmarks])
        return int(np.sign(delta)) if abs(delta) > TIE else 0

    found = []
    for low, high in pairwise(filter(lead, doubling_ks(min(b.n for b in benchmarks)))):
        if lead(low) != (after := lead(high)):
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (low, middle) if lead(middle) == after else (middle, high)
            found.append(Crossing(high, "run" if after > 0 else "baseline"))
    return found


def _stretches(leads: dict[int, int], sign: int) -> list[list[int]]:
    found = (list(ks) for lead, ks in groupby(leads, leads.get) if lead == sign)
    return [[ks[0], ks[-1]] for ks in found]


def _bracketed(crossing: Crossing, leads: dict[int, int]) -> CrossingInterval:
    """The interval runs from the band's last sight of the old leader to its first of the new."""
    at, after = crossing.k, 1 if crossing.ahead == "run" else -1
    low = max((k + 1 for k, lead in leads.items() if k < at and lead == -after), default=None)
    high = min((k for k, lead in leads.items() if k >= at and lead == after), default=None)
    return CrossingInterval(at, crossing.ahead, low, high)
