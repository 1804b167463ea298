"""A lean forward pass through the modules of a Llama-like transformers model.

It sees all tokens as one row. Everything but attention acts on each token alone, so the layout
of prompts and responses matters only to the `Attend` that comes with the call.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import rms_norm
from transformers import PreTrainedConfig

from fgrpo.model.attention import Attend

# Tests hold each of these to its stock forward pass. Others may mix tokens outside attention,
# add terms to it, or rescale the logits.
SHARING_ARCHITECTURES = ("gemma", "llama", "mistral", "olmo2", "qwen2", "qwen3")

Rotation = tuple[Tensor, Tensor]
Wanted = slice | Tensor


def obstacle_to_sharing(config: PreTrainedConfig) -> str | None:
    if config.model_type not in SHARING_ARCHITECTURES:
        return f"prompt sharing does not cover the {config.model_type} architecture"
    if getattr(config, "sliding_window", None) is not None:
        return "this model uses sliding-window attention"
    if (getattr(config, "rope_parameters", None) or {}).get("rope_type") in ("dynamic", "longrope"):
        return "this model's position encoding depends on the batch's length"
    return None


def install(module: Any) -> None:
    """Each block keeps its place as a module, which is where FSDP and checkpointing act."""
    for block in module.base_model.layers:
        block.forward = partial(_block, block)


def hidden_states(
    body: Any, ids: Tensor, positions: Tensor, attend: Attend, wanted: Wanted | None
) -> Tensor:
    hidden = body.embed_tokens(ids)
    rotation = _rotation(body.rotary_emb, positions)
    *blocks, last = body.layers
    for block in blocks:
        hidden = block(hidden, rotation, attend, None)
    return _norm(body.norm, last(hidden, rotation, attend, wanted))


def _block(
    block: Any, hidden: Tensor, rotation: Rotation, attend: Attend, wanted: Wanted | None
) -> Tensor:
    """A token that is not wanted gives its key and value, and goes no further."""
    norm_first = "input_layernorm" in block._modules  # OLMo 2 normalises afterwards
    states = _norm(block.input_layernorm, hidden) if norm_first else hidden
    attended = _attention(block.self_attn, states, rotation, attend, wanted)
    hidden = hidden if wanted is None else hidden[wanted]
    result: Tensor
    if norm_first:
        hidden = hidden + attended
        result = hidden + block.mlp(_norm(block.post_attention_layernorm, hidden))
    else:
        hidden = hidden + _norm(block.post_attention_layernorm, attended)
        result = hidden + _norm(block.post_feedforward_layernorm, block.mlp(hidden))
    return result


def _attention(
    layer: Any, states: Tensor, rotation: Rotation, attend: Attend, wanted: Wanted | None
) -> Tensor:
    size, norms = layer.head_dim, layer._modules
    v = layer.v_proj(states).unflatten(1, (-1, size))
    k = _heads(layer.k_proj(states), size, norms.get("k_norm"), rotation)
    if wanted is not None:
        states, rotation = states[wanted], (rotation[0][wanted], rotation[1][wanted])
    q = _heads(layer.q_proj(states), size, norms.get("q_norm"), rotation)
    result: Tensor = layer.o_proj(attend(layer.layer_idx, q, k, v, layer.scaling).flatten(1))
    return result


def _heads(x: Tensor, size: int, norm: Any, rotation: Rotation) -> Tensor:
    """Queries or keys, as [tokens, heads, head size]. A norm spans one head, or all."""
    if norm is not None:
        x = _norm(norm, x.unflatten(1, (-1, len(norm.weight))))
    x, (cos, sin) = x.reshape(len(x), -1, size), rotation
    return torch.addcmul(x * cos, x.roll(size // 2, -1), sin).to(x.dtype)


def _rotation(rotary: Any, positions: Tensor) -> Rotation:
    """The sine carries the sign that the swapped halves of a head need."""
    angles = positions[:, None, None] * rotary.inv_freq.float()
    cos, sin = angles.cos(), angles.sin()
    if (scale := rotary.attention_scaling) != 1:
        cos, sin = scale * cos, scale * sin
    return torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)


def _norm(norm: Any, x: Tensor) -> Tensor:
    if (epsilon := norm.__dict__.get("variance_epsilon")) is None:  # Gemma's adds 1 to its weight
        stock: Tensor = norm(x)
        return stock
    return rms_norm(x, x.shape[-1:], norm.weight.to(x.dtype), epsilon)
