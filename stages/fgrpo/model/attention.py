"""Attention over tokens that lie end to end in one row, and the means to give them a layout."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from fgrpo.model.devices import upload

HIDDEN = -1e30
"""The score of a key that may not be read. It is finite, so that hiding all gives no NaN."""
PADDING = 2**30
"""A position after every query, so that none reads it."""
_QUERIES_AT_ONCE = 256


class Rule(NamedTuple):
    """How a layer weighs the keys before a query."""

    scale: float
    window: int | None = None
    softcap: float | None = None
    sinks: Tensor | None = None
    """For each head, the score of a key that has no value."""

    @property
    def is_softmax(self) -> bool:
        """Whether the weights are a softmax of the scaled scores alone, as fused kernels take."""
        return not self.softcap and self.sinks is None

    def capped(self, scores: Tensor) -> Tensor:
        return self.softcap * torch.tanh(scores / self.softcap) if self.softcap else scores

    def within_window(self, distances: Tensor, mask: Tensor) -> Tensor:
        return mask & (distances < self.window) if self.window else mask


class Attend(Protocol):
    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor, rule: Rule) -> Tensor:
        """All are [tokens, heads, head size]; k and v may have fewer heads.

        In the last layer, q holds only the tokens whose states are wanted.
        """


class Layout(NamedTuple):
    """Which tokens of a row read which."""

    attend: Attend
    mix: Callable[[Any, Tensor], Tensor] | None = None
    """Runs a `Mixer` on the row's [tokens, width]."""


LAYOUT: ContextVar[Layout | None] = ContextVar("layout", default=None)
"""That of the model's own forward pass, while one is running."""


def causal_attention(
    q: Tensor, k: Tensor, v: Tensor, rule: Rule, mask: Tensor | None = None
) -> Tensor:
    """Attention over [rows, tokens, heads, head size]. A mask replaces the causal rule."""
    length = k.shape[1]
    if mask is None and not (rule.is_softmax and (rule.window or length) >= length):
        blocks = range(0, max(1, length), _QUERIES_AT_ONCE)
        return torch.cat([recomputed(_block, q, k, v, rule, first) for first in blocks], 1)
    if (copies := q.shape[2] // k.shape[2]) > 1:
        # With enable_gqa, CUDA falls back to a quadratic kernel under a mask or in float32.
        k, v = k.repeat_interleave(copies, 2), v.repeat_interleave(copies, 2)
    q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    if rule.is_softmax or mask is None:
        out = scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None, scale=rule.scale)
        return out.transpose(1, 2)
    scores = rule.capped((q @ k.mT).float() * rule.scale).masked_fill(~mask, HIDDEN)
    if rule.sinks is not None:
        scores = torch.cat([scores, rule.sinks[:, None, None].expand_as(scores[..., :1])], -1)
    return (scores.softmax(-1)[..., : k.shape[2]].to(v.dtype) @ v).transpose(1, 2)


def _block(q: Tensor, k: Tensor, v: Tensor, rule: Rule, first: int) -> Tensor:
    """The queries from `first` on. Only one block's scores are held, so memory stays linear."""
    end = min(first + _QUERIES_AT_ONCE, q.shape[1])
    oldest = max(0, first + 1 - (rule.window or end))
    places = torch.arange(oldest, end, device=q.device)
    distances = places[first - oldest :, None] - places
    mask = rule.within_window(distances, distances >= 0)
    return causal_attention(q[:, first:end], k[:, oldest:end], v[:, oldest:end], rule, mask)


def trailing_attention(q: Tensor, k: Tensor, v: Tensor, rule: Rule, positions: Tensor) -> Tensor:
    """Causal attention for the last tokens of each row.

    `positions`, [rows, keys], are the keys' in their sequences. A key of padding has `PADDING`.
    """
    outs, last = [], positions[:, -q.shape[1] :]
    for queries, own in zip(*(x.split(_QUERIES_AT_ONCE, 1) for x in (q, last)), strict=True):
        distances = own[:, None, :, None] - positions[:, None, None]
        mask = rule.within_window(distances, distances >= 0)
        outs.append(causal_attention(queries, k, v, rule, mask))
    return torch.cat(outs, 1)


def recomputed(function: Callable[..., Any], *args: Any) -> Any:
    """Calls it now, and again in the backward pass, so that nothing between is kept."""
    if not torch.is_grad_enabled():
        return function(*args)
    return checkpoint(function, *args, use_reentrant=False, preserve_rng_state=False)


class Ragged:
    """Moves sequences between lying end to end and standing in padded rows."""

    def __init__(
        self, lengths: ArrayLike, device: torch.device, least_width: int = 0, pad_left: bool = False
    ) -> None:
        sizes = np.asarray(lengths)[:, None]
        width = max(sizes.max(), least_width)
        columns = np.arange(width) - pad_left * (width - sizes)
        real = (columns >= 0) & (columns < sizes)
        self.real = upload(real, device)
        self.source = upload(real * (sizes.cumsum(0) - sizes + columns), device)
        """For each padded place, the packed token that fills it."""
        self._places = upload(np.flatnonzero(real), device)
        self.positions = self._places % max(1, width)

    def pad(self, packed: Tensor) -> Tensor:
        return take(packed, self.source)

    def unpad(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self._places)


def take(tokens: Tensor, index: Tensor) -> Tensor:
    """tokens[index], by the operation whose backward pass is deterministic on a CPU."""
    return tokens.index_select(0, index.flatten()).view(*index.shape, *tokens.shape[1:])
