"""The rows of the table: a run against its baseline, on a benchmark or an average, at one k."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import count
from statistics import fmean, stdev
from typing import Any

import numpy as np

from fgrpo.compare.pairing import Pair
from fgrpo.compare.resampling import Resampled, Resampling
from fgrpo.compare.study import Study
from fgrpo.formats.counts import FAILURES
from fgrpo.progress import Reporter
from fgrpo.stats.bootstrap import problem_test, resample_each
from fgrpo.stats.result import Significance
from fgrpo.stats.seeds import seed_scores, seed_test

Row = dict[str, Any]

_CASES_AT_ONCE = 256


def rows_of(study: Study, report: Reporter | None = None) -> list[Row]:
    steps, total = count(), len(study.pairs) * len(study.benchmarks)

    def advance() -> None:
        if report:
            report.progress(next(steps), total, {})

    resampling, found = Resampling(study, advance), {}
    at_once = max(1, _CASES_AT_ONCE // max(map(len, study.ks.values())))
    for done, pair in enumerate(study.pairs):
        if done % at_once == 0:
            over_problems = _over_problems(study, study.pairs[done : done + at_once])
        resampled = resampling.of(pair)
        for name, ks in study.ks.items():
            for k in ks:
                tests = resampled.get((name, k), Resampled()), over_problems.get((name, pair, k))
                found[name, pair, k] = _row(study, name, pair, k, *tests)
    advance()
    return [
        found[name, pair, k] for name, ks in study.ks.items() for pair in study.pairs for k in ks
    ]


def _row(
    study: Study, name: str, pair: Pair, k: int, resampled: Resampled, problems: Significance | None
) -> Row:
    members = study.members[name]
    before, after = (fmean(b.by_problem(run, k).mean() for b in members) for run in pair)
    seeds = _over_seeds(study, name, pair, k)
    tests = {"subsampling": resampled.test, "problems": problems, "seeds": seeds}
    row = {
        "run": pair[1],
        "benchmark": name,
        "k": k,
        "baseline": before,
        "value": after,
        "delta": after - before,
        **{test: result and asdict(result) for test, result in tests.items()},
        "against": pair[0],
        "subsampling_method": resampled.method,
        "grid_error": resampled.grid_error,
    }
    for prefix, run in (("", pair[1]), ("baseline_", pair[0])):
        values = study.by_seed(name, run, k).values()
        row[f"{prefix}sd"] = stdev(values) if len(values) > 1 else None
        for kind in FAILURES:
            row[prefix + kind] = fmean(b.failures.get(run, {}).get(kind, 0) for b in members)
    return row


def _over_seeds(study: Study, name: str, pair: Pair, k: int) -> Significance | None:
    if not study.has_seeds(name, pair):
        return None
    before, after = (seed_scores([b.sides[run] for b in study.members[name]], k) for run in pair)
    return seed_test(before, after, study.settings.alpha)


def _over_problems(
    study: Study, pairs: Sequence[Pair]
) -> dict[tuple[str, Pair, int], Significance]:
    """One set of draws serves every pair and k, since drawing is most of the cost."""
    means, alpha = {}, study.settings.alpha
    for b in study.benchmarks:
        changes = {(p, k): b.change(p, k) for p in pairs for k in study.ks_needed(b, study.ks)}
        means[b] = resample_each(changes, b.name, study.settings.resamples)
    return {
        (name, pair, k): problem_test(np.mean([means[b][pair, k] for b in members], axis=0), alpha)
        for name, members in study.members.items()
        if all(len(b.problems) > 1 for b in members)
        for pair in pairs
        for k in study.ks[name]
    }
