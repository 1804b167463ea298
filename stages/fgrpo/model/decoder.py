"""The Llama block, written out. It is an optimisation that a few model classes get.

Unlike the model's own block, it can stop at the keys of tokens whose states nobody wants, and
its two halves compile once for all layers.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import rms_norm

from fgrpo.model.attention import Attend, Rule
from fgrpo.model.compiling import compiled

_SAME_CODE = {
    f"transformers.models.{n}.modeling_{n}" for n in ("llama", "mistral", "qwen2", "qwen3")
}

Wanted = slice | Tensor


class _Call(NamedTuple):
    cos: Tensor
    sin: Tensor
    attend: Attend
    wanted: Wanted | None
    compile_it: bool


def suits(module: Any) -> bool:
    """Whether this is the model's very computation. A subclass may have changed anything."""
    config, body = module.config, module.base_model
    parts = (module, body, *getattr(body, "layers", ()))
    return (
        all(type(part).__module__ in _SAME_CODE for part in parts)
        and not getattr(config, "sliding_window", None)
        and config.hidden_act == "silu"
    )


def install(module: Any) -> None:
    """Each block keeps its place as a module, which is where FSDP and recomputation act."""
    for block in module.base_model.layers:
        if not hasattr(block, "takes_row"):  # a trainer and its sampler may share the model
            block.forward, block.takes_row = partial(_run_block, block, block.forward), True


def hidden_states(
    body: Any,
    ids: Tensor,
    positions: Tensor,
    attend: Attend,
    wanted: Wanted | None,
    compile_it: bool,
) -> Tensor:
    hidden = body.embed_tokens(ids)
    call = _Call(*rotation(body.rotary_emb, positions), attend, None, compile_it)
    *blocks, last = body.layers
    for block in blocks:
        hidden = block(hidden, call)
    # The last block is never compiled: it has other shapes, and would be compiled again.
    return _norm(body.norm, last(hidden, call._replace(wanted=wanted, compile_it=False)))


def _run_block(block: Any, stock: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """A token that is not wanted gives its key and value, and goes no further."""
    if not (args and isinstance(call := args[-1], _Call)):
        return stock(*args, **options)
    hidden, layer, wanted = args[0], block.self_attn, call.wanted
    before = compiled(_before_attention) if call.compile_it else _before_attention
    after = compiled(_after_attention) if call.compile_it else _after_attention
    q, k, v = before(block, hidden, call.cos, call.sin, wanted)
    attended = call.attend(layer.layer_idx, q, k, v, Rule(layer.scaling))
    return after(block, hidden if wanted is None else hidden[wanted], attended)


def _before_attention(
    block: Any, hidden: Tensor, cos: Tensor, sin: Tensor, wanted: Wanted | None
) -> tuple[Tensor, Tensor, Tensor]:
    layer, states = block.self_attn, _norm(block.input_layernorm, hidden)
    v = layer.v_proj(states).unflatten(1, (-1, layer.head_dim))
    k = _rotate(norm_heads(layer, "k_norm", layer.k_proj(states)), cos, sin)
    if wanted is not None:
        states, cos, sin = states[wanted], cos[wanted], sin[wanted]
    return _rotate(norm_heads(layer, "q_norm", layer.q_proj(states)), cos, sin), k, v


def _after_attention(block: Any, hidden: Tensor, attended: Tensor) -> Tensor:
    hidden = hidden + block.self_attn.o_proj(attended.flatten(1))
    result: Tensor = hidden + block.mlp(_norm(block.post_attention_layernorm, hidden))
    return result


def norm_heads(layer: Any, name: str, x: Tensor) -> Tensor:
    """Queries or keys as [tokens, heads, head size], through their norm if the layer has one."""
    x = torch.unflatten(x, 1, (-1, layer.head_dim))
    return _norm(own, x) if (own := layer._modules.get(name)) is not None else x


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, -1), sin).to(x.dtype)


def rotation(rotary: Any, positions: Tensor) -> tuple[Tensor, Tensor]:
    """The cosines and sines. The sine carries the sign that the swapped halves of a head need."""
    angles = positions[:, None, None] * rotary.inv_freq.float()
    cos, sin = angles.cos(), angles.sin()
    if (scale := rotary.attention_scaling) != 1:
        cos, sin = scale * cos, scale * sin
    return torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)


def _norm(module: Any, x: Tensor) -> Tensor:
    """An RMS norm in the dtype of x. CUDA's autocast would give float32."""
    return rms_norm(x, x.shape[-1:], module.weight.to(x.dtype), module.variance_epsilon).to(x.dtype)
