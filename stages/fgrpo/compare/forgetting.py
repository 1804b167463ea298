"""What a run lost and gained against its baseline, problem by problem."""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from fgrpo.compare.pairing import Benchmark
from fgrpo.compare.rows import Pair
from fgrpo.stats.passk import doubling_ks
from fgrpo.stats.result import Floats, SeedCounts, scores

LEVELS = {"0": 0.0, "0-1%": 0.01, "1-10%": 0.1, "10-50%": 0.5, "50-90%": 0.9, "90-100%": 1.0}
"""Levels of difficulty, each with the highest pass@1 of the baseline that it holds."""
_TIE = 1e-12


def forgetting(benchmark: Benchmark, pair: Pair, k: int) -> dict[str, Any]:
    """Solved means correct within n samples, so a run with more of them has no advantage.

    That is a chance where there are several seeds or more than n samples, and the totals are means.
    """
    sides = [benchmark.sides[run] for run in pair]
    before, after = (scores(side, benchmark.n).mean(axis=0) for side in sides)
    rates = [scores(side, 1).mean(axis=0) for side in sides]
    lost, gained = before * (1 - after), after * (1 - before)
    return {
        "run": pair[1],
        "against": pair[0],
        "benchmark": benchmark.name,
        "n": benchmark.n,
        "both": float(before @ after),
        "lost": float(lost.sum()),
        "gained": float(gained.sum()),
        "neither": float((1 - before) @ (1 - after)),
        "crossings": crossings(sides[0], sides[1], benchmark.n),
        "by_difficulty": list(_by_difficulty(sides, rates, k)),
        "lost_problems": _listed(benchmark, lost, rates),
        "gained_problems": _listed(benchmark, gained, rates),
    }


def crossings(baseline: SeedCounts, run: SeedCounts, n: int) -> list[dict[str, Any]]:
    """Each first k at which the lead has changed, searched between k = 1, 2, 4 ... n."""

    @cache
    def lead(k: int) -> int:
        delta = scores(run, k).mean() - scores(baseline, k).mean()
        return int(np.sign(delta)) if abs(delta) > _TIE else 0

    found = []
    for low, high in pairwise(filter(lead, doubling_ks(n))):
        if lead(low) != (after := lead(high)):
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (low, middle) if lead(middle) == after else (middle, high)
            found.append({"k": high, "ahead": "run" if after > 0 else "baseline"})
    return found


def _by_difficulty(
    sides: list[SeedCounts], rates: list[Floats], k: int
) -> Iterator[dict[str, Any]]:
    levels = np.searchsorted(np.array(list(LEVELS.values())) + _TIE, rates[0])
    changes = {
        size: scores(sides[1], size).mean(axis=0) - scores(sides[0], size).mean(axis=0)
        for size in sorted({1, k})
    }
    for level, name in enumerate(LEVELS):
        if (inside := levels == level).any():
            deltas = {f"pass@{size}": float(d[inside].mean()) for size, d in changes.items()}
            yield {"level": name, "problems": int(inside.sum()), "delta": deltas}


def _listed(benchmark: Benchmark, chance: Floats, rates: list[Floats]) -> list[dict[str, Any]]:
    """Where that is more likely than not, with the largest change first."""
    order = np.argsort(-np.abs(rates[1] - rates[0]), kind="stable")
    return [
        {
            "problem_id": benchmark.problems[i].problem_id or benchmark.problems[i].text_hash,
            "text": benchmark.problems[i].excerpt,
            "baseline": float(rates[0][i]),
            "value": float(rates[1][i]),
        }
        for i in order[chance[order] > 0.5 + _TIE]
    ]
