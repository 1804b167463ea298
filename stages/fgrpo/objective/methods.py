"""Every training method, by name.

The settings read this table, so the files that it names import torch only for their annotations.
"""

from collections.abc import Callable
from inspect import signature
from typing import Any, NamedTuple

from fgrpo.objective import advantages, rivals, surrogates


class Method(NamedTuple):
    """Beyond their leading arguments, both functions are given what they name."""

    estimator: Callable[..., Any] = advantages.group_advantages
    """Of the rewards. It may name a setting, or an attribute of `Batch`."""
    surrogate: Callable[..., surrogates.Surrogate] = surrogates.ppo_clip
    """Of logp, old_logp and the advantages. It may name `clip_low`, `clip_high`, `lengths`."""
    clip: tuple[float, float] = (0.2, 0.2)
    aggregation: str = "token_mean"
    takes_dual_clip: bool = True


METHODS = {
    "grpo": Method(),
    "dapo": Method(clip=(0.2, 0.28)),
    "cispo": Method(surrogate=surrogates.cispo, clip=(1.0, 5.0), takes_dual_clip=False),
    "dr_grpo": Method(advantages.centred),
    "rloo": Method(advantages.leave_one_out),
    "maxrl": Method(advantages.max_likelihood),
    "passk": Method(rivals.pass_at_k_training),
    "pkpo": Method(rivals.pkpo),
    "w_reinforce": Method(rivals.w_reinforce),
    "unlikeliness": Method(rivals.unlikeliness),
    "gspo": Method(surrogate=surrogates.gspo, clip=(3e-4, 4e-4), aggregation="sequence_mean"),
}
ESTIMATOR_NAMES = {method.estimator: name for name, method in reversed(METHODS.items())}
"""An estimator is named after the first method that uses it."""


def further_arguments(function: Callable[..., Any], leading: int) -> list[str]:
    return list(signature(function).parameters)[leading:]
