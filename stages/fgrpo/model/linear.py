"""The quickest float32 matrix product for each linear layer on a CPU.

The choice goes by the processor and the sizes, never by timing, so that results repeat.
"""

import os
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

_LARGE_WEIGHT, _FEW_ROWS = 2**16, range(2, 129)
"""Smaller weights take little time in any way, and oneDNN compiles a kernel for each shape."""


def install(module: nn.Module) -> None:
    # torch's own product does not use AVX-512 on AMD processors, and oneDNN's is twice as fast.
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    forward = _through_onednn if wide and torch.backends.mkldnn.is_available() else _weight_first
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")  # half a megabyte each
    for layer in module.modules():
        if type(layer) is nn.Linear and layer.weight.numel() >= _LARGE_WEIGHT:
            layer.forward = partial(forward, layer)  # type: ignore[method-assign]


def _weight_first(layer: nn.Linear, x: Tensor) -> Tensor:
    """With few rows, as in decoding, this order spares the library a copy of the weight."""
    if x.numel() // x.shape[-1] not in _FEW_ROWS or torch.is_grad_enabled():
        return linear(x, layer.weight, layer.bias)
    out = (layer.weight @ x.reshape(-1, x.shape[-1]).T).T.contiguous().view(*x.shape[:-1], -1)
    return out if layer.bias is None else out.add_(layer.bias)


def _through_onednn(layer: nn.Linear, x: Tensor) -> Tensor:
    if x.numel() < 4 * x.shape[-1] or x.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return linear(x, layer.weight, layer.bias)
    rows, product = (
        x.reshape(-1, x.shape[-1]),
        _Linear.apply if torch.is_grad_enabled() else _product,
    )
    out: Tensor = product(rows, layer.weight, layer.bias)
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
