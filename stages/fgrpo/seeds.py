"""Random numbers as functions of what they are for, so there is no generator state to save."""

import hashlib
import json
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

Seeds = NDArray[np.uint64]

GOLDEN, MULTIPLIERS = 0x9E3779B97F4A7C15, (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
"""SplitMix64's."""


def derive_seed(*parts: str | int) -> int:
    digest = hashlib.blake2b(json.dumps(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def sample_seeds(samples: range | NDArray[np.int64], *parts: str | int) -> Seeds:
    """One seed a sample; it does not depend on which other samples are drawn with it."""
    index = np.asarray(samples, dtype=np.uint64)
    return _mix(index * np.uint64(GOLDEN) + np.uint64(derive_seed(*parts)))


def group_seeds(n: int, parts: Sequence[str | int], groups: Iterable[int]) -> Seeds:
    """One row a group: its `sample_seeds(range(n), *parts, group)`."""
    own = np.array([derive_seed(*parts, group) for group in groups], dtype=np.uint64)
    return _mix(np.arange(n, dtype=np.uint64) * np.uint64(GOLDEN) + own[:, None])


def signed(seeds: Seeds) -> list[int]:
    """A seed for engines that take an int64, and add a sample's place in its request to it."""
    return [seed >> 2 for seed in seeds.tolist()]


def uniforms(seeds: Seeds, positions: int | NDArray[np.int64]) -> NDArray[np.float64]:
    """Each seed's number in [0, 1) for the token at its position."""
    bits = _mix(seeds + np.array(positions + 1, np.uint64, ndmin=1) * np.uint64(GOLDEN))
    return (bits >> np.uint64(11)).astype(np.float64) / 2**53


def _mix(x: Seeds) -> Seeds:
    """The SplitMix64 output function."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(MULTIPLIERS[0])
    x = (x ^ (x >> np.uint64(27))) * np.uint64(MULTIPLIERS[1])
    return x ^ (x >> np.uint64(31))
