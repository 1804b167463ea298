"""Which samples decode in the next round, and what came of the last. It needs no device.

Samples start in order. One that is under way has a record, which holds its tokens. When pages run
out, the latest samples give theirs up and wait. They keep their tokens and are prefilled again:
drawing them anew would favour short responses wherever rounding changed a token.

A sample that waits for a reply leaves its row to another and keeps its pages, so its next turn
prefills only the observation.
"""

from collections.abc import Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, wait

import numpy as np

from fgrpo.model.sequences import Indices
from fgrpo.sampling.gpu.pages import PagePool, PageTable, pages_for
from fgrpo.sampling.gpu.rounds import IDLE, STEPS, Drawn, Prefill, Round
from fgrpo.sampling.sampler import Finished, Reply, SampleRequest, stop_check
from fgrpo.sampling.streams import Streams

RESERVE = 0.2
"""The share of pages that no new sample takes, so that running ones can grow."""
_FREE, _WAITING, _RUNNING, _ASKING = range(4)


class Scheduler:
    def __init__(
        self,
        requests: Sequence[SampleRequest],
        limit: int,
        stop_ids: Collection[int],
        rows: int,
        pages: int,
        reply: Reply | None = None,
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
        self._streams = streams = Streams(records, limit, reply)
        self._numbers, self._lengths, self._tokens = (
            streams.numbers,
            streams.lengths,
            streams.tokens,
        )
        self._cached = np.zeros(records, dtype=np.int64)
        """Between turns, the tokens in a record's pages, unless it has given those up."""
        self._round = np.arange(0)
        self.use_empty_cache(rows, pages)

    def use_empty_cache(self, rows: int, pages: int) -> None:
        """Goes on with a new cache, and no more rows than before. No sample loses a token."""
        self._status[self._status == _RUNNING] = _WAITING
        self._rows, self.pool = rows, PagePool(pages)
        self._prompt_table = PageTable(self.pool, len(self._prompts), self._prompt_lengths.max())
        self._table = PageTable(self.pool, len(self._status), self._limit)

    @property
    def done(self) -> bool:
        return not self._unfinished.any()

    def plan(self) -> Round | None:
        """None where every sample has ended, or must wait for a reply."""
        self._open_records()
        running = self._make_room(self._oldest_first(_RUNNING))
        joining, queue = self._admit(running)
        if not len(rows := np.r_[running, joining]):
            return None
        self._status[joining] = _RUNNING
        self._cached[joining[self._table.held[joining] == 0]] = 0
        self._table.resize(rows, self._pages_needed(rows))
        self._round = records = np.r_[rows, queue]
        owners, lengths = self._owner(records), self._lengths[records]
        return Round(
            self._store_prompts(np.unique(owners)) + self._catch_up(joining),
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
        live, streams = drawn.samples != IDLE, self._streams
        records, positions = self._round[drawn.samples[live]], drawn.positions[live]
        self._tokens[records, positions] = tokens = drawn.tokens[live]
        streams.logprobs[records, positions] = drawn.logprobs[live]
        stopped, entropies = np.isin(tokens, self._stop_ids), drawn.entropies[live]
        if self._strings:
            # The device knows no strings, so it went on to the round's end. That part is dropped.
            stopped |= self._strings.completed(
                self._numbers[records],
                tokens,
                lambda i: streams.turn(records[i], positions[i] + 1),
            )
            last = np.full(len(self._status), self._limit)
            np.minimum.at(last, records[stopped], positions[stopped])
            kept = positions <= last[records]
            records, positions = records[kept], positions[kept]
            stopped, entropies = stopped[kept], entropies[kept]
        streams.entropy += np.bincount(records, entropies, len(self._status))
        self._lengths += np.bincount(records, minlength=len(self._status))

        refilled = np.flatnonzero(successors >= len(successors))
        self._table.hand_over(self._round[refilled], self._round[successors[refilled]])
        self._status[self._round[successors[refilled]]] = _RUNNING
        streams.stopped[records[stopped]] = True
        ended = stopped | (positions + 1 == self._limit)
        if streams.many_turns:
            asking, ended = records[stopped], ended & ~stopped
            self._status[asking], self._cached[asking] = _ASKING, self._lengths[asking]
            streams.ask(asking)
        return self._close(records[ended])

    def take_replies(self, idle: bool) -> Finished | None:
        """Takes the replies that have come. Where the device is `idle`, it waits for one."""
        replies = self._streams.replies
        if idle:
            wait(replies.values(), return_when=FIRST_COMPLETED)
        records = np.array([record for record in replies if replies[record].done()], np.int64)
        going = np.array([self._streams.hear(record) for record in records.tolist()], np.bool_)
        self._status[records[going]] = _WAITING
        return self._close(records[~going])

    def _open_records(self) -> None:
        records = np.flatnonzero(self._status == _FREE)[: len(self._seeds) - self._started]
        self._numbers[records] = self._started + np.arange(len(records))
        self._status[records] = _WAITING
        self._started += len(records)

    def _make_room(self, running: Indices) -> Indices:
        """The samples that can go on. All that none of them reads gives way first."""
        while (self._pages_needed(running) - self._table.held[running]).sum() > self.pool.free:
            if not self._give_way(keep=running):
                running, last = running[:-1], running[-1:]
                self._table.resize(last, 0)
                self._status[last] = _WAITING
        self._table.resize(running, self._pages_needed(running))
        return running

    def _admit(self, running: Indices) -> tuple[Indices, Indices]:
        """Those that get a row now, and those that queue for one. Who holds pages goes first."""
        vacant, waiting = self._rows - len(running), self._oldest_first(_WAITING)
        waiting = waiting[np.argsort(self._table.held[waiting] == 0, kind="stable")]
        # The device refills a row in its predecessor's pages, which a later turn would need.
        waiting = waiting[: vacant + (0 if self._streams.many_turns else self._rows)]
        first, holds = waiting[:1], bool(self._table.held[waiting].any())
        # With no sample running, the first must start, unless replies may yet free some pages.
        forced = not len(running) and len(first) > 0 and (holds or not self._streams.replies)
        while forced and self._costs(first, 1)[0] > self.pool.free and self._give_way(keep=first):
            pass
        room = self.pool.free - RESERVE * self.pool.size * (self._table.held[waiting] == 0)
        admitted = waiting[: max((self._costs(waiting, vacant).cumsum() <= room).sum(), forced)]
        queue = admitted[vacant:]
        # A sample that has tokens needs a prefill, so it waits for a row, and none passes it.
        return admitted[:vacant], queue[np.cumsum(self._lengths[queue]) == 0]

    def _costs(self, waiting: Indices, vacant: int) -> Indices:
        """In pages. A prompt that is not stored yet counts with its first sample."""
        more = np.maximum(self._pages_needed(waiting) - self._table.held[waiting], 0)
        costs: Indices = np.where(np.arange(len(waiting)) < vacant, more, 0)
        owners, firsts = np.unique(self._owner(waiting), return_index=True)
        costs[firsts] += pages_for(self._prompt_lengths[owners]) - self._prompt_table.held[owners]
        return costs

    def _store_prompts(self, owners: Indices) -> list[Prefill]:
        table, needed = self._prompt_table, pages_for(self._prompt_lengths[owners])
        absent = owners[table.held[owners] < needed]
        table.resize(owners, needed)
        return [Prefill(self._prompts[i][:-1], self._prompt_slots(i)) for i in absent.tolist()]

    def _prompt_slots(self, owner: int) -> Indices:
        return self._prompt_table.slots(owner, self._prompt_lengths[owner])

    def _give_way(self, keep: Indices) -> bool:
        """Frees the prompts that `keep` do not read, or else the latest other sample's pages."""
        unread = np.setdiff1d(np.flatnonzero(self._prompt_table.held), self._owner(keep))
        self._prompt_table.resize(unread, 0)
        if len(unread):
            return True
        others = np.setdiff1d(np.flatnonzero(self._table.held), keep)
        self._table.resize(others[self._numbers[others].argsort()[-1:]], 0)
        return len(others) > 0

    def _catch_up(self, joining: Indices) -> list[Prefill]:
        """What their pages lack: an observation, or all tokens where the pages were given up."""
        prefills = []
        for record in joining[self._lengths[joining] > self._cached[joining]]:
            owner, length = self._owners[self._numbers[record]], self._lengths[record]
            tokens = np.r_[self._first_tokens[owner], self._tokens[record, : length - 1]]
            slots = np.r_[self._prompt_slots(owner), self._table.slots(record, length)]
            prefills.append(Prefill(tokens[self._cached[record] :], slots))
        return prefills

    def _close(self, records: Indices) -> Finished | None:
        if not len(records):
            return None
        self._table.resize(records, 0)
        self._status[records] = _FREE
        owners, counts = np.unique(self._owner(records), return_counts=True)
        self._unfinished[owners] -= counts
        self._prompt_table.resize(owners[self._unfinished[owners] == 0], 0)
        return Finished(self._numbers[records], self._streams.take(records))

    def _oldest_first(self, status: int) -> Indices:
        records = np.flatnonzero(self._status == status)
        return records[self._numbers[records].argsort()]

    def _owner(self, records: Indices) -> Indices:
        return self._owners[self._numbers[records]]

    def _pages_needed(self, records: Indices) -> Indices:
        needed: Indices = pages_for(np.minimum(self._lengths[records] + STEPS, self._limit))
        return needed
