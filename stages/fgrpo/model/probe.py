"""Holding the fast path to the stock model on a few tokens, in training's and sampling's layout."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fgrpo.model.attention import Layout
from fgrpo.model.kv_cache import SharedCache
from fgrpo.model.own_forward import stock_attention
from fgrpo.model.packing import Packed
from fgrpo.model.sequences import Episode

_PROMPTS, _RESPONSE = (7, 4), 3
"""Tokens. Responses are short, so that even a short convolution would spoil most of one."""
_MOST_ERROR = {torch.float32: 1e-3, torch.bfloat16: 0.15}
"""As a share of the logits' spread. Pretrained models round by 3 to 4% in bfloat16."""

Logits = Callable[[Tensor, Tensor, Layout], Tensor]


def difference(module: Any, logits: Logits) -> str | None:
    """How `logits`, given ids, positions and their layout, fails to be the stock model."""
    rng, device = np.random.default_rng(0), module.device
    prompts = [rng.integers(module.config.vocab_size, size=n, dtype=np.int32) for n in _PROMPTS]
    responses = rng.integers(module.config.vocab_size, size=(4, _RESPONSE), dtype=np.int32)
    episodes = [Episode(prompts[i // 2], response) for i, response in enumerate(responses)]

    def tensor(values: Any) -> Tensor:
        return torch.as_tensor(np.asarray(values), device=device).long()

    rows = [tensor([np.r_[e.prompt, e.response[:-1]] for e in episodes[i : i + 2]]) for i in (0, 2)]
    with stock_attention(module.config):
        outputs = [
            module(ids, attention_mask=torch.ones_like(ids), use_cache=False) for ids in rows
        ]
    stock = torch.cat([output.logits[:, -_RESPONSE:] for output in outputs])
    if not stock.isfinite().all():  # on any path, the first draw will say so
        return None

    row = Packed(episodes, device)
    trained = logits(row.ids, row.positions, row.layout)[row.responses].view_as(stock)
    cache = SharedCache(_PROMPTS, 4, _RESPONSE, device)
    logits(tensor(np.concatenate(prompts)), cache.prompt_positions, cache.prefilling)
    order = np.argsort(cache.branch(np.array([0, 0, 1, 1])))
    sampled = logits(tensor(responses[order, 0]), tensor(cache.positions), cache.decoding)

    for ours, theirs in ((trained, stock), (sampled, stock[tensor(order), 1])):
        errors = (ours.float() - theirs).std(-1) / (theirs.float().std(-1) + 1e-9)
        # In bfloat16, rounding can send a single token to another expert.
        error = (errors.max() if module.dtype == torch.float32 else errors.median()).item()
        if not error <= _MOST_ERROR[module.dtype]:
            return f"with a shared prompt its logits change by {error:.2%} of their spread"
    return None
