"""Methods compared at equal pass@1."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from statistics import fmean, mean

import numpy as np

from fgrpo.compare.load.study import Study, checkpoint_of
from fgrpo.compare.record import Corrected, Matched
from fgrpo.compare.testing.methods import Methods
from fgrpo.stats.frontier import Point, Range, frontier, most_shared, shared_range, value_at
from fgrpo.stats.result import holm, sampling_variance
from fgrpo.stats.seeds import SeedScores, paired_seed_test, seed_interval, seed_test

_Frontiers = Mapping[str, Mapping[str, list[Point]]]
"""By method and seed."""


def matched(study: Study, methods: Methods) -> Iterator[Matched]:
    """An entry for each method, on each benchmark or average, at the table's largest k."""
    if any(len(runs) > 1 for runs in methods.values()):
        for name, part in product(study.members, study.by_turns):
            if (k := max(study.ks[name])) > 1:
                yield from _matched(part, methods, name, k)


def _matched(study: Study, methods: Methods, name: str, k: int) -> Iterator[Matched]:
    alpha, against = study.settings.alpha, _baselines(study, methods)
    paired = study.paired(run for runs in methods.values() for run in runs)
    hulls = {method: _frontiers(study, name, runs, k) for method, runs in methods.items()}
    ranges = {method: _reach([*of.values()], paired) for method, of in hulls.items() if of}
    if not (spans := [span for span in ranges.values() if span]):
        return
    common = study.settings.match / 100 if study.settings.match else most_shared(spans)
    targets = {seed: common for of in hulls.values() for seed in of}
    if paired and not study.settings.match:
        baseline = next(filter(None, against.values()), next(iter(methods)))
        targets = _within_each_start(hulls, baseline) or targets
    found = {
        method: SeedScores(
            np.array([value_at(hull, targets[seed]) for seed, hull in of.items()]),
            _least_variance(study, name, methods[method], k),
        )
        for method, of in hulls.items()
        if ranges.get(method) and all(h[0][0] <= targets[s] <= h[-1][0] for s, h in of.items())
    }
    tests = _tests(found, against, paired, alpha)
    for method in methods:
        own, other = found.get(method), found.get(against[method] or "")
        low, high = seed_interval(own, alpha) if own and len(own.values) > 1 else (None, None)
        yield Matched(
            method,
            against[method],
            name,
            k,
            pass_at_1=mean(targets.values()),
            value=own and float(own.values.mean()),
            low=low,
            high=high,
            delta=own and other and float(own.values.mean() - other.values.mean()),
            seeds=tests.get(method),
            reach=list(span) if (span := ranges.get(method)) else None,
            frontiers={seed: list(map(list, hull)) for seed, hull in hulls[method].items()},
            turns=study.turns,
            seeds_paired=paired,
            pass_at_1_by_seed=targets,
        )


def _reach(hulls: Sequence[list[Point]], paired: bool) -> Range | None:
    if not paired:
        return shared_range(hulls)
    low, high = (fmean(hull[end][0] for hull in hulls) for end in (0, -1))
    return (low, high) if low < high else None


def _within_each_start(hulls: _Frontiers, baseline: str) -> dict[str, float]:
    """A pass@1 for each seed, since start models may lie too far apart to share one.

    It is in the stretch of the baseline's range that the most methods reach. A method counts only
    if it meets the baseline in every seed, since it can have no score otherwise.
    """
    meetings = [
        {seed: shared_range([of[seed], hull]) for seed, hull in hulls[baseline].items()}
        for of in hulls.values()
    ]
    ranges = defaultdict[str, list[Range]](list)
    for met in filter(lambda met: all(met.values()), meetings):
        for seed, span in met.items():
            ranges[seed] += [span] if span else []
    return {seed: most_shared(spans) for seed, spans in ranges.items()}


def _tests(
    found: Mapping[str, SeedScores], against: Mapping[str, str | None], paired: bool, alpha: float
) -> dict[str, Corrected]:
    """A baseline's methods are one family, with Holm's p-values and Bonferroni's intervals."""
    several = {method: scores for method, scores in found.items() if len(scores.values) > 1}
    test, tests = paired_seed_test if paired else seed_test, {}
    for baseline, scores in several.items():
        family = [method for method in several if against[method] == baseline]
        results = [test(scores, several[method], alpha / len(family)) for method in family]
        for method, one, p in zip(family, results, holm([r.p for r in results]), strict=True):
            tests[method] = Corrected(p, one.low, one.high, one.p)
    return tests


def _frontiers(study: Study, name: str, runs: Sequence[str], k: int) -> dict[str, list[Point]]:
    points: dict[str, list[Point]] = defaultdict(list)
    for run in runs:
        first, last = (study.by_seed(name, run, size) for size in (1, k))
        for seed in first:
            points[seed].append((first[seed], last[seed]))
    return {seed: frontier(found) for seed, found in points.items()}


def _least_variance(study: Study, name: str, runs: Sequence[str], k: int) -> float:
    """The variance that sampling alone gives. Seeds that agree better do so by chance."""
    members = study.members[name]
    summed = sum(
        fmean(sampling_variance(b.sides[run], k) for run in runs)
        + (k / b.n / len(b.problems)) ** 2 / 12
        for b in members
    )
    return summed / len(members) ** 2


def _baselines(study: Study, methods: Methods) -> dict[str, str | None]:
    """Each method is compared with that of its runs' baseline, or else with the first."""
    method_of = {checkpoint_of(run)[0]: name for name, runs in methods.items() for run in runs}
    found: dict[str, str] = {}
    for pair in study.pairs:
        baseline, run = (method_of.get(checkpoint_of(name)[0]) for name in pair)
        if run:
            found.setdefault(run, baseline or next(iter(methods)))
    return {name: None if found.get(name) == name else found.get(name) for name in methods}
