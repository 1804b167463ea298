"""A model's own forward pass over one row of tokens, with only what mixes tokens replaced.

Attention is replaced through transformers' `AttentionInterface`. Everything else, from the
embeddings to the last change to the logits, is the model's code.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

from fgrpo.model.attention import LAYOUT, Layout, Rule

_NAME = "fgrpo"
_KNOWN_TENSORS = {"position_ids", "s_aux"}


class _Mask(NamedTuple):
    """Stands in for a causal mask, which the layout makes itself."""

    window: int | None


class OwnForward:
    def __init__(self, module: Any) -> None:
        self._module, self._body = module, module.get_decoder()
        self._output_class: Any = None

    def hidden_states(self, ids: Tensor, positions: Tensor, layout: Layout) -> Tensor:
        # Given no mask, transformers would read the positions back to look for packed sequences.
        row = {"input_ids": ids[None], "attention_mask": torch.ones_like(ids)[None]}
        with laid_out(self._module.config, layout):
            output = self._body(**row, position_ids=positions[None], use_cache=False)
        self._output_class = type(output)
        hidden: Tensor = output[0][0]
        return hidden

    def head(self, hidden: Tensor) -> Tensor:
        """The rest of the model's forward pass, which may scale or cap the logits."""
        self._body.forward = lambda *_, **__: self._output_class(hidden[None])
        try:
            ids = hidden.new_zeros(1, len(hidden), dtype=torch.long)
            logits: Tensor = self._module.forward(input_ids=ids, use_cache=False).logits[0]
        finally:
            del self._body.forward
        return logits


@contextmanager
def laid_out(config: Any, layout: Layout | None) -> Iterator[None]:
    """Within this, the model's tokens read each other as `layout` says."""
    token = LAYOUT.set(layout)
    try:
        with _attention_named(config, _NAME if layout else config._attn_implementation):
            yield
    finally:
        LAYOUT.reset(token)


def stock_attention(config: Any) -> AbstractContextManager[None]:
    """transformers' attention: its default, unless that would ignore the model's soft cap."""
    capped = getattr(config, "attn_logit_softcapping", None)
    return _attention_named(config, "eager" if capped else config._attn_implementation)


@contextmanager
def _attention_named(config: Any, name: str) -> Iterator[None]:
    before, config._attn_implementation = config._attn_implementation, name
    try:
        yield
    finally:
        config._attn_implementation = before


def _mask(mask_function: Any, local_size: int | None = None, **options: Any) -> _Mask | None:
    """Takes the window from the mask that the model asks for, so that none is too long to see."""
    if options.get("use_vmap"):
        raise ValueError("it adds a pattern of its own to the causal mask")
    if local_size:
        zero, last = torch.tensor(0), torch.tensor(local_size)
        if not mask_function(zero, zero, last, zero + 1) or mask_function(zero, zero, last, zero):
            raise ValueError("its local attention is not a sliding window")
    return _Mask(local_size)


def _attention(
    module: Any, q: Tensor, k: Tensor, v: Tensor, attention_mask: Any, **options: Any
) -> tuple[Tensor, None]:
    if not isinstance(attention_mask, _Mask) or not (layout := LAYOUT.get()):
        raise ValueError("its attention makes a mask of its own")
    # A sparse model's choice of keys, say, would act only on more tokens than the probe has.
    if unknown := {name for name, x in options.items() if torch.is_tensor(x)} - _KNOWN_TENSORS:
        raise ValueError(f"its attention takes {min(unknown)}")
    scale = options.get("scaling") or q.shape[-1] ** -0.5
    rule = Rule(scale, attention_mask.window, options.get("softcap"), options.get("s_aux"))
    # Under autocast, the rotation leaves q and k in float32.
    q, k, v = (x[0].transpose(0, 1).to(v.dtype) for x in (q, k, v))
    return layout.attend(module.layer_idx, q, k, v, rule)[None], None


AttentionInterface.register(_NAME, _attention)
AttentionMaskInterface.register(_NAME, _mask)
