"""What a block does between its matrix products."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_GATE_BLOCK = 1024


def add_and_norm(hidden: Tensor, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    """Adds x to the float32 `hidden`, and gives its RMS norm times `weight`."""
    out, width = torch.empty_like(x), x.shape[1]
    block = triton.next_power_of_2(width)
    _add_and_norm[(len(x),)](hidden, x, weight, out, epsilon, width, block)
    return out


def silu_gate(x: Tensor) -> Tensor:
    """silu(a) * b, for the halves a and b of each row."""
    width = x.shape[1] // 2
    out = x.new_empty(len(x), width)
    _silu_gate[(len(x), triton.cdiv(width, _GATE_BLOCK))](x, out, width, _GATE_BLOCK)
    return out


@triton.jit
def _add_and_norm(
    hidden: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    EPSILON: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    i = tl.arange(0, BLOCK)
    real, at = i < WIDTH, tl.program_id(0) * WIDTH + i
    h = tl.load(hidden + at, real, 0.0) + tl.load(x + at, real, 0.0).to(tl.float32)
    tl.store(hidden + at, h, real)
    w = tl.load(weight + i, real, 0.0).to(tl.float32)
    tl.store(out + at, h * tl.rsqrt(tl.sum(h * h) / WIDTH + EPSILON) * w, real)


@triton.jit
def _silu_gate(x: tl.tensor, out: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64)
    i = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    real = i < WIDTH
    a = tl.load(x + 2 * row * WIDTH + i, real, 0.0).to(tl.float32)
    b = tl.load(x + (2 * row + 1) * WIDTH + i, real, 0.0).to(tl.float32)
    tl.store(out + row * WIDTH + i, a / (1 + tl.exp(-a)) * b, real)
