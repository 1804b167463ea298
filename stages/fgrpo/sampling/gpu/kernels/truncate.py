"""Top-k and top-p without a sort: the lowest logit that stays is found one bit at a time."""

import triton
import triton.language as tl
from torch import Tensor

from fgrpo.config.rollout import Sampling

_BLOCK = 4096


def truncate(logits: Tensor, sampling: Sampling) -> None:
    """Sets what is cut to -inf, in place. Logits that tie with the lowest one kept all stay."""
    rows, vocabulary = logits.shape
    block = min(_BLOCK, triton.next_power_of_2(vocabulary))
    fixed = (sampling.temperature, vocabulary, 8 * logits.itemsize, block)
    if sampling.top_k is not None and sampling.top_k < vocabulary:
        _truncate[(rows,)](logits, float(sampling.top_k), *fixed, BY_MASS=False, num_warps=8)
    if sampling.top_p < 1:
        _truncate[(rows,)](logits, sampling.top_p, *fixed, BY_MASS=True, num_warps=8)


@triton.jit
def _truncate(
    logits: tl.tensor,
    goal: tl.tensor,
    temperature: tl.tensor,
    VOCABULARY: tl.constexpr,
    BITS: tl.constexpr,
    BLOCK: tl.constexpr,
    BY_MASS: tl.constexpr,
) -> None:
    """Finds the highest floor with `goal` at or above it: so many tokens, or that share of mass."""
    row, i = logits + tl.program_id(0).to(tl.int64) * VOCABULARY, tl.arange(0, BLOCK)
    peak, needed = -1e30, goal
    if BY_MASS:
        total = 0.0
        for start in range(0, VOCABULARY, BLOCK):
            x = tl.load(row + start + i, start + i < VOCABULARY, -float("inf")).to(tl.float32)
            higher = tl.maximum(peak, tl.max(x))
            total *= tl.exp((peak - higher) / temperature)
            total += tl.sum(tl.exp((x - higher) / temperature))
            peak = higher
        needed = goal * total

    floor = tl.full([], -(2**31), tl.int64)
    step = tl.full([], 2**31, tl.int64)
    for _ in range(BITS):  # bfloat16 is the upper half of a float32
        found = tl.zeros([BLOCK], tl.float32)
        for start in range(0, VOCABULARY, BLOCK):
            x = tl.load(row + start + i, start + i < VOCABULARY, -float("inf")).to(tl.float32)
            weights = tl.exp((x - peak) / temperature) if BY_MASS else 1.0
            found += tl.where(_rank(x) >= (floor + step).to(tl.int32), weights, 0.0)
        floor += tl.where(tl.sum(found) >= needed, step, 0)
        step //= 2

    for start in range(0, VOCABULARY, BLOCK):
        real = start + i < VOCABULARY
        x = tl.load(row + start + i, real, 0.0).to(tl.float32)
        tl.store(row + start + i, tl.where(_rank(x) < floor.to(tl.int32), -float("inf"), x), real)


@triton.jit
def _rank(x: tl.tensor) -> tl.tensor:
    """An int32 that orders as the float does."""
    bits = x.to(tl.int32, bitcast=True)
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)
