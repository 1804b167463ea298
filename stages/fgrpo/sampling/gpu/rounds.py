"""What the scheduler and the device tell each other.

A round is a few decoding steps that need no host. Its samples are numbered from 0: first those
that start in a row, then a queue, from which the device refills a row whose sample has ended.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fgrpo.model.sequences import Indices, Tokens

STEPS = 8
"""Of a round. No more than a page, so that a refilled row has room in its predecessor's pages."""
IDLE = -1

Table = NDArray[np.int32]


class Prefill(NamedTuple):
    """Tokens to run through the model, after those of their sequence that the cache holds."""

    tokens: Tokens
    slots: Indices
    """The cache's slot for each token of the sequence, with these new ones last."""

    @property
    def first(self) -> int:
        """The position of the first new token."""
        return len(self.slots) - len(self.tokens)


class Round(NamedTuple):
    prefills: list[Prefill]
    rows: int
    seeds: Indices
    """This and the next four have one entry a sample. These are its 64 bits, as signed."""
    tokens: Tokens
    """The one that goes in next. At first it is the prompt's last, so a refill needs no prefill."""
    prompt_lengths: Indices
    """Without that last token."""
    lengths: Indices
    """Of the response so far."""
    prompt_pages: Table
    row_pages: Table
    """One entry a row, with room for the whole round."""


class Drawn(NamedTuple):
    """Each is [steps, rows]."""

    samples: Indices
    """Or `IDLE`."""
    positions: Indices
    tokens: Indices
    logprobs: NDArray[np.float64]
    entropies: NDArray[np.float64]
