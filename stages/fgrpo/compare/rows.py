"""The rows of the table: a run against its baseline, on a benchmark or an average, at one k."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cache
from statistics import fmean
from typing import Any

import numpy as np

from fgrpo.compare.pairing import Benchmark
from fgrpo.config.compare import Compare
from fgrpo.errors import InputError
from fgrpo.stats.bootstrap import problem_test, resample
from fgrpo.stats.result import Floats, Significance, scores
from fgrpo.stats.seeds import seed_scores, seed_test
from fgrpo.stats.subsampling import Spread, average, subsample

Row = dict[str, Any]
Pair = tuple[str, str]
"""A baseline and a run."""


def subsample_size(benchmark: Benchmark, settings: Compare) -> int:
    n = benchmark.n
    m = settings.m or max(1, n // 4)
    for letter, value in (("m", m), ("k", max(settings.k or [1]))):
        if value > n:
            run = min(benchmark.sides, key=lambda r: min(s.largest_k for s in benchmark.sides[r]))
            raise InputError(
                f"{letter} = {value}, but {benchmark.name} has problems with n = {n} in {run}."
            )
    return m


class Rows:
    """An average reuses what was worked out for its benchmarks."""

    def __init__(
        self,
        benchmarks: Sequence[Benchmark],
        averages: Mapping[str, list[str]],
        pairs: Sequence[Pair],
        start_models: Collection[str],
        settings: Compare,
    ) -> None:
        self._benchmarks = {benchmark.name: benchmark for benchmark in benchmarks}
        self._pairs, self._start_models, self._settings = pairs, start_models, settings
        self._members = {name: [name] for name in self._benchmarks} | dict(averages)
        self._m = {b.name: subsample_size(b, settings) for b in benchmarks}
        self._ks = {
            name: settings.k or sorted({1, min(self._m[member] for member in members)})
            for name, members in self._members.items()
        }
        self._scores, self._spread = cache(self._scores_of), cache(self._spread_of)
        self._resampled = cache(self._resampled_of)

    def __iter__(self) -> Iterator[Row]:
        for name, members in self._members.items():
            for pair in self._pairs:
                for k in self._ks[name]:
                    yield {"run": pair[1], "benchmark": name, "k": k} | self._row(members, pair, k)

    def _row(self, members: list[str], pair: Pair, k: int) -> Row:
        before, after = (fmean(self._scores(b, run, k).mean() for b in members) for run in pair)
        spread = self._subsampled(members, pair, k)
        tests = {
            "subsampling": spread.test(self._settings.alpha) if spread else None,
            "problems": self._over_problems(members, pair, k),
            "seeds": self._over_seeds(members, pair, k),
        }
        return {
            "baseline": before,
            "value": after,
            "delta": after - before,
            **{name: result and asdict(result) for name, result in tests.items()},
            "against": pair[0],
            "subsampling_method": spread and spread.method,
            "grid_error": spread.error if spread and spread.method == "grid" else None,
        }

    def _subsampled(self, members: list[str], pair: Pair, k: int) -> Spread | None:
        # Drawing all n samples varies nothing, and would call every difference significant.
        if not all(k <= self._m[b] < self._benchmarks[b].n for b in members):
            return None
        if any(s.stops_early for b in members for r in pair for s in self._benchmarks[b].sides[r]):
            return None
        spreads = [self._spread(b, pair, k) for b in members]
        return average(spreads) if len(spreads) > 1 else spreads[0]

    def _over_problems(self, members: list[str], pair: Pair, k: int) -> Significance | None:
        if any(len(self._benchmarks[b].problems) < 2 for b in members):
            return None
        means = np.mean([self._resampled(b)[pair, k] for b in members], axis=0)
        return problem_test(means, self._settings.alpha)

    def _over_seeds(self, members: list[str], pair: Pair, k: int) -> Significance | None:
        benchmarks = [self._benchmarks[b] for b in members]
        if any(b.seeds[run] != benchmarks[0].seeds[run] for b in benchmarks for run in pair):
            return None
        trained = [len(benchmarks[0].seeds[run]) for run in pair if run not in self._start_models]
        if min(trained, default=0) < 2:
            return None
        before, after = (seed_scores([b.sides[run] for b in benchmarks], k) for run in pair)
        return seed_test(before, after, self._settings.alpha)

    def _scores_of(self, benchmark: str, run: str, k: int) -> Floats:
        """Each problem's pass@k, as the mean over seeds."""
        means: Floats = scores(self._benchmarks[benchmark].sides[run], k).mean(axis=0)
        return means

    def _spread_of(self, benchmark: str, pair: Pair, k: int) -> Spread:
        before, after = (self._benchmarks[benchmark].sides[run] for run in pair)
        return subsample(before, after, k, self._m[benchmark], self._settings.monte_carlo)

    def _resampled_of(self, b: str) -> dict[tuple[Pair, int], Floats]:
        """One set of draws serves every pair and k, since drawing is most of the cost."""
        ks = {k for name, members in self._members.items() if b in members for k in self._ks[name]}
        cases = [(pair, k) for pair in self._pairs for k in ks]
        changes = [self._scores(b, run, k) - self._scores(b, base, k) for (base, run), k in cases]
        means = resample(np.column_stack(changes), b, self._settings.resamples)
        return {case: means[..., i] for i, case in enumerate(cases)}
