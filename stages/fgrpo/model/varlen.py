"""Causal attention for many sequences of any lengths, with no padding and no mask.

A sequence may have more keys than queries. Its queries are then its last tokens, which is how a
response reads its prompt.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fgrpo.model.attention import causal_attention
from fgrpo.model.devices import upload

_LARGEST_HEAD = 256


class Varlen:
    def __init__(self, queries: Sequence[int], keys: Sequence[int], device: torch.device) -> None:
        """Each sequence's number of queries and of keys."""
        self._queries, self._keys = list(queries), list(keys)
        self._starts = [upload(np.cumsum([0, *n], dtype=np.int32), device) for n in (queries, keys)]
        self._longest = max(queries), max(keys)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        """All are [tokens, heads, head size], with the sequences end to end."""
        if not has_flash(q.device, q.dtype, q.shape[-1]):
            return self._one_by_one(q, k, v, scale)
        # The operator behind torch.nn.attention.varlen, which takes grouped heads only from 2.13.
        out: Tensor = torch.ops.aten._flash_attention_forward(
            q, k, v, *self._starts, *self._longest, 0.0, True, False, scale=scale
        )[0]
        return out

    def _one_by_one(self, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        """Blank queries stand in front, because a mask would be quadratic in memory."""
        outs = []
        sequences = q.split(self._queries), k.split(self._keys), v.split(self._keys)
        for queries, keys, values in zip(*sequences, strict=True):
            blanks = len(keys) - len(queries)
            queries = torch.cat([queries.new_zeros(blanks, *queries.shape[1:]), queries])
            outs.append(
                causal_attention(queries[None], keys[None], values[None], scale)[0, blanks:]
            )
        return torch.cat(outs)


def has_flash(device: torch.device, dtype: torch.dtype, head_size: int) -> bool:
    suits = dtype == torch.bfloat16 and head_size % 8 == 0 and head_size <= _LARGEST_HEAD
    return suits and device.type != "cpu" and torch.cuda.get_device_capability(device) >= (8, 0)
