"""pass@k at k = 1, 2, 4 ... n, with bands from the bootstrap over problems."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fgrpo.compare.build import Compared
from fgrpo.stats.bootstrap import problem_test, resample_each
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
    comparison, study = compared
    alpha, runs = comparison["alpha"], study.tested
    ks = {name: doubling_ks(n) for name, n in study.n.items()}
    bands = {
        (e["benchmark"], e["run"], e["against"], k): ends
        for e in comparison["bands"]
        for k, *ends in zip(e["k"], e["low"], e["high"], strict=True)
    }
    lines = [(run, "") for run in runs] + [(run, against) for against, run in study.pairs]
    means, count = {}, max(BAND_DRAWS, round(4 / max(alpha, 1e-4)))
    for b in study.benchmarks:
        scores = {(run, k): b.by_problem(run, k) for run in runs for k in study.ks_needed(b, ks)}
        means[b] = resample_each(scores, b.name, count)

    def mean(name: str, run: str, k: int) -> tuple[float, Floats]:
        members = study.members[name]
        value = np.mean([b.by_problem(run, k).mean() for b in members])
        return float(value), np.mean([means[b][run, k] for b in members], axis=0)

    for name in study.members:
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
