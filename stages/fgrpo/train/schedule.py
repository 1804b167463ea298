"""The problems, learning rate and checkpoints of each step. Steps count from 1."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import count

import numpy as np
from numpy.typing import NDArray

from fgrpo.config.train import Train
from fgrpo.seeds import derive_seed


def batch_indices(problems: int, size: int, seed: int, step: int) -> list[int]:
    return problems_at(range((step - 1) * size, step * size), problems, seed)


def problems_at(places: range, problems: int, seed: int) -> list[int]:
    """Shuffled epochs lie end to end, so no problem is skipped where a batch spans two."""
    found = (divmod(place, problems) for place in places)
    return [int(_epoch_order(problems, seed, epoch)[index]) for epoch, index in found]


def prompts_taken(shares: Sequence[Fraction], size: int) -> Iterator[list[int]]:
    """The prompts that each data set has given after 0, 1, 2... steps.

    In a step each gives its share, rounded down or up. Those that are furthest behind round up.
    """
    taken, quotas = [0] * len(shares), [share * size for share in shares]
    uneven = [i for i, quota in enumerate(quotas) if quota % 1]
    for step in count(1):
        yield taken
        taken = [had + int(quota) for had, quota in zip(taken, quotas, strict=True)]
        behind = sorted((taken[i] - step * quotas[i], i) for i in uneven)
        for _, i in behind[: step * size - sum(taken)]:
            taken[i] += 1


def learning_rate(peak: float, train: Train, step: int, last: int) -> float:
    """A falling rate is at its peak just after the warm-up, and would reach 0 after `last`."""
    if step <= train.warmup_steps:
        return peak * (step / train.warmup_steps)
    gone = (step - 1 - train.warmup_steps) / (last - train.warmup_steps)
    shares = {"constant": 1.0, "linear": 1 - gone, "cosine": (1 + math.cos(math.pi * gone)) / 2}
    return peak * shares[train.lr_schedule]


def total_steps(train: Train, problems: int) -> int:
    return train.steps or _epoch_end(train.epochs or 1, train, problems)


def checkpoint_steps(train: Train, problems: int) -> list[int]:
    last = total_steps(train, problems)
    if train.checkpoint_steps:
        steps = set(range(train.checkpoint_steps, last, train.checkpoint_steps))
    elif train.prompts >= problems:
        steps = set(range(1, last))
    else:
        epochs = range(1, last * train.prompts // problems + 1)
        steps = {_epoch_end(epoch, train, problems) for epoch in epochs}
    return sorted(steps | {last})


def kept_checkpoints(train: Train, problems: int) -> list[int]:
    return checkpoint_steps(train, problems)[-(train.keep_checkpoints or 0) :]


def _epoch_end(epoch: int, train: Train, problems: int) -> int:
    return -(-epoch * problems // train.prompts)


@lru_cache(maxsize=16)
def _epoch_order(problems: int, seed: int, epoch: int) -> NDArray[np.int64]:
    return np.random.default_rng(derive_seed("order", seed, epoch)).permutation(problems)
