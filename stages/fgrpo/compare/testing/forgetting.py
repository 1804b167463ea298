"""What a run lost and gained against its start model or baseline, problem by problem."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from fgrpo.compare.load.pairing import Benchmark, Pair
from fgrpo.stats.passk import doubling_ks
from fgrpo.stats.result import Floats

LEVELS = {"0": 0.0, "0-1%": 0.01, "1-10%": 0.1, "10-50%": 0.5, "50-90%": 0.9, "90-100%": 1.0}
"""Levels of difficulty, each with the highest pass@1 of the baseline that it holds."""
_TIE = 1e-12


def earlier_first(
    pairs: Sequence[Pair], starts: Mapping[str, str], start_models: Collection[str]
) -> list[Pair]:
    """Each run after its own start model, then the pairs. A start model never comes second."""
    own = [(starts[run], run) for both in pairs for run in both if run in starts]
    turned = [(b, a) if b in start_models and a not in start_models else (a, b) for a, b in pairs]
    return list(dict.fromkeys(own + turned))


def forgetting(benchmark: Benchmark, pair: Pair, k: int) -> dict[str, Any]:
    """Solved means correct within n samples, so a run with more of them has no advantage.

    That is a chance where there are several seeds or more than n samples, and the totals are means.
    """
    before, after = (benchmark.by_problem(run, benchmark.n) for run in pair)
    rates = [benchmark.by_problem(run, 1) for run in pair]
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
        "crossings": crossings([benchmark], pair),
        "by_difficulty": list(_by_difficulty(benchmark, pair, k)),
        "lost_problems": _listed(benchmark, lost, rates),
        "gained_problems": _listed(benchmark, gained, rates),
    }


def crossings(benchmarks: Sequence[Benchmark], pair: Pair) -> list[dict[str, Any]]:
    """Each first k at which the lead has changed, searched between k = 1, 2, 4 ... n."""

    @cache
    def lead(k: int) -> int:
        delta = np.mean([benchmark.change(pair, k).mean() for benchmark in benchmarks])
        return int(np.sign(delta)) if abs(delta) > _TIE else 0

    found = []
    for low, high in pairwise(filter(lead, doubling_ks(min(b.n for b in benchmarks)))):
        if lead(low) != (after := lead(high)):
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (low, middle) if lead(middle) == after else (middle, high)
            found.append({"k": high, "ahead": "run" if after > 0 else "baseline"})
    return found


def _by_difficulty(benchmark: Benchmark, pair: Pair, k: int) -> Iterator[dict[str, Any]]:
    levels = np.searchsorted(
        np.array(list(LEVELS.values())) + _TIE, benchmark.by_problem(pair[0], 1)
    )
    changes = {size: benchmark.change(pair, size) for size in sorted({1, k})}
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
