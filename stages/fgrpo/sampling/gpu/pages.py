"""The cache's bookkeeping: which pages are free, and which hold whose tokens."""

from typing import Any

import numpy as np

from fgrpo.model.sequences import Indices, ranges

PAGE = 64
"""Tokens a page."""


def pages_for(tokens: Any) -> Any:
    return -(-tokens // PAGE)


class PagePool:
    def __init__(self, size: int) -> None:
        self.size = self.free = size
        self._stack = np.arange(size)

    def take(self, count: int) -> Indices:
        assert count <= self.free
        self.free -= count
        return self._stack[self.free : self.free + count]

    def give(self, pages: Indices) -> None:
        self._stack[self.free : self.free + len(pages)] = pages
        self.free += len(pages)


class PageTable:
    """The pages of each of some sequences, in order."""

    def __init__(self, pool: PagePool, sequences: int, most_tokens: int) -> None:
        self._pool = pool
        self.pages = np.zeros((sequences, max(1, pages_for(most_tokens))), dtype=np.int32)
        self.held = np.zeros(sequences, dtype=np.int64)

    def resize(self, sequences: Indices, counts: Indices | int) -> None:
        """Each of the distinct `sequences` keeps its first pages, and has `counts` afterwards."""
        held = self.held[sequences]
        fewer, more = np.maximum(held - counts, 0), np.maximum(counts - held, 0)
        self._pool.give(self.pages[sequences.repeat(fewer), ranges(held - fewer, fewer)])
        self.pages[sequences.repeat(more), ranges(held, more)] = self._pool.take(more.sum())
        self.held[sequences] = counts

    def slots(self, sequence: int, tokens: int) -> Indices:
        """Where the sequence's first tokens lie, with the slots of all pages counted in order."""
        page, slot = np.divmod(np.arange(tokens), PAGE)
        slots: Indices = self.pages[sequence, page].astype(np.int64) * PAGE + slot
        return slots

    def hand_over(self, givers: Indices, takers: Indices) -> None:
        """The takers hold no pages, and are not among the givers."""
        self.pages[takers], self.held[takers] = self.pages[givers], self.held[givers]
        self.held[givers] = 0
