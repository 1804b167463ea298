"""Would it hold with another training seed? A t-test on each seed's score."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fgrpo.stats.result import Floats, SeedCounts, Significance, scores
from fgrpo.stats.subsampling import SMALLEST_P


class SeedScores(NamedTuple):
    values: Floats
    """The mean pass@k of each seed."""
    least_variance: float
    """Stands in where the values show less: seeds can tie by chance, and one shows none."""


def seed_scores(benchmarks: Sequence[SeedCounts], k: int) -> SeedScores:
    """A run's scores, on the unweighted average of benchmarks that have the same seeds."""
    values = np.mean([scores(side, k).mean(axis=1) for side in benchmarks], axis=0)
    variance = 0.0
    for side in benchmarks:
        n, rate = side[0].n, side[0].correct / side[0].n
        # A score moves in steps of one first correct sample, and a step hides this much.
        variance += (k / side[0].largest_k / len(n)) ** 2 / 12
        if len(side) == 1:  # a start model varies by sampling alone; this is the delta method
            slope = k * (1 - rate) ** (k - 1)
            variance += (slope**2 * rate * (1 - rate) / n).sum() / len(n) ** 2
    return SeedScores(values, float(variance) / len(benchmarks) ** 2)


def seed_test(baseline: SeedScores, run: SeedScores, alpha: float) -> Significance:
    """Welch's test. One side may be a start model, with one value; the other needs two."""
    sizes = [len(side.values) for side in (baseline, run)]
    a, b = (
        max(values.var(ddof=1) if len(values) > 1 else 0.0, least) / len(values)
        for values, least in (baseline, run)
    )
    # As if both sides had the fewer seeds: Welch's own count rejects too often where they differ.
    freedom: float = min(size for size in sizes if size > 1) - 1
    if min(sizes) > 1:
        freedom *= (a + b) ** 2 / (a**2 + b**2)
    return _t_test(float(run.values.mean() - baseline.values.mean()), a + b, freedom, alpha)


def paired_seed_test(baseline: SeedScores, run: SeedScores, alpha: float) -> Significance:
    """The paired t-test, for two runs whose seeds have the same start models in the same order."""
    changes = run.values - baseline.values
    variance = max(changes.var(ddof=1), baseline.least_variance + run.least_variance)
    return _t_test(float(changes.mean()), variance / len(changes), len(changes) - 1, alpha)


def _t_test(delta: float, variance: float, freedom: float, alpha: float) -> Significance:
    from scipy.special import stdtr, stdtrit  # slow to load, and most files hold one seed

    error = math.sqrt(variance)
    margin = float(stdtrit(freedom, 1 - alpha / 2)) * error
    p = max(SMALLEST_P, 2 * float(stdtr(freedom, -abs(delta) / error)))
    return Significance(p, max(-1.0, delta - margin), min(1.0, delta + margin))


def seed_interval(side: SeedScores, alpha: float) -> tuple[float, float]:
    """Student's interval for the mean of two or more seeds' scores."""
    from scipy.special import stdtrit

    seeds, mean = len(side.values), float(side.values.mean())
    variance = max(side.values.var(ddof=1), side.least_variance)
    margin = float(stdtrit(seeds - 1, 1 - alpha / 2)) * math.sqrt(variance / seeds)
    return max(0.0, mean - margin), min(1.0, mean + margin)
