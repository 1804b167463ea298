"""From rewards, shaped [groups, rollouts], to advantages."""

from collections.abc import Callable

import torch
from torch import Tensor

from fgrpo.objective.focal import focal_weight

STD_EPSILON = 1e-6


def success_rate(rewards: Tensor, wrong: float = 0.0, correct: float = 1.0) -> Tensor:
    """mu = (mean(R) - R_w) / (R_c - R_w), shaped [groups, 1]."""
    return ((rewards.mean(-1, keepdim=True) - wrong) / (correct - wrong)).clamp(0, 1)


def centred(rewards: Tensor) -> Tensor:
    """Dr. GRPO: R - mean(R)."""
    # The mean of equal rewards can round away from them; such a group must get exactly 0.
    uniform = (rewards == rewards[..., :1]).all(-1, keepdim=True)
    return torch.where(uniform, 0.0, rewards - rewards.mean(-1, keepdim=True))


def group_advantages(rewards: Tensor) -> Tensor:
    """GRPO: (R - mean(R)) / (std(R) + 1e-6), with n - 1 in the standard deviation."""
    return centred(rewards) / (rewards.std(-1, keepdim=True) + STD_EPSILON)


def leave_one_out(rewards: Tensor) -> Tensor:
    """RLOO: N / (N - 1) * (R - mean(R))."""
    size = rewards.shape[-1]
    return size / (size - 1) * centred(rewards)


def max_likelihood(rewards: Tensor) -> Tensor:
    """MaxRL: (R - mean(R)) / (mean(R) + 1e-6), for rewards that start at 0."""
    # A shaping penalty can take the mean to 0 or below. The group's lowest reward then counts as 0.
    lowest = rewards.amin(-1, keepdim=True).clamp(max=0)
    return centred(rewards) / (rewards.mean(-1, keepdim=True) - lowest + STD_EPSILON)


def differential_smoothing(
    mean_logp: Tensor, correct: Tensor, positive: float, negative: float
) -> Tensor:
    """DS-GRPO's addition to the advantage: -c_pos * l if correct, and +c_neg * l if wrong."""
    return torch.where(correct, -positive * mean_logp, negative * mean_logp)


ESTIMATORS: dict[str, Callable[[Tensor], Tensor]] = {
    "grpo": group_advantages,
    "dr_grpo": centred,
    "rloo": leave_one_out,
    "maxrl": max_likelihood,
}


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
