"""Low-rank adapters on every linear layer but the head, and on the experts that peft adapts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from fgrpo.errors import import_extra
from fgrpo.model.sharding import whole
from fgrpo.seeds import derive_seed

_NAME = "default"
_MAMBAS = {"falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h"}
"""peft refuses to adapt their `out_proj`, whose weight a fused kernel may read directly."""


class Adapters:
    def __init__(self, module: Any, rank: int, alpha: float, seed: int) -> None:
        """Changes `module` in place, and freezes its own weights."""
        peft = import_extra("peft", "lora")
        torch.manual_seed(seed)
        self._module = module
        self._config = peft.LoraConfig(
            r=rank, lora_alpha=alpha, target_modules="all-linear", task_type="CAUSAL_LM"
        )
        if module.config.model_type in _MAMBAS:
            self._config.exclude_modules = ["out_proj"]
        peft.get_peft_model(module, self._config)
        kind = peft.tuners.lora.LoraLayer
        self._layers = {name: m for name, m in module.named_modules() if isinstance(m, kind)}
        # peft would widen every layer's input to float32, and keep that copy for the gradient.
        for layer in self._layers.values():
            layer.cast_input_dtype_enabled = False
            for side in (layer.lora_A[_NAME], layer.lora_B[_NAME]):
                side.forward = partial(_linear_in_dtype_of_input, side)

    @contextmanager
    def off(self) -> Iterator[None]:
        """The start model. By scale, since peft's own switch changes what FSDP takes as frozen."""
        for layer in self._layers.values():
            layer.set_scale(_NAME, 0.0)
        try:
            yield
        finally:
            for layer in self._layers.values():
                layer.set_scale(_NAME, 1.0)

    def merged(self, dtype: torch.dtype, frozen: bool = True) -> Iterator[tuple[str, Tensor]]:
        """The `state_dict` of the plain model that computes the same, or its adapted part."""
        adapted = {
            f"{_plain(path)}.{getattr(layer, 'parameter_name', 'weight')}": layer
            for path, layer in self._layers.items()
        }
        for name, value in self._module.state_dict().items():
            if layer := adapted.get(_plain(name)):
                weight = whole(value) + _change(layer)
                weight = _rounded_at_random(weight, name) if dtype == torch.bfloat16 else weight
                yield _plain(name), weight.to(dtype)
            elif frozen and ".lora_" not in name:
                yield _plain(name), whole(value)

    def alone(self, full_name: Callable[[str], str]) -> dict[str, Tensor]:
        """The adapters, named as peft stores them. `full_name` is that in the start model."""
        return {
            f"base_model.model.{full_name(name).replace(f'.{_NAME}.', '.')}": whole(value).cpu()
            for name, value in self._module.state_dict().items()
            if ".lora_" in name
        }

    def save_config(self, folder: Path, full_name: Callable[[str], str]) -> None:
        config = copy(self._config)
        paths = [path for path, m in self._layers.items() if not hasattr(m, "parameter_name")]
        if (full := list(map(full_name, paths))) != paths:  # short names would match a tower's
            config.target_modules = full
        # A set would be written in an order that changes from one process to the next.
        config.target_modules = sorted(config.target_modules)
        config.target_parameters = sorted(config.target_parameters or ()) or None
        config.base_model_name_or_path = None
        config.save_pretrained(folder)


def adapter_of(layer: Any) -> tuple[Tensor, Tensor, float] | None:
    """The A, B and scale with which a layer adds `scale * B @ A` to its weight, if it does."""
    if not hasattr(layer, "lora_A"):
        return None
    return layer.lora_A[_NAME].weight, layer.lora_B[_NAME].weight, layer.scaling[_NAME]


def _plain(name: str) -> str:
    return name.replace(".base_layer", "")


def _change(layer: Any) -> Tensor:
    """peft knows how each kind of layer lays out its factors, but cannot multiply sharded ones."""
    gathered = copy(layer)
    for side in ("lora_A", "lora_B"):
        weight = whole(getattr(layer, side)[_NAME].weight.detach())
        vars(gathered)[side] = {_NAME: SimpleNamespace(weight=weight)}
    change: Tensor = gathered.get_delta_weight(_NAME)
    return change.float()


def _linear_in_dtype_of_input(layer: Any, x: Tensor) -> Tensor:
    return linear(x, layer.weight.to(x.dtype))


def _rounded_at_random(weight: Tensor, name: str) -> Tensor:
    """To bfloat16, right on average. Rounding to the nearest would undo every small change."""
    generator = torch.Generator(weight.device).manual_seed(derive_seed("rounding", name))
    bits = torch.empty_like(weight, dtype=torch.int32).random_(2**16, generator=generator)
    return bits.add_(weight.view(torch.int32)).bitwise_and_(-(2**16)).view(torch.float32)
