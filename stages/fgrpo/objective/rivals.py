"""Other estimators that aim to keep pass@k. Rewards are shaped [groups, rollouts].

The two that look at sets of k rollouts take a set's best reward, so partial credit and shaping
have a meaning. They sum over the gaps between sorted rewards, which gives ties equal values.
"""

from __future__ import annotations

from math import comb
from typing import TYPE_CHECKING

from fgrpo.objective.advantages import STD_EPSILON, centred, group_advantages

if TYPE_CHECKING:
    from torch import Tensor


def pass_at_k_training(rewards: Tensor, pass_k: int) -> Tensor:
    """GRPO on every set of k rollouts. A rollout gets the mean over the sets that hold it."""
    ranked, order = rewards.sort(-1)
    n, gaps = rewards.shape[-1], ranked.diff(dim=-1)
    # Both are measured down from the top reward. A set loses each gap that it lies wholly below.
    all_sets = (gaps * _within_lowest(n, pass_k, rewards)[1:-1]).sum(-1, keepdim=True)
    lost = gaps * _within_lowest(n - 1, pass_k - 1, rewards)[:-1]
    own_sets = lost.flip(-1).cumsum(-1).flip(-1)
    gain = all_sets.repeat(1, n)
    gain[:, :-1] -= own_sets
    is_best = _within_lowest(n, pass_k, rewards).diff()
    variance = (is_best * (ranked - ranked[:, -1:] + all_sets) ** 2).sum(-1, keepdim=True)
    return (gain / (variance.sqrt() + STD_EPSILON)).gather(-1, order.argsort(-1))


def pkpo(rewards: Tensor, pass_k: int, reward_range: tuple[float, float]) -> Tensor:
    """k times what a rollout adds to the best of k - 1 others: N times PKPO's `loo-1` form."""
    ranked, order = (rewards - reward_range[0]).sort(-1)
    gaps = ranked.diff(dim=-1, prepend=ranked.new_zeros(len(ranked), 1))
    added = (gaps * _within_lowest(rewards.shape[-1] - 1, pass_k - 1, rewards)).cumsum(-1)
    return pass_k * added.gather(-1, order.argsort(-1))


def w_reinforce(
    rewards: Tensor, positive_weight: float, reward_range: tuple[float, float]
) -> Tensor:
    """+lambda if correct and -1 if wrong, on a line between, with no baseline."""
    wrong, correct = reward_range
    credit = (rewards - wrong) / (correct - wrong)
    return positive_weight * credit + (credit - 1)


def unlikeliness(
    rewards: Tensor, mean_logp: Tensor, rank_penalty: float, reward_range: tuple[float, float]
) -> Tensor:
    """GRPO on R (1 - beta rank / N), where the least likely rollout has rank 0."""
    rank = mean_logp.argsort(dim=-1, stable=True).argsort(-1).to(rewards)
    kept = (rewards - reward_range[0]) * (1 - rank_penalty * rank / rewards.shape[-1])
    return group_advantages(kept) * centred(rewards).any(-1, keepdim=True)


def _within_lowest(n: int, k: int, like: Tensor) -> Tensor:
    """For m = 0 ... n, the chance that k of n rollouts are all among the lowest m."""
    return like.new_tensor([comb(m, k) / comb(n, k) for m in range(n + 1)])
