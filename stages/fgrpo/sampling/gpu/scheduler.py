"""Which samples decode in the next round, and what came of the last. It needs no device.

Samples start in order. One that is under way has a record, which holds its tokens. When pages run
out, the latest samples give theirs up and wait. They keep their tokens and are prefilled again:
drawing them anew would favour short responses wherever rounding changed a token.
"""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from fgrpo.model.sequences import Indices, ranges
from fgrpo.sampling.gpu.pages import PagePool, PageTable, pages_for
from fgrpo.sampling.gpu.rounds import IDLE, STEPS, Drawn, Prefill, Round
from fgrpo.sampling.sampler import Finished, SampleRequest, Samples, stop_check

RESERVE = 0.2
"""The share of pages that no new sample takes, so that running ones can grow."""
_FREE, _WAITING, _RUNNING = range(3)


class Scheduler:
    def __init__(
        self,
        requests: Sequence[SampleRequest],
        limit: int,
        stop_ids: Collection[int],
        rows: int,
        pages: int,
    ) -> None:
        """`pages` must hold the longest prompt with one response of `limit` tokens."""
        self._limit, self._stop_ids = limit, np.array([*stop_ids])
        self._prompts = [request.prompt for request in requests]
        self._prompt_lengths = np.array([len(prompt) - 1 for prompt in self._prompts])
        self._first_tokens = np.array([prompt[-1] for prompt in self._prompts], dtype=np.int32)
        self._seeds = np.concatenate([request.seeds for request in requests]).view(np.int64)
        self._owners = np.repeat(np.arange(len(requests)), [len(r.seeds) for r in requests])
        self._unfinished = np.bincount(self._owners, minlength=len(requests))
        self._started, self._strings = 0, stop_check(requests)

        records = min(2 * rows, len(self._seeds))
        self._status = np.full(records, _FREE)
        self._numbers, self._lengths = np.zeros((2, records), dtype=np.int64)
        self._tokens = np.zeros((records, limit), dtype=np.int32)
        self._logprobs = np.zeros((records, limit), dtype=np.float32)
        self._entropies = np.zeros(records)
        self._round = np.arange(0)
        self.use_empty_cache(rows, pages)

    def use_empty_cache(self, rows: int, pages: int) -> None:
        """Goes on with a new cache, and no more rows than before. No sample loses a token."""
        self._status[self._status == _RUNNING] = _WAITING
        self._rows, self.pool = rows, PagePool(pages)
        self._prompt_table = PageTable(self.pool, len(self._prompts), self._prompt_lengths.max())
        self._table = PageTable(self.pool, len(self._status), self._limit)

    def plan(self) -> Round | None:
        """None once every sample has ended."""
        self._open_records()
        running = self._make_room(self._oldest_first(_RUNNING))
        joining, queue = self._admit(running, self._oldest_first(_WAITING))
        if not len(rows := np.r_[running, joining]):
            return None
        self._status[joining] = _RUNNING
        self._table.resize(rows, self._pages_needed(rows))
        self._round = records = np.r_[rows, queue]
        owners, lengths = self._owner(records), self._lengths[records]
        return Round(
            self._store_prompts(np.unique(owners)) + self._recompute(joining),
            len(rows),
            self._seeds[self._numbers[records]],
            np.where(lengths > 0, self._tokens[records, lengths - 1], self._first_tokens[owners]),
            self._prompt_lengths[owners],
            lengths,
            self._prompt_table.pages[owners],
            self._table.pages[rows],
        )

    def absorb(self, drawn: Drawn, successors: Indices) -> Finished | None:
        """`successors` has the sample that each row holds after the round."""
        live = drawn.samples != IDLE
        records, positions = self._round[drawn.samples[live]], drawn.positions[live]
        self._tokens[records, positions] = tokens = drawn.tokens[live]
        self._logprobs[records, positions] = drawn.logprobs[live]
        stopped, entropies = np.isin(tokens, self._stop_ids), drawn.entropies[live]
        if self._strings:
            # The device knows no strings, so it went on to the round's end. That part is dropped.
            stopped |= self._strings.completed(
                self._numbers[records],
                tokens,
                lambda i: self._tokens[records[i], : positions[i] + 1],
            )
            last = np.full(len(self._status), self._limit)
            np.minimum.at(last, records[stopped], positions[stopped])
            kept = positions <= last[records]
            records, positions = records[kept], positions[kept]
            stopped, entropies = stopped[kept], entropies[kept]
        self._entropies += np.bincount(records, entropies, len(self._status))
        self._lengths += np.bincount(records, minlength=len(self._status))

        refilled = np.flatnonzero(successors >= len(successors))
        self._table.hand_over(self._round[refilled], self._round[successors[refilled]])
        self._status[self._round[successors[refilled]]] = _RUNNING
        ended = stopped | (positions + 1 == self._limit)
        return self._close(records[ended], stopped[ended]) if ended.any() else None

    def _open_records(self) -> None:
        records = np.flatnonzero(self._status == _FREE)[: len(self._seeds) - self._started]
        self._numbers[records] = self._started + np.arange(len(records))
        self._status[records], self._lengths[records], self._entropies[records] = _WAITING, 0, 0
        self._started += len(records)

    def _make_room(self, running: Indices) -> Indices:
        """The samples that can go on. Prompts that none of them reads give way first."""
        while (self._pages_needed(running) - self._table.held[running]).sum() > self.pool.free:
            if not self._drop_prompts(keep=self._owner(running)):
                running, last = running[:-1], running[-1:]
                self._table.resize(last, 0)
                self._status[last] = _WAITING
        self._table.resize(running, self._pages_needed(running))
        return running

    def _admit(self, running: Indices, waiting: Indices) -> tuple[Indices, Indices]:
        """Those that get a row now, and those that queue for one."""
        vacant = self._rows - len(running)
        if not len(running) and len(waiting) and self._costs(waiting[:1], 1)[0] > self.pool.free:
            self._drop_prompts(keep=self._owner(waiting[:1]))
        waiting = waiting[: vacant + self._rows]
        fits = self._costs(waiting, vacant).cumsum() <= self.pool.free - RESERVE * self.pool.size
        admitted = waiting[: max(fits.sum(), not len(running))]
        queue = admitted[vacant:]
        # A sample that has tokens needs a prefill, so it waits for a row, and none passes it.
        return admitted[:vacant], queue[np.cumsum(self._lengths[queue]) == 0]

    def _costs(self, waiting: Indices, vacant: int) -> Indices:
        """In pages. A prompt that is not stored yet counts with its first sample."""
        costs: Indices = np.where(np.arange(len(waiting)) < vacant, self._pages_needed(waiting), 0)
        owners, firsts = np.unique(self._owner(waiting), return_index=True)
        costs[firsts] += pages_for(self._prompt_lengths[owners]) - self._prompt_table.held[owners]
        return costs

    def _store_prompts(self, owners: Indices) -> list[Prefill]:
        table, needed = self._prompt_table, pages_for(self._prompt_lengths[owners])
        absent = owners[table.held[owners] < needed]
        table.resize(owners, needed)
        return [Prefill(self._prompts[i][:-1], 0, table.pages[i]) for i in absent.tolist()]

    def _drop_prompts(self, keep: Indices) -> bool:
        unread = np.setdiff1d(np.flatnonzero(self._prompt_table.held), keep)
        self._prompt_table.resize(unread, 0)
        return len(unread) > 0

    def _recompute(self, joining: Indices) -> list[Prefill]:
        prefills = []
        for record in joining[self._lengths[joining] > 0]:
            prompt = self._prompts[self._owners[self._numbers[record]]]
            tokens = np.r_[prompt, self._tokens[record, : self._lengths[record] - 1]]
            prefills.append(Prefill(tokens, len(prompt) - 1, self._table.pages[record]))
        return prefills

    def _close(self, records: Indices, stopped: NDArray[np.bool_]) -> Finished:
        self._table.resize(records, 0)
        self._status[records] = _FREE
        owners, counts = np.unique(self._owner(records), return_counts=True)
        self._unfinished[owners] -= counts
        self._prompt_table.resize(owners[self._unfinished[owners] == 0], 0)
        lengths = self._lengths[records]
        places = (records.repeat(lengths), ranges(np.zeros_like(lengths), lengths))
        own = (self._tokens[places], self._logprobs[places], lengths)
        samples = Samples(*own, stopped, self._entropies[records])
        return Finished(self._numbers[records], samples)

    def _oldest_first(self, status: int) -> Indices:
        records = np.flatnonzero(self._status == status)
        return records[self._numbers[records].argsort()]

    def _owner(self, records: Indices) -> Indices:
        return self._owners[self._numbers[records]]

    def _pages_needed(self, records: Indices) -> Indices:
        needed: Indices = pages_for(np.minimum(self._lengths[records] + STEPS, self._limit))
        return needed
