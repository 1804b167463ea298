"""What the three tests take and give."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fgrpo.stats.passk import pass_at_k

Floats = NDArray[np.float64]


class Counts(NamedTuple):
    """One checkpoint's samples and correct samples, a problem."""

    n: NDArray[np.int64]
    correct: NDArray[np.int64]


SeedCounts = Sequence[Counts]
"""A run on one benchmark: its `Counts` for each training seed."""


@dataclass(frozen=True)
class Significance:
    """The two-sided p and the central 1 - alpha interval of run minus baseline."""

    p: float
    low: float
    high: float


def scores(side: SeedCounts, k: int) -> Floats:
    """pass@k as [seed, problem]."""
    return np.array([pass_at_k(*seed, k) for seed in side])
