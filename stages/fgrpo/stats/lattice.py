"""Distributions over whole numbers, and their sums."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fgrpo.stats.result import Floats

_NEGLIGIBLE = 1e-22
_FFT_FROM = 2**20


class Lattice(NamedTuple):
    first: int
    mass: Floats
    """The probabilities of first, first + 1 ..."""

    @property
    def values(self) -> Floats:
        return np.arange(self.first, self.first + len(self.mass), dtype=float)

    def times(self, factor: int) -> "Lattice":
        mass = np.zeros((len(self.mass) - 1) * abs(factor) + 1)
        mass[::factor] = self.mass
        return Lattice(factor * (self.first if factor > 0 else int(self.values[-1])), mass)


@lru_cache(maxsize=4096)
def hypergeometric(n: int, correct: int, m: int) -> Lattice:
    """Written out because importing scipy.stats takes longer than the whole test."""
    first = max(0, m - (n - correct))
    x = np.arange(first, min(m, correct), dtype=float)
    ratios = (correct - x) * (m - x) / ((x + 1) * (n - correct - m + x + 1))
    logs = np.concatenate([[0.0], np.log(ratios).cumsum()])
    mass = np.exp(logs - logs.max())
    return _trimmed(first, mass / mass.sum(), _NEGLIGIBLE)


def total(terms: Iterable[Lattice]) -> Lattice:
    """The sum of independent terms. Adding them in pairs keeps the cost nearly linear."""
    level = list(terms)
    certain = sum(term.first for term in level if len(term.mass) == 1)
    level = [Lattice(certain, np.ones(1)), *(term for term in level if len(term.mass) > 1)]
    while len(level) > 1:
        level = [*map(_add, level[::2], level[1::2]), *level[len(level) // 2 * 2 :]]
    return level[0]


def _add(a: Lattice, b: Lattice) -> Lattice:
    if len(a.mass) * len(b.mass) < _FFT_FROM:
        return _trimmed(a.first + b.first, np.convolve(a.mass, b.mass), _NEGLIGIBLE)
    length = len(a.mass) + len(b.mass) - 1
    size = 1 << length.bit_length()
    mass = np.fft.irfft(np.fft.rfft(a.mass, size) * np.fft.rfft(b.mass, size))[:length]
    noise = 1e-15 * mass.max()
    return _trimmed(a.first + b.first, np.where(mass > noise, mass, 0), noise)


def _trimmed(first: int, mass: Floats, below: float) -> Lattice:
    (kept,) = (mass > below).nonzero()
    return Lattice(first + int(kept[0]), mass[kept[0] : kept[-1] + 1])
