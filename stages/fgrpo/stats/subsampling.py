"""The paper's test: would drawing m of the n samples again change the sign of a difference?"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Literal, NamedTuple

import numpy as np

from fgrpo.stats.lattice import Lattice, hypergeometric, total
from fgrpo.stats.passk import Ints, pass_at_k
from fgrpo.stats.result import Floats, SeedCounts, Significance, scores

DRAWS = 50_000
GRID = 2**16
SMALLEST_P = 1e-12
"""Tails are trimmed while convolving, so a smaller p is reported as this bound."""
_TIE = 1e-12
_SHUFFLE_STEPS = 60


class Spread(NamedTuple):
    """The distribution of run minus baseline over subsamples, with its values in order."""

    values: Floats
    mass: Floats
    method: Literal["exact", "grid", "draws", "shuffled"]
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


def subsample(baseline: SeedCounts, run: SeedCounts, k: int, m: int) -> Spread:
    """The exact spread for k = 1 or m on one benchmark. Seeds are subsampled independently."""
    # Whole-number weights keep the difference on a lattice, and so keep ties at 0 exact.
    seeds = math.lcm(len(baseline), len(run))
    weighted = ((baseline, -seeds // len(baseline)), (run, seeds // len(run)))
    difference = total(total(_terms(side, k, m)).times(weight) for side, weight in weighted)
    steps = seeds * len(run[0].n) * (m if k == 1 else 1)
    return Spread(difference.values / steps, difference.mass, "exact")


def average(spreads: Sequence[Spread]) -> Spread:
    """The unweighted mean of independent benchmarks."""
    if len(spreads) == 1:
        return spreads[0]
    step = sum(np.ptp(spread.values) for spread in spreads) / GRID or _TIE
    terms = []
    for spread in spreads:
        cells = np.rint(spread.values / step).astype(np.int64)
        mass = np.bincount(cells - cells[0], spread.mass).astype(float)
        terms.append(Lattice(int(cells[0]), mass))
    summed = total(terms)
    return Spread(summed.values * step / len(spreads), summed.mass, "grid", float(step / 2))


def draw(
    side: SeedCounts, ks: Sequence[int], m: int, rng: np.random.Generator, literal: bool = False
) -> Floats:
    """A run's pass@k in random subsamples, as [k, draw]. The same draws serve every k."""
    by_count = pass_at_k(m, np.arange(m + 1), np.array(ks)[:, None])
    drawn = (_correct_in_subsamples(n, correct, m, rng, literal) for n, correct in _cells(side))
    if len(ks) <= 4 or m > 1024:
        summed = sum((by_count[:, correct] for correct in drawn), np.zeros((len(ks), DRAWS)))
    else:  # tallying how many problems have each count costs the same for any number of k
        times, each = np.zeros((m + 1, DRAWS), np.int32), np.arange(DRAWS)
        for correct in drawn:
            times[correct, each] += 1
        summed = np.hstack([by_count @ part.astype(float) for part in np.hsplit(times, 10)])
    means: Floats = summed / (len(side) * len(side[0].n))
    return means


def of_draws(changes: Floats) -> Spread:
    return Spread(np.sort(changes).round(13), np.full(DRAWS, 1 / DRAWS), "draws")


def shuffle(baseline: SeedCounts, run: SeedCounts, k: int) -> Spread:
    """The change, less what dealing each problem's samples out to the two runs at random gives.

    Its test is Fisher's exact one, stratified by problem. Unlike a subsample, it knows that 0 of 2
    against 2 of 2 can be chance. Seeds are pooled.
    """
    sizes = [np.sum([seed.n for seed in side], axis=0).tolist() for side in (baseline, run)]
    counts = [np.sum([seed.correct for seed in side], axis=0).tolist() for side in (baseline, run)]
    summed = total(map(_shuffled, *sizes, *counts, repeat(k)))
    return Spread(summed.values / _SHUFFLE_STEPS / len(run[0].n), summed.mass, "shuffled")


@lru_cache(maxsize=4096)
def _shuffled(n_before: int, n_after: int, before: int, after: int, k: int) -> Lattice:
    dealt = hypergeometric(n_before + n_after, before + after, n_after)
    ours = np.append(dealt.values, after)
    changes = pass_at_k(n_after, ours, k) - pass_at_k(n_before, before + after - ours, k)
    *cells, seen = np.rint(changes * _SHUFFLE_STEPS).astype(int).tolist()
    excess = seen - np.array(cells)
    return Lattice(int(excess.min()), np.bincount(excess - excess.min(), dealt.mass).astype(float))


def _terms(side: SeedCounts, k: int, m: int) -> Iterator[Lattice]:
    """A problem's pass@1 is a multiple of 1/m, and its pass@m is 0 or 1."""
    if k == 1:
        yield from (hypergeometric(n, correct, m) for n, correct in _cells(side))
        return
    for hit in scores(side, m).ravel().tolist():
        certain = hit in (0, 1)
        yield Lattice(int(hit), np.ones(1)) if certain else Lattice(0, np.array([1 - hit, hit]))


def _correct_in_subsamples(
    n: int, correct: int, m: int, rng: np.random.Generator, literal: bool
) -> Ints:
    if correct in (0, n):
        return np.array([correct and m])
    if literal:
        return rng.hypergeometric(correct, n - correct, m, DRAWS)
    first, mass = hypergeometric(n, correct, m)
    # How often each count comes up, and then in what order: the same law, faster.
    return rng.permutation(np.arange(first, first + len(mass)).repeat(rng.multinomial(DRAWS, mass)))


def _cells(side: SeedCounts) -> Iterator[tuple[int, int]]:
    for seed in side:
        yield from zip(seed.n.tolist(), seed.correct.tolist(), strict=True)
