"""Methods compared at equal pass@1, each on the frontier of its learning rates and checkpoints."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

import numpy as np

from fgrpo.compare.study import Study, checkpoint_of
from fgrpo.stats.frontier import Point, frontier, most_shared, reach, value_at
from fgrpo.stats.result import sampling_variance
from fgrpo.stats.seeds import SeedScores, seed_interval, seed_test

Methods = Mapping[str, Sequence[str]]


def distinct_checkpoints(runs: Sequence[str], steps: Mapping[str, int | None]) -> list[str]:
    """`grpo` and `grpo:400` may be the same weights, and the luckier sample must not win."""
    return list({(checkpoint_of(run)[0], steps[run]): run for run in reversed(runs)}.values())[::-1]


def matched(study: Study, methods: Methods) -> Iterator[dict[str, Any]]:
    """An entry for each method, on each benchmark or average, at the table's largest k."""
    if all(len(runs) < 2 for runs in methods.values()):
        return
    alpha, against = study.settings.alpha, _baselines(study, methods)
    for name in study.members:
        if (k := max(study.ks[name])) == 1:
            continue
        hulls = {method: _frontiers(study, name, runs, k) for method, runs in methods.items()}
        ranges = {method: reach(list(of.values())) if of else None for method, of in hulls.items()}
        if not (spans := [span for span in ranges.values() if span]):
            continue
        target = study.settings.match / 100 if study.settings.match else most_shared(spans)
        found = {
            method: SeedScores(
                np.array([value_at(hull, target) for hull in hulls[method].values()]),
                _least_variance(study, name, methods[method], k),
            )
            for method, span in ranges.items()
            if span and span[0] <= target <= span[1]
        }
        for method in methods:
            own, other = found.get(method), found.get(against[method] or "")
            several = [side is not None and len(side.values) > 1 for side in (own, other)]
            low, high = seed_interval(own, alpha) if own and several[0] else (None, None)
            test = seed_test(other, own, alpha) if own and other and all(several) else None
            yield {
                "method": method,
                "against": against[method],
                "benchmark": name,
                "k": k,
                "pass_at_1": target,
                "value": own and float(own.values.mean()),
                "low": low,
                "high": high,
                "delta": own and other and float(own.values.mean() - other.values.mean()),
                "seeds": test and asdict(test),
                "reach": (span := ranges[method]) and list(span),
                "frontiers": {seed: list(map(list, hull)) for seed, hull in hulls[method].items()},
            }


def _frontiers(study: Study, name: str, runs: Sequence[str], k: int) -> dict[str, list[Point]]:
    points: dict[str, list[Point]] = defaultdict(list)
    for run in runs:
        first, last = (study.by_seed(name, run, size) for size in (1, k))
        for seed in first:
            points[seed].append((first[seed], last[seed]))
    return {seed: frontier(found) for seed, found in points.items()}


def _least_variance(study: Study, name: str, runs: Sequence[str], k: int) -> float:
    """Seeds that agree better than sampling allows do so by chance."""
    members = study.members[name]
    summed = sum(
        fmean(sampling_variance(b.sides[run], k) for run in runs)
        + (k / b.n / len(b.problems)) ** 2 / 12
        for b in members
    )
    return summed / len(members) ** 2


def _baselines(study: Study, methods: Methods) -> dict[str, str | None]:
    """The method of its runs' baseline, or the first method where that is a start model."""
    method_of = {checkpoint_of(run)[0]: name for name, runs in methods.items() for run in runs}
    found: dict[str, str] = {}
    for pair in study.pairs:
        baseline, run = (method_of.get(checkpoint_of(name)[0]) for name in pair)
        if run:
            found.setdefault(run, baseline or next(iter(methods)))
    return {name: None if found.get(name) == name else found.get(name) for name in methods}
