"""The paper's controls that are no advantage: other ways to keep a policy from narrowing."""

import math

from torch import Tensor


def entropy(logp: Tensor) -> Tensor:
    """The entropy of each distribution, given as [tokens, vocabulary]."""
    return -(logp.exp() * logp).sum(-1)


def kl_k3(logp: Tensor, reference_logp: Tensor) -> Tensor:
    """q / p - 1 - log(q / p): an unbiased estimate of KL(p, q) that is never negative."""
    log_ratio = (reference_logp - logp).clamp(max=20.0)
    return log_ratio.expm1() - log_ratio


def matched_lr_factor(gamma: float) -> float:
    """The factor by which the focal weight shrinks the mean advantage, at uniform rates."""
    return 4 / math.sqrt(math.pi) * math.exp(math.lgamma(gamma + 1.5) - math.lgamma(gamma + 3))
