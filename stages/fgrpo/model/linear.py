"""Linear layers through oneDNN, which on AMD processors is twice as fast as torch's default."""

import os
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

# oneDNN compiles a kernel for each shape, which pays only for large weights.
FROM_WEIGHTS, FROM_ROWS = 2**16, 4


def install(module: nn.Module) -> None:
    if not torch.backends.mkldnn.is_available() or not hasattr(
        torch.ops.mkldnn, "_linear_pointwise"
    ):
        return
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")  # half a megabyte each
    for layer in module.modules():
        if type(layer) is nn.Linear and layer.weight.numel() >= FROM_WEIGHTS:
            layer.forward = partial(_forward, layer)  # type: ignore[method-assign]


def _forward(layer: nn.Linear, x: Tensor) -> Tensor:
    weight, bias = layer.weight, layer.bias
    suits = x.is_cpu and x.dtype == weight.dtype == torch.float32
    if not suits or torch.is_autocast_enabled("cpu") or x.numel() < FROM_ROWS * x.shape[-1]:
        return linear(x, weight, bias)
    rows = x.reshape(-1, x.shape[-1])
    out: Tensor = (_Linear.apply if torch.is_grad_enabled() else _product)(rows, weight, bias)
    return out if x.dim() == 2 else out.view(*x.shape[:-1], -1)


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    out: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return out


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x if weight.requires_grad else None, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), needed = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _product(grad, weight.T) if needed[0] else None,
            _product(grad.T, x.contiguous().T) if needed[1] else None,
            grad.sum(0) if needed[2] else None,
        )
