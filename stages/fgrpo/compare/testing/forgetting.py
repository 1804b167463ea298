"""What a run lost and gained against its start model or baseline, problem by problem."""

from collections.abc import Iterator

import numpy as np

from fgrpo.compare.load.pairing import Benchmark, Pair
from fgrpo.compare.load.study import Study
from fgrpo.compare.record import ChangedProblem, Difficulty, Forgetting
from fgrpo.compare.testing.curves import TIE, crossings
from fgrpo.stats.result import Floats

LEVELS = {"0": 0.0, "0-1%": 0.01, "1-10%": 0.1, "10-50%": 0.5, "50-90%": 0.9, "90-100%": 1.0}
"""Levels of difficulty, each with the highest pass@1 of the baseline that it holds."""


def forgetting(study: Study) -> Iterator[Forgetting]:
    """Each run is measured from its own start model, and from its baseline."""
    starts = study.start_models
    own = [(start, run) for run in study.tested if (start := study.start_of(run))]
    # A start model never comes second.
    turned = [(b, a) if b in starts and a not in starts else (a, b) for a, b in study.pairs]
    for benchmark in study.benchmarks:
        for pair in dict.fromkeys(own + turned):
            yield _forgetting(benchmark, pair, max(study.ks[benchmark.name]))


def _forgetting(benchmark: Benchmark, pair: Pair, k: int) -> Forgetting:
    """Solved means correct within n samples, so a run with more of them has no advantage.

    That is a chance where there are several seeds or more than n samples, and the totals are means.
    """
    before, after = (benchmark.by_problem(run, benchmark.n) for run in pair)
    lost, gained = before * (1 - after), after * (1 - before)
    return Forgetting(
        pair[1],
        pair[0],
        benchmark.name,
        benchmark.n,
        both=float(before @ after),
        lost=float(lost.sum()),
        gained=float(gained.sum()),
        neither=float((1 - before) @ (1 - after)),
        crossings=crossings([benchmark], pair),
        by_difficulty=list(_by_difficulty(benchmark, pair, k)),
        lost_problems=list(_likely(benchmark, pair, lost)),
        gained_problems=list(_likely(benchmark, pair, gained)),
    )


def _by_difficulty(benchmark: Benchmark, pair: Pair, k: int) -> Iterator[Difficulty]:
    tops = np.array(list(LEVELS.values())) + TIE
    levels = np.searchsorted(tops, benchmark.by_problem(pair[0], 1))
    changes = {size: benchmark.change(pair, size) for size in sorted({1, k})}
    for level, name in enumerate(LEVELS):
        if (inside := levels == level).any():
            deltas = {f"pass@{size}": float(d[inside].mean()) for size, d in changes.items()}
            yield Difficulty(name, int(inside.sum()), deltas)


def _likely(benchmark: Benchmark, pair: Pair, chance: Floats) -> Iterator[ChangedProblem]:
    """The problems whose `chance` is over a half, with the largest change first."""
    before, after = (benchmark.by_problem(run, 1) for run in pair)
    order = np.argsort(-np.abs(after - before), kind="stable")
    for i in order[chance[order] > 0.5 + TIE]:
        problem = benchmark.problems[i]
        name = problem.problem_id or problem.text_hash
        yield ChangedProblem(name, problem.excerpt, float(before[i]), float(after[i]))
