"""Per-token objectives, to be maximised. All tensors are shaped [tokens]."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor


class Surrogate(NamedTuple):
    value: Tensor
    clipped: Tensor
    """True where clipping changed the token's gradient."""


def ppo_clip(logp: Tensor, old_logp: Tensor, adv: Tensor, low: float, high: float) -> Surrogate:
    """min(r A, clip(r, 1 - low, 1 + high) A): GRPO and DAPO."""
    ratio = _ratio(logp, old_logp)
    free, held = ratio * adv, ratio.clamp(1 - low, 1 + high) * adv
    return Surrogate(free.minimum(held), held < free)


def cispo(logp: Tensor, old_logp: Tensor, adv: Tensor, low: float, high: float) -> Surrogate:
    """stopgrad(clip(r, 1 - low, 1 + high)) A log p."""
    ratio = _ratio(logp, old_logp).detach()
    weight = ratio.clamp(1 - low, 1 + high)
    return Surrogate(weight * adv * logp, weight != ratio)


def dual_clip(surrogate: Surrogate, adv: Tensor, cap: float) -> Surrogate:
    """Where A < 0, the objective is at least cap * A, however far the ratio has risen."""
    held = (adv < 0) & (surrogate.value < cap * adv)
    return Surrogate((cap * adv).where(held, surrogate.value), surrogate.clipped | held)


def truncated_importance(old_logp: Tensor, sampled_logp: Tensor, cap: float) -> Tensor:
    """min(p_trainer / p_sampler, cap): a token's weight where the two differ numerically."""
    return _ratio(old_logp, sampled_logp).clamp(max=cap)


def _ratio(logp: Tensor, old_logp: Tensor) -> Tensor:
    # The cap keeps an overflow in a clipped token from turning the gradient to NaN.
    return (logp - old_logp).clamp(max=20.0).exp()
