"""Every run's own scores, by seed: pass@k, and maj@k where its answers are known."""

from collections.abc import Iterator
from functools import cache
from statistics import fmean
from typing import Any

import numpy as np

from fgrpo.compare.pairing import Benchmark
from fgrpo.compare.study import Study
from fgrpo.stats.votes import distinct_correct, majority

_VOTES = 2**16
"""Over all of a run's problems and seeds, which puts maj@k's standard error below 0.2 points."""
_MOST_KS = 4


def scores_of(study: Study) -> Iterator[dict[str, Any]]:
    @cache
    def votes(b: Benchmark, run: str, k: int) -> tuple[float, float]:
        seeds = study.records[run].answers[b.name]
        problems = [seed[problem.problem_id] for seed in seeds for problem in b.problems]
        rng, draws = np.random.default_rng(0), -(-_VOTES // len(problems))
        return fmean(majority(p, k, draws, rng) for p in problems), distinct_correct(problems, k)

    for name, members in study.members.items():
        ks = sorted({1, *study.ks[name]})
        for run in study.runs:
            for k in ks:
                maj = distinct = None
                wanted = len(ks) <= _MOST_KS or k.bit_count() == 1
                if wanted and all(b.name in study.records[run].answers for b in members):
                    found = zip(*(votes(b, run, k) for b in members), strict=True)
                    maj, distinct = map(fmean, found)
                yield {
                    "run": run,
                    "benchmark": name,
                    "k": k,
                    "value": fmean(b.scores(run, k).mean() for b in members),
                    "seeds": study.by_seed(name, run, k),
                    "maj": maj,
                    "distinct_correct": distinct,
                }
