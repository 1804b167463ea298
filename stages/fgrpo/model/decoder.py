"""A lean forward pass through the modules of a Llama-like transformers model.

It sees all tokens as one row. Everything but attention acts on each token alone, so the layout
of prompts and responses matters only to the `Attend` that comes with the call.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import rms_norm
from transformers import PreTrainedConfig

from fgrpo.model.attention import Attend
from fgrpo.model.compiling import compiled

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
        block.forward = partial(run_block, block)


@contextmanager
def stock_blocks(module: Any) -> Iterator[None]:
    """Within this, the model runs transformers' own forward pass again."""
    replaced = {b: vars(b).pop("forward") for b in module.base_model.layers if "forward" in vars(b)}
    try:
        yield
    finally:
        for block, forward in replaced.items():
            block.forward = forward


def run_block(
    block: Any,
    hidden: Tensor,
    turn: Rotation,
    attend: Attend,
    wanted: Wanted | None = None,
    compile_it: bool = False,
) -> Tensor:
    """A token that is not wanted gives its key and value, and goes no further."""
    before = compiled(_before_attention) if compile_it else _before_attention
    after = compiled(_after_attention) if compile_it else _after_attention
    q, k, v = before(block, hidden, *turn, wanted)
    attended = attend(block.self_attn.layer_idx, q, k, v, block.self_attn.scaling)
    return after(block, hidden if wanted is None else hidden[wanted], attended)


def norms_first(block: Any) -> bool:
    """OLMo 2 normalises what each half of a block gives, and the others what it takes."""
    return "input_layernorm" in block._modules


def _before_attention(
    block: Any, hidden: Tensor, cos: Tensor, sin: Tensor, wanted: Wanted | None
) -> tuple[Tensor, Tensor, Tensor]:
    layer, size = block.self_attn, block.self_attn.head_dim
    states = norm(block.input_layernorm, hidden) if norms_first(block) else hidden
    v = layer.v_proj(states).unflatten(1, (-1, size))
    k = _rotate(norm_heads(layer, "k_norm", layer.k_proj(states)), cos, sin)
    if wanted is not None:
        states, cos, sin = states[wanted], cos[wanted], sin[wanted]
    return _rotate(norm_heads(layer, "q_norm", layer.q_proj(states)), cos, sin), k, v


def _after_attention(block: Any, hidden: Tensor, attended: Tensor) -> Tensor:
    attended = block.self_attn.o_proj(attended.flatten(1))
    result: Tensor
    if norms_first(block):
        hidden = hidden + attended
        result = hidden + block.mlp(norm(block.post_attention_layernorm, hidden))
    else:
        hidden = hidden + norm(block.post_attention_layernorm, attended)
        result = hidden + norm(block.post_feedforward_layernorm, block.mlp(hidden))
    return result


def norm_heads(layer: Any, name: str, x: Tensor) -> Tensor:
    """Queries or keys, as [tokens, heads, head size]. A norm spans one head, or all."""
    if (own := layer._modules.get(name)) is not None:
        x = norm(own, x.unflatten(1, (-1, own.weight.shape[0]))).flatten(1)
    return torch.unflatten(x, 1, (-1, layer.head_dim))


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, -1), sin).to(x.dtype)


def rotation(rotary: Any, positions: Tensor) -> Rotation:
    """The sine carries the sign that the swapped halves of a head need."""
    angles = positions[:, None, None] * rotary.inv_freq.float()
    cos, sin = angles.cos(), angles.sin()
    if (scale := rotary.attention_scaling) != 1:
        cos, sin = scale * cos, scale * sin
    return torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)


def norm(module: Any, x: Tensor) -> Tensor:
    """In the dtype of x. CUDA's autocast would give float32."""
    if not hasattr(module, "variance_epsilon"):  # Gemma's adds 1 to its weight
        stock: Tensor = module(x)
        return stock
    weight = module.weight.to(x.dtype)
    return rms_norm(x, x.shape[-1:], weight, module.variance_epsilon).to(x.dtype)
