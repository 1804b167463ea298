"""The model's two forward passes: a prefill into pages, and one new token for each row."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from fgrpo.model import decoder
from fgrpo.model.devices import upload
from fgrpo.model.lora import adapter_of
from fgrpo.model.sequences import ranges
from fgrpo.model.varlen import Varlen
from fgrpo.sampling.gpu.kernels.attention import Layout, attend
from fgrpo.sampling.gpu.kernels.pointwise import add_and_norm, silu_gate
from fgrpo.sampling.gpu.pages import PAGE
from fgrpo.sampling.gpu.rounds import Prefill


class Forward:
    def __init__(self, module: Any) -> None:
        """`module` stays a stock model, and writing to its weights writes to these."""
        self.module, self.body = module, module.base_model
        self._fused = [
            (
                _Fused(b.self_attn.q_proj, b.self_attn.k_proj, b.self_attn.v_proj),
                _Fused(b.self_attn.o_proj),
                _Fused(b.mlp.gate_proj, b.mlp.up_proj),
                _Fused(b.mlp.down_proj),
            )
            for b in self.body.layers
        ]

    def read_adapters(self) -> None:
        for fused in chain.from_iterable(self._fused):
            fused.read_adapters()

    def prefill(self, prefills: Sequence[Prefill], cache: Tensor) -> None:
        device = cache.device
        lengths, firsts = np.array([(len(p.tokens), p.first) for p in prefills]).T
        counts, zeros = lengths - firsts, np.zeros_like(firsts)
        pages = [p.pages.repeat(PAGE)[:n] for p, n in zip(prefills, counts.tolist(), strict=True)]
        stored = ranges(lengths.cumsum() - counts, counts)
        places = np.stack([stored, np.concatenate(pages), ranges(zeros, counts) % PAGE])
        tokens, page, slot = upload(places, device)
        varlen = Varlen(lengths.tolist(), lengths.tolist(), device)

        def store_and_attend(layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
            cache[page, layer, :, :, slot] = torch.stack([k, v], 1)[tokens]
            return varlen.attend(q, k, v, scale) if len(q) else q

        ids = upload(np.concatenate([p.tokens for p in prefills]), device)
        turn = decoder.rotation(self.body.rotary_emb, upload(ranges(zeros, lengths), device))
        hidden = self.body.embed_tokens(ids)
        *blocks, last = self.body.layers
        for block in blocks:
            hidden = decoder.run_block(block, hidden, turn, store_and_attend)
        decoder.run_block(last, hidden, turn, store_and_attend, wanted=slice(0))

    def logits(self, tokens: Tensor, at: Layout) -> Tensor:
        """Each block's last sum is left to the next norm, whose kernel does both."""
        x = self.body.embed_tokens(tokens)
        hidden = torch.zeros_like(x, dtype=torch.float32)
        for block, (qkv, out, gate_up, down) in zip(self.body.layers, self._fused, strict=True):
            layer, mlp = block.self_attn, block.mlp
            if decoder.norms_first(block):
                x = out(_attention(layer, qkv(_norm(hidden, x, block.input_layernorm)), at))
                x = down(_gate(mlp, gate_up(_norm(hidden, x, block.post_attention_layernorm))))
            else:
                x = out(_attention(layer, qkv(hidden.add_(x).to(x.dtype)), at))
                x = decoder.norm(block.post_attention_layernorm, x)
                x = down(_gate(mlp, gate_up(hidden.add_(x).to(x.dtype))))
                x = decoder.norm(block.post_feedforward_layernorm, x)
        logits: Tensor = self.module.get_output_embeddings()(_norm(hidden, x, self.body.norm))
        return logits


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


def _attention(layer: Any, qkv: Tensor, at: Layout) -> Tensor:
    q, k, v = qkv.split([p.out_features for p in (layer.q_proj, layer.k_proj, layer.v_proj)], 1)
    q, k = decoder.norm_heads(layer, "q_norm", q), decoder.norm_heads(layer, "k_norm", k)
    v = v.unflatten(1, (-1, layer.head_dim))
    return attend(q, k, v, layer.layer_idx, layer.scaling, at).flatten(1)


def _gate(mlp: Any, gate_up: Tensor) -> Tensor:
    if mlp.config.hidden_act == "silu":
        return silu_gate(gate_up)
    gate, up = gate_up.chunk(2, 1)
    gated: Tensor = mlp.act_fn(gate) * up
    return gated


def _norm(hidden: Tensor, x: Tensor, norm: Any) -> Tensor:
    if hasattr(norm, "variance_epsilon"):
        return add_and_norm(hidden, x, norm.weight, norm.variance_epsilon, offset=0)
    return add_and_norm(hidden, x, norm.weight, norm.eps, offset=1)  # Gemma's
