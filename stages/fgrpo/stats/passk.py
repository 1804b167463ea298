"""The unbiased pass@k estimators: for a fixed n, and for sampling that stops early."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]


def pass_at_k(n: ArrayLike, c: ArrayLike, k: ArrayLike, stop_after_correct: ArrayLike = 0) -> Any:
    """1 - C(n - c, k) / C(n, k): the chance that k of n samples, c correct, hold a correct one.

    Takes whole numbers or arrays of them, which broadcast. Returns a float or an array.

    Where c equals `stop_after_correct`, sampling stopped at draw n because that gave the c-th
    correct answer. k may then exceed n, up to the most samples that a problem could have had.
    """
    given = {"n": n, "c": c, "k": k, "stop_after_correct": stop_after_correct}
    ns, cs, ks, stops = np.broadcast_arrays(*(_whole(*item) for item in given.items()))
    if ((cs < 0) | (cs > ns)).any():
        raise ValueError("c must lie between 0 and n")
    if ((stops != 0) & (cs > stops)).any():
        raise ValueError("c must not exceed stop_after_correct")
    stopped = (stops > 0) & (cs == stops)
    if ((ks < 1) | ((ks > ns) & ~stopped)).any():
        raise ValueError("k must lie between 1 and n")
    result = np.empty(ns.shape)
    result[stopped] = _after_stopping(ns[stopped], cs[stopped], ks[stopped])
    left = np.array(~stopped)
    while left.any():
        size, draws = int(ns.flat[left.argmax()]), int(ks.flat[left.argmax()])
        rows = (ns == size) & (ks == draws)
        result[rows] = _by_count(size, draws, int(cs[rows].max()))[cs[rows]]
        left &= ~rows
    return result if result.ndim else float(result)


def doubling_ks(n: int) -> list[int]:
    """1, 2, 4 ... and n itself."""
    return sorted({2**i for i in range(n.bit_length())} | {n})


def _by_count(n: int, k: int, most: int) -> NDArray[np.float64]:
    """pass@k for c = 0 ... most. Each further correct sample scales a miss by 1 - k / (n - c)."""
    steps = np.log1p(-k / (n - np.arange(min(most, n - k))))
    values = np.ones(most + 1)
    values[0] = 0.0
    values[1 : len(steps) + 1] = -np.expm1(steps.cumsum())
    return values


def _after_stopping(t: Ints, r: Ints, k: Ints) -> NDArray[np.float64]:
    """1 - C(t - r, k) / C(t - 1, k). The last draw is correct by design, so it is left out."""
    miss: NDArray[np.float64] = (t - r >= k).astype(float)
    for i in range(1, int(r.max(initial=0))):
        open_ = (i < r) & (miss > 0)
        miss[open_] *= 1 - k[open_] / (t[open_] - i)
    return 1 - miss


def _whole(name: str, values: ArrayLike) -> Ints:
    array = np.asarray(values)
    if array.dtype.kind not in "iuf" or not (np.isfinite(array) & (array == array.round())).all():
        raise ValueError(f"{name} must be a whole number")
    return array.astype(np.int64)
