"""Drawing a token from each row of logits, as the torch sampler does.

The inverse CDF has two levels, so the logits are read once: one kernel sums each block of them, and
another picks a block and then a token in it.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fgrpo import seeds

_BLOCK, _BLOCKS_A_PROGRAM = 128, 32
_GOLDEN, _FIRST, _SECOND = map(tl.constexpr, (seeds.GOLDEN, *seeds.MULTIPLIERS))


def draw(logits: Tensor, row_seeds: Tensor, positions: Tensor, temperature: float) -> Tensor:
    """[3, rows] in float64: the token, its log-probability, and the distribution's entropy."""
    rows, vocabulary = logits.shape
    blocks = triton.cdiv(vocabulary, _BLOCK)
    all_blocks = triton.next_power_of_2(blocks)
    each = min(_BLOCKS_A_PROGRAM, all_blocks)
    sums = logits.new_empty(rows, 3, blocks, dtype=torch.float32)
    out = logits.new_empty(rows, 3, dtype=torch.float64)
    sizes = (vocabulary, blocks, _BLOCK)
    _sum_blocks[(rows, triton.cdiv(blocks, each))](logits, sums, temperature, *sizes, each)
    _pick[(rows,)](logits, sums, row_seeds, positions, out, temperature, *sizes, all_blocks)
    return out.T


@triton.jit
def _sum_blocks(
    logits: tl.tensor,
    sums: tl.tensor,
    temperature: tl.tensor,
    VOCABULARY: tl.constexpr,
    BLOCKS: tl.constexpr,
    BLOCK: tl.constexpr,
    EACH: tl.constexpr,
) -> None:
    """A block's peak m, and its sums of exp(x - m) and of (x - m) exp(x - m)."""
    row, block = tl.program_id(0).to(tl.int64), tl.program_id(1) * EACH + tl.arange(0, EACH)
    token = block[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
    x = tl.load(logits + row * VOCABULARY + token, token < VOCABULARY, -float("inf"))
    x = x.to(tl.float32) / temperature
    peak = tl.maximum(tl.max(x, 1), -1e30)
    below = x - peak[:, None]
    weights = tl.exp(below)
    at, real = sums + row * 3 * BLOCKS + block, block < BLOCKS
    tl.store(at, peak, real)
    tl.store(at + BLOCKS, tl.sum(weights, 1), real)
    tl.store(at + 2 * BLOCKS, tl.sum(weights * tl.where(weights > 0, below, 0.0), 1), real)


@triton.jit
def _pick(
    logits: tl.tensor,
    sums: tl.tensor,
    row_seeds: tl.tensor,
    positions: tl.tensor,
    out: tl.tensor,
    temperature: tl.tensor,
    VOCABULARY: tl.constexpr,
    BLOCKS: tl.constexpr,
    BLOCK: tl.constexpr,
    ALL_BLOCKS: tl.constexpr,
) -> None:
    row, blocks = tl.program_id(0).to(tl.int64), tl.arange(0, ALL_BLOCKS)
    at, real = sums + row * 3 * BLOCKS + blocks, blocks < BLOCKS
    peaks, weights = tl.load(at, real, -1e30), tl.load(at + BLOCKS, real, 0.0)
    peak = tl.max(peaks)
    scales = tl.exp(peaks - peak)
    masses = (weights * scales).to(tl.float64)  # so that the rarest tokens keep their share
    total = tl.sum(masses)
    mean = tl.sum(scales * (tl.load(at + 2 * BLOCKS, real, 0.0) + weights * (peaks - peak))) / total

    u = _uniform(tl.load(row_seeds + row), tl.load(positions + row))
    block, rest = _search(masses, blocks, u * total)
    places = tl.arange(0, BLOCK)
    tokens = block * BLOCK + places
    x = tl.load(logits + row * VOCABULARY + tokens, tokens < VOCABULARY, -float("inf"))
    x = x.to(tl.float32) / temperature - peak
    place, _ = _search(tl.exp(x).to(tl.float64), places, rest)
    tl.store(out + 3 * row, (block * BLOCK + place).to(tl.float64))
    tl.store(out + 3 * row + 1, tl.sum(tl.where(places == place, x, 0.0)) - tl.log(total))
    tl.store(out + 3 * row + 2, tl.log(total) - mean)


@triton.jit
def _search(masses: tl.tensor, places: tl.tensor, target: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The last place with mass that starts at or before the target, and how far before."""
    starts = tl.cumsum(masses, 0) - masses
    first = tl.min(tl.where(masses > 0, places, 2**30)) % 2**30  # 0 if no logit is finite
    place = tl.max(tl.where((masses > 0) & (starts <= target), places, first))
    return place, target - tl.sum(tl.where(places == place, starts, 0.0))


@triton.jit
def _uniform(seed: tl.tensor, position: tl.tensor) -> tl.tensor:
    """`seeds.uniforms`, bit for bit."""
    x = seed.to(tl.uint64, bitcast=True) + (position + 1).to(tl.uint64, bitcast=True) * _GOLDEN
    x = (x ^ (x >> 30)) * _FIRST
    x = (x ^ (x >> 27)) * _SECOND
    return ((x ^ (x >> 31)) >> 11).to(tl.float64) / 2.0**53
