"""Low-rank adapters on every linear layer but the head, through peft."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from fgrpo.errors import import_extra
from fgrpo.model.sharding import whole
from fgrpo.seeds import derive_seed

_NAME = "default"


class Adapters:
    def __init__(self, module: Any, rank: int, alpha: float, seed: int) -> None:
        """Changes `module` in place, and freezes its own weights."""
        peft = import_extra("peft", "lora")
        torch.manual_seed(seed)
        self._module = module
        self._config = peft.LoraConfig(
            r=rank, lora_alpha=alpha, target_modules="all-linear", task_type="CAUSAL_LM"
        )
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

    def merged(self, dtype: torch.dtype) -> Iterator[tuple[str, Tensor]]:
        """The `state_dict` of the plain model that computes the same."""
        for name, value in self._module.state_dict().items():
            if ".lora_" in name:
                continue
            weight = whole(value)
            if layer := self._layers.get(name.removesuffix(".base_layer.weight")):
                a, b = (whole(side[_NAME].weight.detach()) for side in (layer.lora_A, layer.lora_B))
                change = layer.scaling[_NAME] * b @ a
                weight = weight + (change.T if layer.fan_in_fan_out else change)
                weight = _rounded_at_random(weight, name) if dtype == torch.bfloat16 else weight
            yield name.replace(".base_layer.", "."), weight.to(dtype)

    def alone(self) -> dict[str, Tensor]:
        """The adapters, named as peft stores them."""
        return {
            f"base_model.model.{name.replace(f'.{_NAME}.', '.')}": whole(value).cpu().contiguous()
            for name, value in self._module.state_dict().items()
            if ".lora_" in name
        }

    def save_config(self, folder: Path) -> None:
        # A set would be written in an order that changes from one process to the next.
        self._config.target_modules = sorted(self._config.target_modules)
        self._config.base_model_name_or_path = None
        self._config.save_pretrained(folder)


def adapter_of(layer: Any) -> tuple[Tensor, Tensor, float] | None:
    """The A, B and scale with which a layer adds `scale * B @ A` to its weight, if it does."""
    if not hasattr(layer, "lora_A"):
        return None
    return layer.lora_A[_NAME].weight, layer.lora_B[_NAME].weight, layer.scaling[_NAME]


def _linear_in_dtype_of_input(layer: Any, x: Tensor) -> Tensor:
    return linear(x, layer.weight.to(x.dtype))


def _rounded_at_random(weight: Tensor, name: str) -> Tensor:
    """To bfloat16, right on average. Rounding to the nearest would undo every small change."""
    generator = torch.Generator(weight.device).manual_seed(derive_seed("rounding", name))
    bits = torch.empty_like(weight, dtype=torch.int32).random_(2**16, generator=generator)
    return bits.add_(weight.view(torch.int32)).bitwise_and_(-(2**16)).view(torch.float32)
