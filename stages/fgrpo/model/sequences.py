"""Token sequences, and their division into micro-batches."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.int32]
Indices = NDArray[np.int64]

PASS_TOKENS = 4096
"""Of a micro-batch, unless the settings or a GPU's free memory say otherwise."""


class Episode(NamedTuple):
    """Neighbours in a list that have the same prompt share its computation."""

    prompt: Tokens
    response: Tokens
    sampled_logp: NDArray[np.float32] | None = None
    """Of each response token, as the sampler gave it."""


def ranges(starts: Indices, lengths: Indices) -> Indices:
    """So many numbers from each start, end to end."""
    shifts: Indices = np.repeat(starts - (lengths.cumsum() - lengths), lengths)
    return np.arange(len(shifts)) + shifts


def by_prompt(episodes: Sequence[Episode]) -> list[list[Episode]]:
    return [list(group) for _, group in groupby(episodes, lambda e: e.prompt.tobytes())]


def micro_batches(episodes: Sequence[Episode], budget: int, shared: bool) -> Iterator[slice]:
    """Consecutive runs of at most `budget` tokens. A longer episode goes alone."""
    start = stop = used = 0
    for cost, count in _shared_units(episodes, budget) if shared else _padded(episodes, budget):
        if used and used + cost > budget:
            yield slice(start, stop)
            start, used = stop, 0
        stop, used = stop + count, used + cost
    if used:
        yield slice(start, stop)


def _shared_units(episodes: Sequence[Episode], budget: int) -> Iterator[tuple[int, int]]:
    """(tokens, episodes) of whole groups, cut only where one alone is over the budget."""
    for group in by_prompt(episodes):
        prompt = len(group[0].prompt)
        cost, count = prompt, 0
        for episode in group:
            if count and cost + len(episode.response) > budget:
                yield cost, count
                cost, count = prompt, 0
            cost, count = cost + len(episode.response), count + 1
        yield cost, count


def _padded(episodes: Sequence[Episode], budget: int) -> Iterator[tuple[int, int]]:
    """Without sharing, every row costs as much as the longest; each unit fills a batch."""
    longest = count = 0
    for episode in episodes:
        length = len(episode.prompt) + len(episode.response)
        if count and max(longest, length) * (count + 1) > budget:
            yield budget, count
            longest = count = 0
        longest, count = max(longest, length), count + 1
    if count:
        yield budget, count
