"""Attention for one new token a row, over the pages of its prompt and then its own.

The cache is [pages, layers, 2, kv heads, PAGE, head size], with keys before values. The kernel
reads its address from a tensor, so a captured graph outlives the cache that it was captured with.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from fgrpo.model.attention import Rule
from fgrpo.sampling.gpu.pages import PAGE

MOST_SPLITS = 16
_TILE_BYTES = 2**14
"""Of the keys that a program reads at once. More would overflow a T4's shared memory."""


class Rows(NamedTuple):
    """Where the rows stand. The first three have one entry a row."""

    samples: Tensor
    """Its row of `prompt_pages`; negative where the row is idle."""
    prompt_lengths: Tensor
    lengths: Tensor
    prompt_pages: Tensor
    row_pages: Tensor
    cache_address: Tensor
    layers: int
    splits: int
    """Programs that share a row's pages. With few rows, one each would leave the card idle."""


def warps_for(rows: int) -> int:
    return 4 if rows <= 256 else 2


def attend(
    at: Rows, layer: int, q: Tensor, k: Tensor, v: Tensor, rule: Rule, *rotation: Tensor
) -> Tensor:
    """Stores k and v, and attends, all as [rows, heads, head size].

    Given the rows' cosines and sines, it first rotates q and k.
    """
    (rows, heads, size), kv_heads = q.shape, k.shape[1]
    block = max(16, triton.next_power_of_2(size))
    out = q.new_empty(rows, heads, size)
    split = at.splits > 1
    parts = q.new_empty(rows, heads, at.splits, size, dtype=torch.float32) if split else out
    masses = q.new_empty(rows, heads, at.splits, dtype=torch.float32)
    _attend[(rows, kv_heads, at.splits)](
        *(q, k, v, parts, masses, at.samples, at.prompt_lengths, at.lengths, *(rotation or (q, q))),
        *(at.prompt_pages, at.row_pages, at.cache_address, layer),
        *(q.stride(0), k.stride(0), v.stride(0), at.row_pages.stride(0)),
        SCALE=rule.scale,
        WINDOW=rule.window or 0,
        SOFTCAP=rule.softcap or 0.0,
        ROTATE=bool(rotation),
        LAYERS=at.layers,
        KV_HEADS=kv_heads,
        COPIES=heads // kv_heads,
        SIZE=size,
        PAGE=PAGE,
        TILE=max(16, min(PAGE, _TILE_BYTES // (block * q.element_size()))),
        COPIES_BLOCK=max(16, triton.next_power_of_2(heads // kv_heads)),
        BLOCK=block,
        SPLIT=split,
        num_warps=warps_for(rows),
        num_stages=2,
    )
    if split:
        _merge[(rows * heads,)](parts, masses, out, at.splits, size, MOST_SPLITS, block)
    return out


@triton.jit(do_not_specialize=["layer"])
def _attend(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    out: tl.tensor,
    masses: tl.tensor,
    samples: tl.tensor,
    prompt_lengths: tl.tensor,
    lengths: tl.tensor,
    cosines: tl.tensor,
    sines: tl.tensor,
    prompt_pages: tl.tensor,
    row_pages: tl.tensor,
    cache_address: tl.tensor,
    layer: tl.tensor,
    Q_STRIDE: tl.constexpr,
    K_STRIDE: tl.constexpr,
    V_STRIDE: tl.constexpr,
    TABLE_STRIDE: tl.constexpr,
    SCALE: tl.constexpr,
    WINDOW: tl.constexpr,
    SOFTCAP: tl.constexpr,
    ROTATE: tl.constexpr,
    LAYERS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    COPIES: tl.constexpr,
    SIZE: tl.constexpr,
    PAGE: tl.constexpr,
    TILE: tl.constexpr,
    COPIES_BLOCK: tl.constexpr,
    BLOCK: tl.constexpr,
    SPLIT: tl.constexpr,
) -> None:
    """One program: a row, a kv head with the queries that share it, and a part of the pages."""
    row, head, split = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    dtype = values.dtype.element_ty
    sample = tl.load(samples + row).to(tl.int32)
    prompt_length = tl.load(prompt_lengths + row).to(tl.int32)
    length = tl.load(lengths + row).to(tl.int32)

    d, copy, slot = tl.arange(0, BLOCK), tl.arange(0, COPIES_BLOCK), tl.arange(0, TILE)
    real, swapped = d < SIZE, (d + SIZE // 2) % SIZE
    asked = (copy < COPIES)[:, None] & real[None, :]
    q_at = queries + row * Q_STRIDE + (head * COPIES + copy[:, None]) * SIZE
    k_at = keys + row * K_STRIDE + head * SIZE
    q, k = tl.load(q_at + d[None, :], asked, 0.0), tl.load(k_at + d, real, 0.0)
    if ROTATE:
        cos = tl.load(cosines + row * SIZE + d, real, 0.0)
        sin = tl.load(sines + row * SIZE + d, real, 0.0)
        q = (q * cos[None, :] + tl.load(q_at + swapped[None, :], asked, 0.0) * sin[None, :]).to(
            dtype
        )
        k = (k * cos + tl.load(k_at + swapped, real, 0.0) * sin).to(dtype)
    v = tl.load(values + row * V_STRIDE + head * SIZE + d, real, 0.0)

    TO_VALUES: tl.constexpr = KV_HEADS * PAGE * SIZE
    PAGE_STRIDE: tl.constexpr = 2 * LAYERS * TO_VALUES
    cache = tl.multiple_of(tl.load(cache_address).to(tl.pointer_type(dtype)), 16)
    cache += (2 * layer * KV_HEADS + head) * PAGE * SIZE
    own_pages = row_pages + row * TABLE_STRIDE
    if (sample >= 0) & (split == 0):
        last_page = tl.load(own_pages + length // PAGE).to(tl.int64)
        new = cache + last_page * PAGE_STRIDE + length % PAGE * SIZE + d
        tl.store(new, k, real)
        tl.store(new + TO_VALUES, v, real)

    # The softmax runs online, and the first split starts from the new token.
    own_score = _capped(tl.sum(q.to(tl.float32) * k.to(tl.float32)[None, :], 1) * SCALE, SOFTCAP)
    peak = tl.where(split == 0, own_score, -1e30)
    mass = tl.full([COPIES_BLOCK], 1.0, tl.float32)
    total = tl.zeros([COPIES_BLOCK, BLOCK], tl.float32) + v.to(tl.float32)[None, :]

    shared = (prompt_length + TILE - 1) // TILE
    oldest = tl.maximum(prompt_length + length + 1 - WINDOW, 0) if WINDOW else 0
    unread = tl.where(
        oldest < prompt_length, oldest // TILE, shared + (oldest - prompt_length) // TILE
    )
    tiles = tl.where(sample >= 0, shared + (length + TILE - 1) // TILE - unread, 0)
    splits = tl.num_programs(2)
    for i in range(unread + tiles * split // splits, unread + tiles * (split + 1) // splits):
        in_prompt = i < shared
        first = tl.where(in_prompt, i, i - shared) * TILE
        page = tl.load(prompt_pages + sample * TABLE_STRIDE + first // PAGE, in_prompt, 0)
        page += tl.load(own_pages + first // PAGE, i >= shared, 0)
        filled = first + slot < tl.where(in_prompt, prompt_length, length)
        if WINDOW:
            filled &= first + slot + tl.where(in_prompt, 0, prompt_length) >= oldest
        at = cache + page.to(tl.int64) * PAGE_STRIDE + first % PAGE * SIZE
        at += slot[:, None] * SIZE + d[None, :]
        old_keys = tl.load(at, filled[:, None] & real[None, :], 0.0)
        old_values = tl.load(at + TO_VALUES, filled[:, None] & real[None, :], 0.0)
        scores = _capped(tl.dot(q, tl.trans(old_keys), input_precision="ieee") * SCALE, SOFTCAP)
        scores = tl.where(filled[None, :], scores, -1e30)
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, kept = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        mass = mass * kept + tl.sum(weights, 1)
        total = tl.dot(weights.to(dtype), old_values, total * kept[:, None], input_precision="ieee")
        peak = higher

    place = ((row * KV_HEADS + head) * COPIES + copy) * splits + split
    tl.store(out + place[:, None] * SIZE + d[None, :], total / mass[:, None], asked)
    if SPLIT:
        tl.store(masses + place, peak + tl.log(mass), copy < COPIES)


@triton.jit
def _capped(scores: tl.tensor, SOFTCAP: tl.constexpr) -> tl.tensor:
    if SOFTCAP > 0:
        scores = SOFTCAP - 2 * SOFTCAP / (tl.exp(2 * scores / SOFTCAP) + 1)  # its multiple of tanh
    return scores


@triton.jit(do_not_specialize=["splits"])
def _merge(
    parts: tl.tensor,
    masses: tl.tensor,
    out: tl.tensor,
    splits: tl.tensor,
    SIZE: tl.constexpr,
    SPLITS_BLOCK: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The mean of one head's parts, each weighted by the softmax mass that it holds."""
    head, split, d = tl.program_id(0), tl.arange(0, SPLITS_BLOCK), tl.arange(0, BLOCK)
    place, real = head * splits + split, split < splits
    log_mass = tl.load(masses + place, real, -1e30)
    weights = tl.exp(log_mass - tl.max(log_mass))
    inside = real[:, None] & (d < SIZE)[None, :]
    part = tl.load(parts + place[:, None] * SIZE + d[None, :], inside, 0.0)
    tl.store(out + head * SIZE + d, tl.sum(part * weights[:, None], 0) / tl.sum(weights), d < SIZE)
