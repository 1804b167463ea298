"""A band around the change in pass@k that holds for every k at once.

It is the mean over problems ± q standard errors, where q is a quantile of the largest studentised
bootstrap mean over k.
"""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fgrpo.stats.bootstrap import resample
from fgrpo.stats.result import Floats

FEWEST_PROBLEMS = 10
_DRAWS = 1000


class Moments(NamedTuple):
    """The mean change as [draw, k]. Draw 0 is the problems as they are."""

    mean: Floats
    variance: Floats
    """The variance of that mean."""

    def at(self, columns: Sequence[int]) -> "Moments":
        return Moments(self.mean[:, columns], self.variance[:, columns])


def band_ks(n: int) -> list[int]:
    """Every k up to 14, and then steps of 9%: the curves are smooth, and n can be a million."""
    return sorted({min(n, round(2 ** (i / 8))) for i in range(8 * n.bit_length() + 1)})


def moments(changes: Floats, steps: Floats, benchmark: str, alpha: float) -> Moments:
    """`changes` is [problem, k], and `steps` is how far one correct sample moves a problem."""
    problems, both = len(changes), np.hstack([changes, changes**2])
    drawn = resample(both, benchmark, max(_DRAWS, round(20 / max(alpha, 1e-3))))[0]
    mean, square = np.hsplit(np.vstack([both.mean(axis=0), drawn]), 2)
    # Where no problem differs, the next one still might.
    unseen = (steps / problems) ** 2
    return Moments(mean, np.maximum(square - mean**2, 0) / (problems - 1) + unseen)


def band(benchmarks: Sequence[Moments], alpha: float) -> tuple[Floats, Floats]:
    """The band's lower and upper edge, for the unweighted mean of independent benchmarks."""
    mean = np.mean([found.mean for found in benchmarks], axis=0)
    error = np.sqrt(np.sum([found.variance for found in benchmarks], axis=0)) / len(benchmarks)
    largest = (np.abs(mean[1:] - mean[0]) / error[1:]).max(axis=1)
    q = max(float(np.quantile(largest, 1 - alpha)), -NormalDist().inv_cdf(alpha / 2))
    low, high = (np.clip(mean[0] + side * q * error[0], -1, 1).round(9) for side in (-1, 1))
    return low, high
