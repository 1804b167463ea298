"""What the three tests take and give, and the correction for making many."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fgrpo.stats.passk import Ints, pass_at_k

Floats = NDArray[np.float64]


class Counts(NamedTuple):
    """One checkpoint's samples and correct samples, a problem."""

    n: Ints
    correct: Ints
    stop_after_correct: Ints | int = 0
    max_n: int = 0
    """With early stopping, the most samples that a problem could have had."""

    @property
    def stops_early(self) -> bool:
        return bool(np.any(self.stop_after_correct))

    @property
    def largest_k(self) -> int:
        """A problem that was stopped early has an estimate beyond its own n."""
        stopped = (self.correct > 0) & (self.correct == self.stop_after_correct)
        return int(np.where(stopped, max(self.max_n, self.n.max()), self.n).min())


SeedCounts = Sequence[Counts]
"""A run on one benchmark: its `Counts` for each training seed."""


@dataclass(frozen=True)
class Significance:
    """The two-sided p and the central 1 - alpha interval of run minus baseline."""

    p: float
    low: float
    high: float


def holm(ps: Sequence[float]) -> list[float]:
    """The p-values after Holm's correction for their number, in the order given."""
    order = np.argsort(ps)
    adjusted = np.empty(len(ps))
    adjusted[order] = np.maximum.accumulate(np.asarray(ps)[order] * np.arange(len(ps), 0, -1))
    return [min(1.0, float(p)) for p in adjusted]


def scores(side: SeedCounts, k: int) -> Floats:
    """pass@k as [seed, problem]."""
    return np.array([pass_at_k(s.n, s.correct, k, s.stop_after_correct) for s in side])


def sampling_variance(side: SeedCounts, k: int) -> float:
    """The variance of one seed's mean pass@k, if the same checkpoint were sampled again."""
    if 2 * k <= min(seed.largest_k for seed in side):
        # Missing 2k times is missing k times twice, which gives the square without bias.
        variances = (1 - scores(side, k)) ** 2 - (1 - scores(side, 2 * k))
    else:  # the delta method
        n, rate = np.array([s.n for s in side]), np.array([s.correct / s.n for s in side])
        variances = (k * (1 - rate) ** (k - 1)) ** 2 * rate * (1 - rate) / n
    return max(0.0, float(variances.mean())) / len(side[0].n)
