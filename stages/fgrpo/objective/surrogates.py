"""Per-token objectives, to be maximised. All tensors are shaped [tokens]."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor


class Surrogate(NamedTuple):
    value: Tensor
    clipped: Tensor
    """True where clipping changed the token's gradient."""


def ppo_clip(
    logp: Tensor, old_logp: Tensor, adv: Tensor, clip_low: float, clip_high: float
) -> Surrogate:
    """min(r A, clip(r, 1 - low, 1 + high) A): GRPO and DAPO."""
    ratio = _ratio(logp, old_logp)
    free, held = ratio * adv, ratio.clamp(1 - clip_low, 1 + clip_high) * adv
    return Surrogate(free.minimum(held), held < free)


def cispo(
    logp: Tensor, old_logp: Tensor, adv: Tensor, clip_low: float, clip_high: float
) -> Surrogate:
    """stopgrad(clip(r, 1 - low, 1 + high)) A log p."""
    ratio = _ratio(logp, old_logp).detach()
    weight = ratio.clamp(1 - clip_low, 1 + clip_high)
    return Surrogate(weight * adv * logp, weight != ratio)


def gspo(
    logp: Tensor, old_logp: Tensor, adv: Tensor, clip_low: float, clip_high: float, lengths: Tensor
) -> Surrogate:
    """`ppo_clip` with one ratio a response, exp(mean log r). Responses lie end to end."""
    # In float64, so that a response's mean does not depend on those before it.
    running = (logp.detach() - old_logp).double().cumsum(0)[lengths.cumsum(0) - 1]
    means = (running.diff(prepend=running.new_zeros(1)) / lengths).to(logp)
    log_ratio = means.repeat_interleave(lengths, output_size=len(logp))
    return ppo_clip(logp - logp.detach(), -log_ratio, adv, clip_low, clip_high)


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
