"""The model's two forward passes: a prefill into pages, and one new token for each row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from fgrpo.model import decoder
from fgrpo.model.devices import upload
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
                _fuse(b.self_attn.q_proj, b.self_attn.k_proj, b.self_attn.v_proj),
                _fuse(b.mlp.gate_proj, b.mlp.up_proj),
            )
            for b in self.body.layers
        ]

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
        for block, (qkv, gate_up) in zip(self.body.layers, self._fused, strict=True):
            if decoder.norms_first(block):
                x = _attention(block.self_attn, qkv, _norm(hidden, x, block.input_layernorm), at)
                x = _mlp(block.mlp, gate_up, _norm(hidden, x, block.post_attention_layernorm))
            else:
                x = _attention(block.self_attn, qkv, hidden.add_(x).to(x.dtype), at)
                x = decoder.norm(block.post_attention_layernorm, x)
                x = _mlp(block.mlp, gate_up, hidden.add_(x).to(x.dtype))
                x = decoder.norm(block.post_feedforward_layernorm, x)
        logits: Tensor = self.module.get_output_embeddings()(_norm(hidden, x, self.body.norm))
        return logits


Fused = tuple[Tensor, Tensor | None]


def _fuse(*layers: Any) -> Fused:
    """One weight and bias for layers with the same input. Their own become parts of these."""

    def join(parts: list[Tensor]) -> Tensor:
        whole = torch.cat([part.data for part in parts])
        for part, view in zip(parts, whole.split([len(part) for part in parts]), strict=True):
            part.data = view
        return whole

    biases = [layer.bias for layer in layers if layer.bias is not None]
    return join([layer.weight for layer in layers]), join(biases) if biases else None


def _attention(layer: Any, qkv: Fused, x: Tensor, at: Layout) -> Tensor:
    widths = [part.out_features for part in (layer.q_proj, layer.k_proj, layer.v_proj)]
    q, k, v = linear(x, *qkv).split(widths, 1)
    q, k = decoder.norm_heads(layer, "q_norm", q), decoder.norm_heads(layer, "k_norm", k)
    attended = attend(
        q, k, v.unflatten(1, (-1, layer.head_dim)), layer.layer_idx, layer.scaling, at
    )
    out: Tensor = layer.o_proj(attended.flatten(1))
    return out


def _mlp(mlp: Any, gate_up: Fused, x: Tensor) -> Tensor:
    x = linear(x, *gate_up)
    gate, up = x.chunk(2, 1)
    is_silu = mlp.config.hidden_act == "silu"
    out: Tensor = mlp.down_proj(silu_gate(x) if is_silu else mlp.act_fn(gate) * up)
    return out


def _norm(hidden: Tensor, x: Tensor, norm: Any) -> Tensor:
    if hasattr(norm, "variance_epsilon"):
        return add_and_norm(hidden, x, norm.weight, norm.variance_epsilon, offset=0)
    return add_and_norm(hidden, x, norm.weight, norm.eps, offset=1)  # Gemma's
