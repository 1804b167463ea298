"""Causal attention for many sequences of any lengths, with no padding and no mask.

A sequence may have more keys than queries. Its queries are then its last tokens, which is how a
response reads its prompt.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fgrpo.model.attention import Rule, causal_attention, trailing_attention
from fgrpo.model.devices import upload

_LARGEST_HEAD = 256


class Varlen:
    def __init__(
        self, queries: Sequence[int], keys: Sequence[int], device: torch.device, few: bool = False
    ) -> None:
        """Each sequence's number of queries and of keys. `few` queries take no gradient."""
        self._few = few
        self._queries, self._keys = list(queries), list(keys)
        self._starts = [upload(np.cumsum([0, *n], dtype=np.int32), device) for n in (queries, keys)]
        self._longest = max(queries), max(keys)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, rule: Rule) -> Tensor:
        """All are [tokens, heads, head size], with the sequences end to end."""
        if not has_flash(q, v, rule):
            return self._one_by_one(q, k, v, rule)
        window = (
            {"window_size_left": rule.window - 1, "window_size_right": 0} if rule.window else {}
        )
        # The operator behind torch.nn.attention.varlen, which takes grouped heads only from 2.13.
        out: Tensor = torch.ops.aten._flash_attention_forward(
            q, k, v, *self._starts, *self._longest, 0.0, True, False, scale=rule.scale, **window
        )[0]
        return out

    def _one_by_one(self, q: Tensor, k: Tensor, v: Tensor, rule: Rule) -> Tensor:
        """Blank queries stand in front, because a gradient would keep a quadratic mask."""
        outs = []
        sequences = q.split(self._queries), k.split(self._keys), v.split(self._keys)
        for queries, keys, values in zip(*sequences, strict=True):
            if (blanks := len(keys) - len(queries)) and self._few:
                positions = torch.arange(len(keys), device=q.device)[None]
                out = trailing_attention(queries[None], keys[None], values[None], rule, positions)
            else:
                queries = torch.cat([queries.new_zeros(blanks, *queries.shape[1:]), queries])
                out = causal_attention(queries[None], keys[None], values[None], rule)[:, blanks:]
            outs.append(out[0])
        return torch.cat(outs)


def has_flash(q: Tensor, v: Tensor, rule: Rule) -> bool:
    """Whether the flash call can express this attention, on this device."""
    size = q.shape[-1]
    suits = rule.is_softmax and size == v.shape[-1] and size % 8 == 0 and size <= _LARGEST_HEAD
    narrow = q.dtype == torch.bfloat16 and q.device.type != "cpu"
    return suits and narrow and torch.cuda.get_device_capability(q.device) >= (8, 0)
