"""Samples in the making. Each is one stream of tokens: a turn, an observation, and so on."""

from concurrent.futures import Future

import numpy as np

from fgrpo.model.sequences import Indices, Tokens, ranges
from fgrpo.sampling.sampler import Reply, Samples


class Streams:
    """One sample a row. A sampler writes the tokens that it draws straight into the arrays."""

    def __init__(self, rows: int, limit: int, reply: Reply | None = None) -> None:
        """Without `reply`, a sample has one turn."""
        self.limit, self._reply = limit, reply
        self.tokens = np.zeros((rows, limit), dtype=np.int32)
        self.logprobs = np.zeros((rows, limit), dtype=np.float32)
        self._observed = np.zeros((rows, limit if reply else 0), dtype=np.bool_)
        self.numbers = np.arange(rows)
        """Each sample's place among all those that were asked for."""
        self.lengths, self._turn_starts = np.zeros((2, rows), dtype=np.int64)
        self.entropy, self.stopped = np.zeros(rows), np.zeros(rows, dtype=np.bool_)
        self.replies: dict[int, Future[Tokens | None]] = {}
        """The replies that rows wait for."""

    @property
    def many_turns(self) -> bool:
        return self._reply is not None

    def turn(self, row: int, end: int) -> Tokens:
        """The row's present turn, up to `end`."""
        return self.tokens[row, self._turn_starts[row] : end]

    def ask(self, rows: Indices) -> None:
        """Asks for the replies to the turns that these rows have just ended."""
        if self._reply:
            for row in rows.tolist():
                turn = self.turn(row, self.lengths[row]).copy()
                self.replies[row] = self._reply(int(self.numbers[row]), turn)

    def hear(self, row: int) -> bool:
        """Waits for the row's reply, and appends it. Says whether the sample has another turn."""
        if (observation := self.replies.pop(row).result()) is None:
            return False
        self.stopped[row], start = False, self.lengths[row]
        if (end := start + len(observation)) >= self.limit:
            return False
        self.tokens[row, start:end], self.logprobs[row, start:end] = observation, 0
        self._observed[row, start:end] = True
        self.lengths[row] = self._turn_starts[row] = end
        return True

    def take(self, rows: Indices) -> Samples:
        """Gives these rows' samples, and empties the rows."""
        lengths = self.lengths[rows]
        places, drawn = (rows.repeat(lengths), ranges(np.zeros_like(lengths), lengths)), None
        if self._reply:
            drawn, self._observed[places] = ~self._observed[places], False
        each = (lengths, self.stopped[rows], self.entropy[rows])
        self.lengths[rows] = self._turn_starts[rows] = self.entropy[rows] = self.stopped[rows] = 0
        return Samples(self.tokens[places], self.logprobs[places], *each, drawn=drawn)
