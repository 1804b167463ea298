"""Stop strings. A response ends with the token that completes one.

A table says which tokens could do that, so text is decoded only where one of those was drawn.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from fgrpo.model.codec import Codec
from fgrpo.model.sequences import Indices, Tokens

_PART_OF_A_CHARACTER = "\N{REPLACEMENT CHARACTER}"


class StopStrings:
    def __init__(self, codec: Codec, strings: Sequence[str]) -> None:
        self._codec, self.strings = codec, tuple(strings)
        endings = tuple({string[i:] for string in strings for i in range(len(string))})
        inside = [*strings, *([] if "".join(strings).isascii() else [_PART_OF_A_CHARACTER])]
        # The last entry stands for ids beyond the tokenizer, which have no text.
        self.may_complete = np.array(
            [p.startswith(endings) or any(s in p for s in inside) for p in (*codec.pieces, "")]
        )
        # A token has a byte or more. The first of them may lose a space, so one more is read.
        self._reach = max(len(string.encode()) for string in strings) + 1

    def completed(self, response: Tokens) -> bool:
        """Whether its last token completes a string, given that no earlier one did."""
        tail = response[response < len(self._codec.pieces)][-self._reach :]
        text = self._codec.spell([tail.tolist()])[0]
        if _PART_OF_A_CHARACTER in text:  # a cut in a run of byte tokens can spoil all of it
            text = self._codec.spell([response.tolist()])[0]
        return any(string in text for string in self.strings)

    def length(self, response: Tokens) -> int | None:
        """The tokens up to the one that completes a string, if any does."""
        ends = np.flatnonzero(self.may_complete.take(response, mode="clip")) + 1
        return next((end for end in ends.tolist() if self.completed(response[:end])), None)


class StopCheck:
    """For samples that are being drawn, each with the stop strings of its request."""

    def __init__(self, stops: Sequence[StopStrings | None], counts: Sequence[int]) -> None:
        self._stops, self._ends = stops, np.cumsum(counts)
        self._may_complete = np.any([stop.may_complete for stop in set(stops) if stop], axis=0)

    def completed(
        self, samples: Indices, tokens: Indices, response: Callable[[int], Tokens]
    ) -> NDArray[np.bool_]:
        """For each new token. `response` gives the present turn up to the token at a place."""
        found = np.zeros(len(tokens), dtype=np.bool_)
        places = np.flatnonzero(self._may_complete.take(tokens, mode="clip"))
        owners: Iterable[int] = self._ends.searchsorted(samples[places], side="right").tolist()
        for place, owner in zip(places.tolist(), owners, strict=True):
            if stop := self._stops[owner]:
                found[place] = stop.completed(response(place))
        return found
