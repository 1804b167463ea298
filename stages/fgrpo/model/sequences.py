"""Token sequences, and their division into micro-batches."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.int32]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

PASS_TOKENS = 2048
"""Of a micro-batch, unless the settings or a GPU's free memory say otherwise."""


class Episode(NamedTuple):
    """A prompt and all that follows it. Neighbours with the same prompt share its computation."""

    prompt: Tokens
    response: Tokens
    """The model's turns, with the observations between them."""
    sampled_logp: NDArray[np.float32] | None = None
    """The log-probability that the sampler gave each of `targets`."""
    drawn: Mask | None = None
    """Which tokens of the response are the model's own. None stands for all."""

    @property
    def targets(self) -> Tokens:
        """The model's own tokens, which alone are scored."""
        return self.response if self.drawn is None else self.response[self.drawn]


def drawn_mask(episodes: Sequence[Episode]) -> Mask:
    """Which tokens are the model's own, with the responses end to end."""
    return np.concatenate(
        [np.ones(len(e.response), np.bool_) if e.drawn is None else e.drawn for e in episodes]
    )


def ranges(starts: Indices, lengths: Indices) -> Indices:
    """So many numbers from each start, end to end."""
    shifts: Indices = np.repeat(starts - (lengths.cumsum() - lengths), lengths)
    return np.arange(len(shifts)) + shifts


def by_prompt(episodes: Sequence[Episode]) -> list[list[Episode]]:
    return [list(group) for _, group in groupby(episodes, lambda e: e.prompt.tobytes())]


def runs_within(budget: int, costs: Sequence[int]) -> Iterator[slice]:
    """Consecutive runs that cost at most `budget`. An item that costs more goes alone."""
    start = used = 0
    for place, cost in enumerate(costs):
        if used and used + cost > budget:
            yield slice(start, place)
            start, used = place, 0
        used += cost
    if costs:
        yield slice(start, len(costs))


def micro_batches(episodes: Sequence[Episode], budget: int, shared: bool) -> list[slice]:
    """Runs of at most `budget` tokens. A group is cut only where it alone is over the budget."""
    if not shared:
        return list(_padded_batches(episodes, budget))
    costs, counts = [], []
    for group in by_prompt(episodes):
        prompt, responses = len(group[0].prompt), [len(e.response) for e in group]
        for part in runs_within(budget - prompt, responses):
            costs.append(prompt + sum(responses[part]))
            counts.append(part.stop - part.start)
    starts = [0, *accumulate(counts)]
    return [slice(starts[run.start], starts[run.stop]) for run in runs_within(budget, costs)]


def _padded_batches(episodes: Sequence[Episode], budget: int) -> Iterator[slice]:
    """Without sharing, every row costs as much as the longest."""
    start = longest = 0
    for place, episode in enumerate(episodes):
        length = len(episode.prompt) + len(episode.response)
        if place > start and max(longest, length) * (place - start + 1) > budget:
            yield slice(start, place)
            start, longest = place, 0
        longest = max(longest, length)
    if episodes:
        yield slice(start, len(episodes))
