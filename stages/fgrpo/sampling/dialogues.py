"""Many turns on an engine that is sent each turn's whole context, and has a cache of prefixes."""

from collections.abc import Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, NamedTuple

import numpy as np

from fgrpo.config.rollout import Sampling
from fgrpo.sampling.sampler import Finished, Reply, SampleRequest, Samples, split
from fgrpo.sampling.streams import Streams
from fgrpo.seeds import sample_seeds


class Turn(NamedTuple):
    row: int
    request: SampleRequest
    """For one sample, whose prompt is the whole context."""
    sampling: Sampling
    """With the room that is left."""


class Dialogues:
    """Keeps up to `rows` samples under way. The engine asks for turns, and adds what it draws."""

    def __init__(
        self, requests: Sequence[SampleRequest], sampling: Sampling, reply: Reply, rows: int
    ) -> None:
        self._requests, self._sampling = split(requests, 1), sampling
        self._started = min(rows, len(self._requests))
        self._streams = Streams(self._started, sampling.max_new_tokens, reply)
        self._ready = list(range(self._started))
        self._finished: list[Finished] = []
        self.left = len(self._requests)
        """The samples that have not ended."""

    def turns(self) -> list[Turn]:
        """The turns that can start now, each given once."""
        for row in [row for row, reply in self._streams.replies.items() if reply.done()]:
            if self._streams.hear(row):
                self._ready.append(row)
            else:
                self._end(row)
        ready, self._ready = self._ready, []
        return [self._turn(row) for row in ready]

    def add(self, row: int, turn: Samples) -> None:
        streams = self._streams
        span = slice(streams.lengths[row], streams.lengths[row] + len(turn.token_ids))
        streams.tokens[row, span], streams.logprobs[row, span] = turn.token_ids, turn.token_logprobs
        streams.lengths[row], streams.stopped[row] = span.stop, turn.stopped[0]
        streams.entropy[row] += turn.entropy[0]
        if turn.stopped[0]:
            streams.ask(np.array([row]))
        else:
            self._end(row)

    def wait(self, drawing: Collection[Future[Any]] = ()) -> None:
        """Returns once a turn can start, a reply has come, or one of `drawing` is done."""
        if not self._ready:
            wait([*drawing, *self._streams.replies.values()], return_when=FIRST_COMPLETED)

    def finished(self) -> list[Finished]:
        """The samples that have ended since the last call, as one part or none."""
        parts, self._finished = self._finished, []
        return [Finished.in_order(parts)] if parts else []

    def _turn(self, row: int) -> Turn:
        streams, length = self._streams, int(self._streams.lengths[row])
        prompt, seeds, stop = self._requests[streams.numbers[row]]
        if length:  # an engine starts its random numbers afresh with each request
            seeds = sample_seeds(range(length, length + 1), int(seeds[0]))
        request = SampleRequest(np.r_[prompt, streams.tokens[row, :length]], seeds, stop)
        room = {"max_new_tokens": streams.limit - length}
        return Turn(row, request, self._sampling.model_copy(update=room))

    def _end(self, row: int) -> None:
        rows, self.left = np.array([row]), self.left - 1
        self._finished.append(Finished(self._streams.numbers[rows], self._streams.take(rows)))
        if self._started < len(self._requests):
            self._streams.numbers[row], self._started = self._started, self._started + 1
            self._ready.append(row)
