"""pass@k at k = 1, 2, 4 ... n, with bands from the bootstrap over problems."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from fgrpo.compare.build import Compared
from fgrpo.stats.bootstrap import problem_test, resample
from fgrpo.stats.passk import doubling_ks
from fgrpo.stats.result import Floats

BAND_DRAWS = 2000


class Point(NamedTuple):
    benchmark: str
    run: str
    against: str
    """Empty for the run's own pass@k; otherwise the point is its change from this baseline."""
    k: int
    value: float
    low: float
    high: float
    band_low: float | None = None
    band_high: float | None = None
    """For a change, the band that holds for all k at once."""


def curves(compared: Compared) -> Iterator[Point]:
    comparison, study, _ = compared
    alpha, runs = comparison["alpha"], study.tested
    benchmarks = {benchmark.name: benchmark for benchmark in study.benchmarks}
    members = {name: [b.name for b in of] for name, of in study.members.items()}
    ks = {name: doubling_ks(min(b.n for b in of)) for name, of in study.members.items()}
    bands = {
        (e["benchmark"], e["run"], e["against"], k): ends
        for e in comparison["bands"]
        for k, *ends in zip(e["k"], e["low"], e["high"], strict=True)
    }
    lines = [(run, "") for run in runs] + [(p["run"], p["against"]) for p in comparison["pairs"]]

    @cache
    def resampled(name: str) -> dict[tuple[str, int], tuple[float, Floats]]:
        sizes = {k for other, of in members.items() if name in of for k in ks[other]}
        cases = [(run, k) for run in runs for k in sizes]
        values = [benchmarks[name].scores(run, k).mean(axis=0) for run, k in cases]
        means = resample(
            np.column_stack(values), name, max(BAND_DRAWS, round(4 / max(alpha, 1e-4)))
        )
        return {case: (values[i].mean(), means[..., i]) for i, case in enumerate(cases)}

    def mean(name: str, run: str, k: int) -> tuple[float, Floats]:
        values, draws = zip(*(resampled(b)[run, k] for b in members[name]), strict=True)
        return float(np.mean(values)), np.mean(draws, axis=0)

    for name in members:
        for run, against in lines:
            for k in ks[name]:
                value, draws = mean(name, run, k)
                if against:
                    before, its_draws = mean(name, against, k)
                    value, draws = value - before, draws - its_draws
                band = problem_test(draws, alpha)
                low = band.low if against else max(0.0, band.low)
                at = name, run, against, k
                yield Point(*at, value, low, band.high, *bands.get(at, ()))
