"""What one small step does to p = softmax(z), to first order.

`correct` marks the correct actions, and `draws` holds the N sampled indices. The step ascends
1/N sum R_i p_i over the distinct sampled actions, with `rewards` = (R_w, R_c).
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def logit_change(
    p: ArrayLike,
    correct: ArrayLike,
    draws: ArrayLike,
    lr: float,
    rewards: tuple[float, float] = (0.0, 1.0),
) -> NDArray[np.float64]:
    """dz_i = lr/N p_i (R_i - S), with S = R_c P_pos + R_w P_neg and R_i = 0 if i is unsampled."""
    p, correct, sampled = _checked(p, correct, draws)
    reward = np.where(sampled, np.where(correct, rewards[1], rewards[0]), 0.0)
    change: NDArray[np.float64] = lr / np.size(draws) * p * (reward - p @ reward)
    return change


def correct_mass_change(
    p: ArrayLike,
    correct: ArrayLike,
    draws: ArrayLike,
    lr: float,
    rewards: tuple[float, float] = (0.0, 1.0),
) -> float:
    """dQ_pos = lr/N [(R_c - S) Q_neg A2 + (S - R_w) Q_pos B2 + S (Q_pos Uneg2 - Q_neg Upos2)]."""
    p, correct, _ = _checked(p, correct, draws)
    return _mass_change(p, correct, logit_change(p, correct, draws, lr, rewards))


def unsampled_mass_change(
    p: ArrayLike,
    correct: ArrayLike,
    draws: ArrayLike,
    lr: float,
    rewards: tuple[float, float] = (0.0, 1.0),
) -> float:
    """dQ_u = lr/N [-S Upos2 - Q_u ((R_c - S) A2 + (R_w - S) B2 - S U2)]."""
    p, correct, sampled = _checked(p, correct, draws)
    return _mass_change(p, correct & ~sampled, logit_change(p, correct, draws, lr, rewards))


def _mass_change(
    p: NDArray[np.float64], subset: NDArray[np.bool_], dz: NDArray[np.float64]
) -> float:
    """The sum of dp_i = p_i (dz_i - p . dz). Both formulas above are this, multiplied out."""
    return float(p[subset] @ (dz[subset] - p @ dz))


def _checked(
    p: ArrayLike, correct: ArrayLike, draws: ArrayLike
) -> tuple[NDArray[np.float64], NDArray[np.bool_], NDArray[np.bool_]]:
    """The arguments as checked arrays, with the draws as a mask."""
    p, correct, draws = np.asarray(p, dtype=np.float64), np.asarray(correct), np.asarray(draws)
    if p.ndim != 1 or (p < 0).any() or not np.isclose(p.sum(), 1):
        raise ValueError("p must be one row of probabilities that sum to 1")
    if correct.shape != p.shape or correct.dtype != np.bool_:
        raise ValueError("correct must hold true or false for each action")
    if not draws.size or draws.dtype.kind not in "iu" or draws.min() < 0 or draws.max() >= len(p):
        raise ValueError("draws must hold one or more indices into p")
    return p, correct, np.isin(np.arange(len(p)), draws)
