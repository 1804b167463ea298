"""Attention over tokens that lie end to end in one row, and the means to give them a layout."""

from typing import Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from fgrpo.model.devices import upload


class Attend(Protocol):
    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        """All are [tokens, heads, head size]; k and v may have fewer heads.

        In the last layer, q holds only the tokens whose states are wanted.
        """


def causal_attention(
    q: Tensor, k: Tensor, v: Tensor, scale: float, mask: Tensor | None = None
) -> Tensor:
    """Over [rows, tokens, heads, head size]; a mask replaces the causal rule."""
    if (copies := q.shape[2] // k.shape[2]) > 1:
        # With enable_gqa, CUDA falls back to a quadratic kernel under a mask or in float32.
        k, v = k.repeat_interleave(copies, 2), v.repeat_interleave(copies, 2)
    q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    out = scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None, scale=scale)
    return out.transpose(1, 2)


class Ragged:
    """Moves sequences between lying end to end and standing in right-padded rows."""

    def __init__(self, lengths: ArrayLike, device: torch.device) -> None:
        sizes = np.asarray(lengths)
        columns = np.arange(sizes.max())
        real = columns < sizes[:, None]
        self.real = upload(real, device)
        self.source = upload(real * ((sizes.cumsum() - sizes)[:, None] + columns), device)
        """For each padded place, the packed token that fills it."""
        self._places = upload(np.flatnonzero(real), device)
        self.positions = self._places % max(1, len(columns))

    def pad(self, packed: Tensor) -> Tensor:
        return take(packed, self.source)

    def unpad(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self._places)


def take(tokens: Tensor, index: Tensor) -> Tensor:
    """tokens[index], by the operation whose backward pass is deterministic on a CPU."""
    return tokens.index_select(0, index.flatten()).view(*index.shape, *tokens.shape[1:])
