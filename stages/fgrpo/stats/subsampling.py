"""The paper's test: would drawing m of the n samples again change the sign of a difference?"""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from fgrpo.stats.lattice import Lattice, hypergeometric, total
from fgrpo.stats.passk import pass_at_k
from fgrpo.stats.result import Floats, SeedCounts, Significance, scores

DRAWS = 50_000
GRID = 2**16
SMALLEST_P = 1e-12
"""Tails are trimmed while convolving, so a smaller p is reported as this bound."""
_TIE = 1e-12


class Spread(NamedTuple):
    """The distribution of run minus baseline over subsamples, with its values in order."""

    values: Floats
    mass: Floats
    method: Literal["exact", "grid", "draws"]
    error: float = 0.0
    """How far the grid may have moved a value."""

    def test(self, alpha: float) -> Significance:
        # What the grid may have moved off zero counts as a tie, so p is never too small.
        tie = self.error + _TIE
        tail = min(self.mass[self.values <= tie].sum(), self.mass[self.values >= -tie].sum())
        cumulative = self.mass.cumsum()
        shares = np.array([alpha / 2, 1 - alpha / 2])
        low, high = self.values[np.searchsorted(cumulative, shares * cumulative[-1])]
        floor = 2 / (DRAWS + 1) if self.method == "draws" else SMALLEST_P
        return Significance(float(np.clip(2 * tail, floor, 1.0)), float(low), float(high))


def subsample(
    baseline: SeedCounts, run: SeedCounts, k: int, m: int, literal: bool = False
) -> Spread:
    """On one benchmark. Seeds are subsampled independently and averaged."""
    if literal or k not in (1, m):
        rng = np.random.default_rng(0)
        before, after = (_draw(side, k, m, rng, literal) for side in (baseline, run))
        return _of_draws(after - before)
    # Whole-number weights keep the difference on a lattice, and so keep ties at 0 exact.
    seeds = math.lcm(len(baseline), len(run))
    weighted = ((baseline, -seeds // len(baseline)), (run, seeds // len(run)))
    difference = total(total(_terms(side, k, m)).times(weight) for side, weight in weighted)
    steps = seeds * len(run[0].n) * (m if k == 1 else 1)
    return Spread(difference.values / steps, difference.mass, "exact")


def average(spreads: Sequence[Spread]) -> Spread:
    """The unweighted mean of independent benchmarks."""
    if any(spread.method == "draws" for spread in spreads):
        rng = np.random.default_rng(1)
        draws = [
            rng.permutation(values) if method == "draws" else rng.choice(values, DRAWS, p=mass)
            for values, mass, method, _ in spreads
        ]
        return _of_draws(np.mean(draws, axis=0))
    step = sum(np.ptp(spread.values) for spread in spreads) / GRID or _TIE
    terms = []
    for spread in spreads:
        cells = np.rint(spread.values / step).astype(np.int64)
        mass = np.bincount(cells - cells[0], spread.mass).astype(float)
        terms.append(Lattice(int(cells[0]), mass))
    summed = total(terms)
    return Spread(summed.values * step / len(spreads), summed.mass, "grid", float(step / 2))


def _terms(side: SeedCounts, k: int, m: int) -> Iterator[Lattice]:
    """A problem's pass@1 is a multiple of 1/m, and its pass@m is 0 or 1."""
    if k == 1:
        yield from (hypergeometric(n, correct, m) for n, correct in _cells(side))
        return
    for hit in scores(side, m).ravel().tolist():
        certain = hit in (0, 1)
        yield Lattice(int(hit), np.ones(1)) if certain else Lattice(0, np.array([1 - hit, hit]))


def _draw(side: SeedCounts, k: int, m: int, rng: np.random.Generator, literal: bool) -> Floats:
    by_count = pass_at_k(m, np.arange(m + 1), k)
    summed = np.zeros(DRAWS)
    for n, correct in _cells(side):
        if literal:
            summed += by_count[rng.hypergeometric(correct, n - correct, m, DRAWS)]
            continue
        first, mass = hypergeometric(n, correct, m)
        values = by_count[first : first + len(mass)]
        if values[0] == values[-1]:
            summed += values[0]
        else:  # how often each value comes up, and then in what order: the same law, faster
            summed += rng.permutation(values.repeat(rng.multinomial(DRAWS, mass)))
    return summed / (len(side) * len(side[0].n))


def _cells(side: SeedCounts) -> Iterator[tuple[int, int]]:
    for seed in side:
        yield from zip(seed.n.tolist(), seed.correct.tolist(), strict=True)


def _of_draws(draws: Floats) -> Spread:
    return Spread(np.sort(draws), np.full(DRAWS, 1 / DRAWS), "draws")
