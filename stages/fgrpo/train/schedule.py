"""The problems, learning rate and checkpoints of each step. Steps count from 1."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fgrpo.config.train import Train
from fgrpo.seeds import derive_seed


def batch_indices(problems: int, size: int, seed: int, step: int) -> list[int]:
    """Shuffled epochs lie end to end, so no problem is skipped where a batch spans two."""
    places = (divmod(place, problems) for place in range((step - 1) * size, step * size))
    return [int(_epoch_order(problems, seed, epoch)[index]) for epoch, index in places]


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


@lru_cache(maxsize=2)
def _epoch_order(problems: int, seed: int, epoch: int) -> NDArray[np.int64]:
    return np.random.default_rng(derive_seed("order", seed, epoch)).permutation(problems)
