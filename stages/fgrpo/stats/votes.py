"""maj@k, and the number of distinct correct answers among k samples."""

import math
from typing import NamedTuple

import numpy as np

from fgrpo.stats.passk import pass_at_k

_CLEAR_LEAD = 5
"""In standard errors. Such a lead is lost less than once in a million votes."""


class Answers(NamedTuple):
    """How often each distinct answer was given to one problem. Other samples gave none."""

    n: int
    correct: list[int]
    wrong: list[int]


def distinct_correct(problems: list[Answers], k: int) -> float:
    """The expected number of distinct correct answers among k, as a mean over problems."""
    given = np.array([(p.n, times) for p in problems for times in p.correct], int).reshape(-1, 2)
    return float(pass_at_k(given[:, 0], given[:, 1], k).sum()) / len(problems)


def majority(answers: Answers, k: int, draws: int, rng: np.random.Generator) -> float:
    """The chance that the most frequent answer of k samples is correct. Ties share.

    The k are drawn from the n without replacement, `draws` times.
    """
    n, correct, wrong = answers
    if k == 1 or not correct or not wrong:
        return float(pass_at_k(n, sum(correct), k))
    lead = max(correct) - max(wrong)
    if abs(lead) * math.sqrt(k / n / (max(correct) + max(wrong))) > _CLEAR_LEAD:
        return float(lead > 0)
    silent = n - sum(correct) - sum(wrong)
    votes = rng.multivariate_hypergeometric([*correct, *wrong, silent], k, draws)[:, :-1]
    winners = (votes == votes.max(axis=1, keepdims=True)) & (votes > 0)
    return float(np.mean(winners[:, : len(correct)].sum(axis=1) / winners.sum(axis=1).clip(1)))
