"""The model's two forward passes: a prefill into pages, and one new token for each row."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from fgrpo.errors import JobError
from fgrpo.model import decoder
from fgrpo.model.attention import Layout, Rule
from fgrpo.model.devices import upload
from fgrpo.model.language_model import LanguageModel
from fgrpo.model.lora import adapter_of
from fgrpo.model.sequences import ranges
from fgrpo.model.varlen import Varlen
from fgrpo.sampling.gpu.kernels.attention import Rows, attend
from fgrpo.sampling.gpu.kernels.pointwise import add_and_norm, silu_gate
from fgrpo.sampling.gpu.pages import PAGE
from fgrpo.sampling.gpu.rounds import Prefill


class Forward:
    def __init__(self, module: Any) -> None:
        """`module` stays a stock model, and writing to its weights writes to these."""
        self._lm, self._body = LanguageModel(module, module.dtype), module.base_model
        if self._lm.obstacle or self._lm.is_hybrid:
            raise JobError(self._lm.obstacle or "this model mixes tokens outside attention")
        self._fused = [
            (
                _Fused(b.self_attn.q_proj, b.self_attn.k_proj, b.self_attn.v_proj),
                _Fused(b.self_attn.o_proj),
                _Fused(b.mlp.gate_proj, b.mlp.up_proj),
                _Fused(b.mlp.down_proj),
            )
            for b in (self._body.layers if self._lm.has_llama_blocks else ())
        ]

    def read_adapters(self) -> None:
        for fused in chain.from_iterable(self._fused):
            fused.read_adapters()

    def prefill(self, prefills: Sequence[Prefill], cache: Tensor) -> None:
        device = cache.device
        counts, firsts = np.array([(len(p.tokens), p.first) for p in prefills]).T
        lengths, slots = firsts + counts, np.concatenate([p.slots for p in prefills])
        page, slot = upload(np.stack(np.divmod(slots, PAGE)), device)
        new = upload(ranges(lengths.cumsum() - counts, counts), device)
        new_page, new_slot = page[new], slot[new]
        varlen = Varlen(counts.tolist(), lengths.tolist(), device, few=True)

        def store_and_attend(layer: int, q: Tensor, k: Tensor, v: Tensor, rule: Rule) -> Tensor:
            cache[new_page, layer, :, :, new_slot] = torch.stack([k, v], 1)
            if not len(q):
                return q
            if len(k) < len(slots):
                k, v = (cache[page, layer, half, :, slot] for half in range(2))
            return varlen.attend(q, k, v, rule)

        ids = upload(np.concatenate([p.tokens for p in prefills]), device)
        positions = upload(ranges(firsts, counts), device)
        self._lm.hidden_states(ids.long(), positions, Layout(store_and_attend), wanted=slice(0))

    def logits(self, tokens: Tensor, at: Rows) -> Tensor:
        def paged(layer: int, q: Tensor, k: Tensor, v: Tensor, rule: Rule) -> Tensor:
            heads = (self._lm.shape.kv_heads, self._lm.shape.head_size)
            if rule.sinks is not None or not k.shape[1:] == v.shape[1:] == heads:
                raise JobError("this model has attention sinks, or layers whose heads differ")
            return attend(at, layer, q.contiguous(), k.contiguous(), v.contiguous(), rule)

        positions = at.prompt_lengths + at.lengths
        if self._fused:
            return self._lm.head(self._fused_states(tokens, positions, at))
        return self._lm.head(self._lm.hidden_states(tokens, positions, Layout(paged)))

    def _fused_states(self, tokens: Tensor, positions: Tensor, at: Rows) -> Tensor:
        """The Llama block in fewer kernels: each sum is left to the next norm's."""
        x = self._body.embed_tokens(tokens)
        rotation = decoder.rotation(self._body.rotary_emb, positions)
        hidden = torch.zeros_like(x, dtype=torch.float32)

        def norm(x: Tensor, module: Any) -> Tensor:
            return add_and_norm(hidden, x, module.weight, module.variance_epsilon)

        for block, (qkv, out, gate_up, down) in zip(self._body.layers, self._fused, strict=True):
            layer = block.self_attn
            widths = [part.out_features for part in (layer.q_proj, layer.k_proj, layer.v_proj)]
            q, k, v = qkv(norm(x, block.input_layernorm)).split(widths, 1)
            q, k = decoder.norm_heads(layer, "q_norm", q), decoder.norm_heads(layer, "k_norm", k)
            v, rule = v.unflatten(1, (-1, layer.head_dim)), Rule(layer.scaling)
            x = out(attend(at, layer.layer_idx, q, k, v, rule, *rotation).flatten(1))
            x = down(silu_gate(gate_up(norm(x, block.post_attention_layernorm))))
        return norm(x, self._body.norm)


class _Fused:
    """Linear layers with the same input, as one product. Their weights become parts of its own.

    LoRA adapters are applied beside the frozen weights, which the trainer can therefore share.
    """

    def __init__(self, *layers: Any) -> None:
        self._layers, self._weight = layers, _join([layer.weight for layer in layers])
        biases = [layer.bias for layer in layers if layer.bias is not None]
        self._bias = _join(biases) if biases else None
        rank = sum(len(adapter[0]) for adapter in map(adapter_of, layers) if adapter)
        self._down = self._weight.new_zeros(rank, self._weight.shape[1])
        self._up = self._weight.new_zeros(len(self._weight), rank)

    def read_adapters(self) -> None:
        """Copies the adapters into place. Each layer's B is one block on a diagonal."""
        if adapters := [adapter for adapter in map(adapter_of, self._layers) if adapter]:
            self._down.copy_(torch.cat([a for a, _, _ in adapters]))
            self._up.copy_(torch.block_diag(*(scale * b for _, b, scale in adapters)))

    def __call__(self, x: Tensor) -> Tensor:
        out = linear(x, self._weight, self._bias)
        return out.addmm_(linear(x, self._down), self._up.T) if len(self._down) else out


def _join(parts: list[Tensor]) -> Tensor:
    if len(parts) == 1:
        return parts[0].data
    whole = torch.cat([part.data for part in parts])
    for part, view in zip(parts, whole.split([len(part) for part in parts]), strict=True):
        part.data = view
    return whole
