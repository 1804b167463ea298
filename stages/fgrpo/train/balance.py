"""Dividing an update into passes that keep all ranks equally busy.

Under FSDP the ranks run their passes in lockstep, so each round of passes takes as long as its
costliest. The passes are therefore made alike in cost, and equally many for each rank.
"""

import heapq
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from fgrpo.model.sequences import Episode, by_prompt, micro_batches, runs_within
from fgrpo.model.shape import Shape

_PIECES_A_PASS = (1, 2, 4, 8)
"""Each is tried. Smaller pieces even the passes out, but run their prompts more often."""
_Pass = tuple[float, int, list[int]]
"""Its cost, tokens and rows."""


class _Piece(NamedTuple):
    """Some responses to one prompt."""

    cost: float
    tokens: int
    rows: range


def balanced_passes(
    episodes: Sequence[Episode], budget: int, shared: bool, shape: Shape, ranks: int
) -> list[list[int]]:
    """The rows of each pass of at most `budget` tokens. Rank r takes every `ranks`-th from r on.

    A response that is over the budget has a pass to itself. Some passes may be empty.
    """
    if ranks == 1 or not episodes:
        return [[*range(p.start, p.stop)] for p in micro_batches(episodes, budget, shared)]
    if not shared:
        return _padded_passes(episodes, budget, ranks)
    tokens = sum(len(episode.response) for episode in episodes)
    full = min(budget, tokens // ranks)
    plans = (
        _in_rounds(_pieces(episodes, full // parts, budget, shape), budget, ranks)
        for parts in _PIECES_A_PASS
    )
    quickest = min(plans, key=lambda passes: sum(cost for cost, _, _ in passes[::ranks]))
    return [sorted(rows) for _, _, rows in quickest]


def _pieces(episodes: Sequence[Episode], size: int, budget: int, shape: Shape) -> list[_Piece]:
    """Cuts each group into pieces of about `size` response tokens, or of its prompt's length."""
    pieces, first = [], 0
    for group in by_prompt(episodes):
        prompt, lengths = len(group[0].prompt), [len(e.response) for e in group]
        for part in runs_within(min(max(size, prompt), budget - prompt), lengths):
            tokens = prompt + sum(lengths[part])
            read = prompt**2 / 2 + sum(n * (prompt + n / 2) for n in lengths[part])
            rows = range(first + part.start, first + part.stop)
            pieces.append(_Piece(tokens + read / shape.attention_tokens, tokens, rows))
        first += len(group)
    return pieces


def _in_rounds(pieces: list[_Piece], budget: int, ranks: int) -> list[_Pass]:
    """The fewest rounds of passes that hold the pieces, the costliest pass first."""
    rounds = -(-sum(min(budget, piece.tokens) for piece in pieces) // (budget * ranks))
    while not (passes := _spread(pieces, rounds * ranks, budget)):
        rounds += 1 + rounds // 16
    return sorted(passes, reverse=True)


def _spread(pieces: list[_Piece], passes: int, budget: int) -> list[_Pass] | None:
    """Puts each piece, the costliest first, in the cheapest pass. None if one overflows."""
    heap: list[_Pass] = [(0.0, 0, []) for _ in range(passes)]
    for piece in sorted(pieces, key=lambda piece: -piece.cost):
        cost, tokens, rows = heap[0]
        if rows and tokens + piece.tokens > budget:
            return None
        heapq.heapreplace(heap, (cost + piece.cost, tokens + piece.tokens, [*rows, *piece.rows]))
    return heap


def _padded_passes(episodes: Sequence[Episode], budget: int, ranks: int) -> list[list[int]]:
    """Rows of like length go together, in the smallest passes that need no further round."""
    order = sorted(range(len(episodes)), key=lambda i: -sum(map(len, episodes[i][:2])))
    rows = [episodes[i] for i in order]
    passes = -(-len(micro_batches(rows, budget, False)) // ranks) * ranks
    least = bisect_left(
        range(budget), True, key=lambda n: len(micro_batches(rows, n, False)) <= passes
    )
    parts = [order[part] for part in micro_batches(rows, least, False)]
    return parts + [[] for _ in range(passes - len(parts))]
