"""The layers of a hybrid model that carry a state along the tokens, in place of attention.

Gated DeltaNet, Mamba and short convolutions would run across the sequences of a row. So the layout
hands them each prompt apart, and then each response with a copy of its prompt's state.
"""

from collections.abc import Sequence
from copy import copy
from inspect import signature
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from fgrpo.model.attention import LAYOUT, Ragged

_CACHE_ARGUMENTS = {"cache", "cache_params", "past_key_values"}
LEAST_WIDTH = 2
"""Given one token a row, a mixer takes its decoding step, which has no gradient."""


class Mixer:
    """Takes the place of one such layer's `forward`."""

    def __init__(self, module: Any, config: Any) -> None:
        self.layer, self._forward, self._config = module.layer_idx, module.forward, config
        (self._cache_argument,) = _CACHE_ARGUMENTS & set(signature(module.forward).parameters)

    def __call__(self, hidden_states: Tensor, *args: Any, **options: Any) -> Any:
        if (layout := LAYOUT.get()) and layout.mix:
            return layout.mix(self, hidden_states[0])[None]
        return self._forward(hidden_states, *args, **options)

    def start(self, x: Tensor, prompts: Ragged) -> tuple[Tensor, Any]:
        """The output for prompts that lie end to end in x, and the state after each."""
        state = DynamicCache(config=self._config)
        padded = prompts.pad(x) * prompts.real[..., None]
        out = self._forward(padded, attention_mask=prompts.real, **{self._cache_argument: state})
        return prompts.unpad(out), state

    def go_on(self, x: Tensor, state: Any) -> Tensor:
        """Runs each row of x, [rows, tokens, width], from its row of `state`, and advances that."""
        out: Tensor = self._forward(x, **{self._cache_argument: state})
        return out

    def fork(self, state: Any, rows: Tensor, once: bool = False) -> Any:
        """A copy of these rows. One for use `once` is not overwritten: the gradient needs it."""
        state, own = self._copy(state)
        own.reorder_cache(rows)
        if once:
            own.update_recurrent_state = lambda new, *_, **__: new
        return state

    def join(self, states: Sequence[Any]) -> Any:
        """One state with the rows of all these."""
        state, own = self._copy(states[0])
        for name in ("conv_states", "recurrent_states"):
            parts, joined = (
                [getattr(s.layers[self.layer], name) for s in states],
                getattr(own, name),
            )
            joined |= {i: torch.cat([p[i] for p in parts]) for i in joined if joined[i] is not None}
        return state

    def _copy(self, state: Any) -> tuple[Any, Any]:
        """A copy that shares only tensors with `state`, and this layer's part of it."""
        state, own = copy(state), copy(state.layers[self.layer])
        vars(own).update({name: copy(v) for name, v in vars(own).items() if isinstance(v, dict)})
        state.layers = [*state.layers[: self.layer], own]
        return state, own


def install(module: Any) -> bool:
    """Whether the model has mixers: innermost modules that keep a state, and have no keys."""
    states = DynamicCache(config=module.config).layers
    stateful = {place for place, state in enumerate(states) if hasattr(state, "conv_states")}
    for part in module.modules():
        if getattr(part, "layer_idx", None) in stateful and _is_mixer(part):
            part.forward = Mixer(part, module.config)
    return any(isinstance(part.forward, Mixer) for part in module.modules())


def _is_mixer(part: Any) -> bool:
    takers = [m for m in part.modules() if _CACHE_ARGUMENTS & set(signature(m.forward).parameters)]
    return takers == [part] and not hasattr(part, "is_causal")
