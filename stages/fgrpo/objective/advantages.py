"""From rewards, shaped [groups, rollouts], to advantages."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fgrpo.objective.focal import focal_weight

if TYPE_CHECKING:
    from torch import Tensor

STD_EPSILON = 1e-6


def success_rate(rewards: Tensor, wrong: float = 0.0, correct: float = 1.0) -> Tensor:
    """mu = (mean(R) - R_w) / (R_c - R_w), shaped [groups, 1]."""
    return ((rewards.mean(-1, keepdim=True) - wrong) / (correct - wrong)).clamp(0, 1)


def centred(rewards: Tensor) -> Tensor:
    """Dr. GRPO: R - mean(R)."""
    # The mean of equal rewards can round away from them; such a group must get exactly 0.
    uniform = (rewards == rewards[..., :1]).all(-1, keepdim=True)
    return (rewards - rewards.mean(-1, keepdim=True)).masked_fill(uniform, 0.0)


def group_advantages(rewards: Tensor) -> Tensor:
    """GRPO: (R - mean(R)) / (std(R) + 1e-6), with n - 1 in the standard deviation."""
    return centred(rewards) / (rewards.std(-1, keepdim=True) + STD_EPSILON)


def leave_one_out(rewards: Tensor) -> Tensor:
    """RLOO: N / (N - 1) * (R - mean(R))."""
    size = rewards.shape[-1]
    return size / (size - 1) * centred(rewards)


def max_likelihood(rewards: Tensor, reward_range: tuple[float, float]) -> Tensor:
    """MaxRL: (R - mean(R)) / (mean(R) - R_w + 1e-6)."""
    # A shaping penalty can take the mean to R_w or below. The lowest reward then stands for R_w.
    lowest = rewards.amin(-1, keepdim=True).clamp(max=reward_range[0])
    return centred(rewards) / (rewards.mean(-1, keepdim=True) - lowest + STD_EPSILON)


def differential_smoothing(
    mean_logp: Tensor, correct: Tensor, positive: float, negative: float
) -> Tensor:
    """DS-GRPO's addition to the advantage: -c_pos * l if correct, and +c_neg * l if wrong."""
    return (-positive * mean_logp).where(correct, negative * mean_logp)


def focal_advantages(
    rewards: Tensor,
    gamma: float,
    wrong: float = 0.0,
    correct: float = 1.0,
    advantages: Tensor | None = None,
) -> Tensor:
    """The weight multiplies `advantages`, by default GRPO's. On the rewards it would cancel."""
    weight: Tensor = focal_weight(success_rate(rewards, wrong, correct), gamma)
    return weight * (group_advantages(rewards) if advantages is None else advantages)
