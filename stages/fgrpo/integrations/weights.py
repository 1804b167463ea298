"""The focal weight of each rollout, from another trainer's flat list of rewards."""

import math
from collections.abc import Sequence
from numbers import Real

import torch
from torch import Tensor

from fgrpo.errors import InputError
from fgrpo.objective.advantages import success_rate
from fgrpo.objective.focal import focal_weight


class Focal:
    def __init__(self, gamma: float, reward_range: Sequence[float]) -> None:
        if not _finite(gamma) or gamma < 0:
            raise InputError(f"focal_gamma must be a number, 0 or more, not {gamma!r}.")
        ends = list(reward_range) if isinstance(reward_range, Sequence) else []
        if len(ends) != 2 or not all(map(_finite, ends)) or ends[0] >= ends[1]:
            raise InputError(f"focal_reward_range must be [wrong, correct], not {reward_range!r}.")
        self._gamma, (self._wrong, self._correct) = gamma, ends

    def weights(self, rewards: Tensor, groups: Tensor) -> Tensor:
        """`groups` numbers each rollout's group from 0. A NaN reward is left out of the mean."""
        self._check(rewards)
        # Measured from `wrong`, so that a group with no reward at all has mu = 0 and weight 1.
        gains = (rewards - self._wrong).nan_to_num()
        sums = torch.zeros_like(rewards).index_add(0, groups, gains)
        counts = torch.zeros_like(rewards).index_add(0, groups, (~rewards.isnan()).to(rewards))
        means = (sums / counts.clamp(min=1))[groups, None]
        mu = success_rate(means, 0.0, self._correct - self._wrong)
        weights: Tensor = focal_weight(mu[:, 0], self._gamma)
        return weights

    def _check(self, rewards: Tensor) -> None:
        """Refuses a wrong range, such as [0, 1] for rewards of ±1, which spoils every weight."""
        slack = 1e-5 * (self._correct - self._wrong)  # weighted sums round
        outside = rewards[(rewards < self._wrong - slack) | (rewards > self._correct + slack)]
        if self._gamma and len(outside):
            raise InputError(
                f"A reward of {outside[0]:g} lies outside focal_reward_range, {self._wrong:g} to "
                f"{self._correct:g}. Set it to the rewards of a wrong and of a correct response."
            )


def _finite(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)
