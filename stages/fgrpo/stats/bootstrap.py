"""Would it hold on other problems? A paired bootstrap over problems.

The percentile bootstrap alone rejects too often when few problems differ. So the means of random
halves of the problems are drawn too, and the wider answer is given. The share of halves on the far
side of zero is the p of the sign-flip test, which is exact for any number of problems.
"""

import math
import zlib
from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from fgrpo.stats.result import Floats, Significance

K = TypeVar("K")

RESAMPLES = 10_000
_CELLS_AT_ONCE = 2**16
_UNIT = 2.0**-32
_TIE = 1e-9


def resample(values: Floats, benchmark: str, draws: int = RESAMPLES) -> Floats:
    """Means of [problem, column] as [bootstrap or half, draw, column]. An empty half is NaN.

    The draws depend on the benchmark's name, so an average of these is stratified by benchmark.
    """
    rng = np.random.default_rng(zlib.crc32(benchmark.encode(errors="replace")))
    # Sums of these are exact, so a column's result depends on no other column and no BLAS.
    values = np.rint(values / _UNIT) * _UNIT
    problems = len(values)
    counted = np.column_stack([values, np.ones(problems)])
    sums = np.empty((2, draws, counted.shape[1]))
    block = max(1, _CELLS_AT_ONCE // problems)
    for start in range(0, draws, block):
        rows = min(block, draws - start)
        picks = rng.integers(problems, size=(rows, problems))
        picks += np.arange(rows)[:, None] * problems
        times = np.bincount(picks.ravel(), minlength=picks.size)
        kept = np.unpackbits(np.frombuffer(rng.bytes(picks.size // 8 + 1), np.uint8))
        weights = np.stack([times, kept[: picks.size]], dtype=float)
        sums[:, start : start + rows] = weights.reshape(2, rows, -1) @ counted
    with np.errstate(invalid="ignore"):
        return sums[..., :-1] / sums[..., -1:]


def resample_each(columns: Mapping[K, Floats], benchmark: str, draws: int) -> dict[K, Floats]:
    means = resample(np.column_stack(list(columns.values())), benchmark, draws)
    return {key: means[..., i] for i, key in enumerate(columns)}


def problem_test(means: Floats, alpha: float) -> Significance:
    """Tests one column of resampled differences. p < alpha just where 0 is left out."""
    draws = means.shape[1]
    # An empty half could have had any mean.
    lows, highs = np.nan_to_num(means, nan=-1.0), np.nan_to_num(means, nan=1.0)
    tail = min((lows <= _TIE).sum(axis=1).max(), (highs >= -_TIE).sum(axis=1).max())
    p = min(1.0, 2 * (int(tail) + 1) / (draws + 1))
    if (rank := math.ceil(alpha * (draws + 1) / 2) - 2) < 0:
        return Significance(p, -1.0, 1.0)
    low = np.partition(lows, rank)[:, rank].min()
    high = np.partition(highs, -1 - rank)[:, -1 - rank].max()
    return Significance(p, *(round(float(end), 9) + 0.0 for end in (low, high)))
