"""Sharing samples among ranks, before anyone knows how long they will be.

Some problems get far longer responses than others. So samples are dealt like cards, and each rank
gets a part of each problem.
"""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from fgrpo.model.sequences import Indices, Tokens

_RESPONSE_TOKENS_A_PROMPT_TOKEN = 2


def run_length(prompts: Sequence[Tokens], max_new_tokens: int, n: int) -> int:
    """How many of a problem's n samples go to one rank together, to repay its prompt there."""
    wanted = _RESPONSE_TOKENS_A_PROMPT_TOKEN * fmean(map(len, prompts)) / max_new_tokens
    return next((run for run in range(int(np.ceil(wanted)), n) if n % run == 0), n)


def dealt(samples: int, run: int, rank: int, ranks: int) -> Indices:
    """The places of one rank's samples."""
    return np.flatnonzero(np.arange(samples) // run % ranks == rank)
