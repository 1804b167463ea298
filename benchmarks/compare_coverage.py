"""How often compare's bands and matched intervals hold the truth, and what power designs reach.

    python benchmarks/compare_coverage.py [band] [matched] [power]

A problem's chance of success is the sigmoid of a sum of normal terms. The truth is taken from a
large population of problems or seeds, with no sampling.
"""

import argparse
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fgrpo.compare.load.pairing import Benchmark
from fgrpo.compare.load.study import RunRecord, Study
from fgrpo.compare.testing.matching import matched
from fgrpo.compare.testing.power import power_rows
from fgrpo.compare.testing.significance import changes
from fgrpo.config.compare import Compare
from fgrpo.formats.counts import ProblemCounts
from fgrpo.stats.band import band, band_ks, moments
from fgrpo.stats.frontier import frontier, value_at
from fgrpo.stats.power import Design
from fgrpo.stats.result import Counts

N, K, POPULATION = 256, 64, 200_000
Rates = dict[str, np.ndarray]
"""Each run's chances of success, as [seed, problem]."""


def sampled(rates: Rates, rng: np.random.Generator, n: int = N) -> Benchmark:
    sides = {
        run: [Counts(np.full(len(seed), n), seed) for seed in rng.binomial(n, table)]
        for run, table in rates.items()
    }
    problems = [ProblemCounts("", "", "", n, 0)] * next(iter(rates.values())).shape[1]
    seeds = {run: list(map(str, range(len(side)))) for run, side in sides.items()}
    # The bootstrap's draws follow from the name.
    return Benchmark(str(rng.random()), problems, sides, seeds)


def exact(rates: np.ndarray, k: int) -> np.ndarray:
    return (1 - (1 - rates) ** k).mean(axis=-1)


class Pair(NamedTuple):
    """Two runs. The second's logits are `sharper` times the first's, and `shift` higher."""

    problems: int
    seeds: int = 1
    n: int = N
    shift: float = 0.0
    sharper: float = 1.0
    by_problem: float = 0.0
    """The noise of a method's logit on one problem."""
    by_checkpoint: float = 0.0
    """The same for one seed of it."""
    by_seed: float = 0.0
    """The noise of one seed's logit on all problems at once."""
    by_start: float = 0.0
    """The same for a start model, which one seed of both runs shares. It pairs their seeds."""
    tied: float = 0.0
    """The share of problems that no model ever solves."""

    def rates(self, rng: np.random.Generator, population: bool = False) -> Rates:
        shape = (1, POPULATION) if population else (self.seeds, self.problems)
        ease = rng.normal(-2, 2.5, shape[1]) - 100 * (rng.random(shape[1]) < self.tied)
        per_seed = shape if population else (shape[0], 1)
        if self.by_start:
            ease = ease + rng.normal(0, self.by_start, per_seed)
        return {
            run: expit(
                logits
                + rng.normal(0, self.by_problem, shape[1])
                + rng.normal(0, self.by_checkpoint, shape)
                + rng.normal(0, self.by_seed, per_seed)
            )
            for run, logits in (("a", ease), ("b", ease * self.sharper + self.shift))
        }

    def study(self, rates: Rates, rng: np.random.Generator, settings: Compare) -> Study:
        """A comparison of every second run with the one before it."""
        runs = list(rates)
        pairs = list(zip(runs[::2], runs[1::2], strict=True))
        starts = tuple(map(str, range(self.seeds))) if self.by_start else ()
        records = dict.fromkeys(runs, RunRecord(starts=starts))
        return Study([sampled(rates, rng, self.n)], {}, pairs, [], settings, records)

    def truth(self, ks: list[int]) -> np.ndarray:
        rates = self.rates(np.random.default_rng(1), population=True)
        return np.array([(exact(rates["b"], k) - exact(rates["a"], k)).mean() for k in ks])


BANDS = {
    "One model sampled twice, 30 problems": Pair(30),
    "Equally good models, 30 problems": Pair(30, by_problem=1),
    "Curves that cross, 30 problems": Pair(30, shift=2, sharper=1.8, by_problem=1),
    "Curves that cross, 200 problems": Pair(200, shift=2, sharper=1.8, by_problem=1),
    "200 problems, 80% never solved": Pair(200, shift=0.5, by_problem=1, tied=0.8),
}


def band_coverage(case: Pair, trials: int) -> float:
    """The share of trials in which the band holds the true change at every k."""
    rng, ks = np.random.default_rng(0), band_ks(N)
    truth, held = case.truth(ks), 0
    for _ in range(trials):
        b = sampled(case.rates(rng), rng)
        deltas = np.column_stack([b.change(("a", "b"), k) for k in ks])
        low, high = band([moments(deltas, np.array(ks) / N, b.name, 0.05)], 0.05)
        held += bool(((low <= truth) & (truth <= high)).all())
    return held / trials


class Sweep(NamedTuple):
    """Two methods, each at three learning rates with two checkpoints, on 100 fixed problems."""

    seeds: int = 3
    by_seed: float = 0.0
    by_checkpoint: float = 0.0

    def rates(self, rng: np.random.Generator, seeds: int) -> Rates:
        ease, found = np.random.default_rng(2).normal(-1.5, 2, 100), {}
        for method, sharper in (("a", 1.5), ("b", 0.8)):
            luck = rng.normal(0, self.by_seed, (seeds, 1))
            for i, progress in enumerate(np.outer([0.3, 0.6, 1], [0.5, 1]).ravel()):
                noise = rng.normal(0, self.by_checkpoint, (seeds, len(ease)))
                gain = progress * (2.5 + (sharper + luck) * (ease + 1.5))
                found[f"{method}{i}"] = expit(ease + gain + noise)
        return found


SWEEPS = {
    "Seeds differ by sampling alone": Sweep(),
    "3 seeds that differ in quality": Sweep(by_seed=0.3),
    "3 such seeds, noisy checkpoints": Sweep(by_seed=0.3, by_checkpoint=0.7),
    "8 such seeds, noisy checkpoints": Sweep(8, by_seed=0.3, by_checkpoint=0.7),
}


def matched_coverage(case: Sweep, trials: int) -> tuple[float, float]:
    """Of the interval for a method's pass@k at the matched pass@1, and for the change."""
    rng = np.random.default_rng(0)
    many = case.rates(rng, 2000)
    methods = {method: [run for run in many if run[0] == method] for method in "ab"}
    points = {run: np.column_stack([exact(r, 1), exact(r, K)]) for run, r in many.items()}
    hulls = {
        method: [frontier(map(tuple, seed)) for seed in np.stack([points[r] for r in runs], axis=1)]
        for method, runs in methods.items()
    }
    grid = np.linspace(0.35, 0.55, 41)
    curves = {
        method: [np.mean([value_at(h, x) for h in own if h[0][0] <= x <= h[-1][0]]) for x in grid]
        for method, own in hulls.items()
    }
    own, change = [], []
    for _ in range(trials):
        b = sampled(case.rates(rng, case.seeds), rng)
        entries = list(matched(Study([b], {}, [("a0", "b0")], [], Compare(k=[K])), methods))
        truth = [np.interp(e.pass_at_1, grid, curves[e.method]) for e in entries]
        own += [e.low <= t <= e.high for e, t in zip(entries, truth, strict=True)]
        change.append(entries[1].seeds.low <= truth[1] - truth[0] <= entries[1].seeds.high)
    return float(np.mean(own)), float(np.mean(change))


_SHAKY = {"shift": 0.3, "by_problem": 0.2, "by_checkpoint": 0.5, "by_seed": 0.2}
DESIGNS = {
    "Problems, from 200": ("problems", 1, Pair(200, shift=0.3, by_problem=1)),
    "Problems for pass@64, from 500": ("problems", K, Pair(500, shift=0.3, by_problem=1)),
    "Samples, from 8": ("samples", 1, Pair(500, n=8, shift=0.08, by_problem=0.1)),
    "Seeds, from 10": ("seeds", 1, Pair(200, seeds=10, **_SHAKY)),
    "Seeds, from 3": ("seeds", 1, Pair(200, seeds=3, **_SHAKY)),
    "Start models, from 10": ("seeds", 1, Pair(200, seeds=10, by_start=0.7, **_SHAKY)),
}
"""What is bought, k, and the first experiment."""


def power_reached(lever: str, k: int, case: Pair, trials: int) -> float:
    """Each first experiment gives a design for 80% power, which is then run ten times."""
    rng, shown = np.random.default_rng(0), []
    (delta,) = case.truth([k])
    while len(shown) < trials:
        first = case.study(case.rates(rng), rng, Compare(k=[k]))
        (row,) = power_rows(first, delta, 0.8)
        if (needed := row[f"{lever}_needed"]) is None:
            continue
        design = Design(case.problems, case.n, case.seeds)._replace(**{lever: needed})
        grown = case._replace(problems=design.problems, seeds=design.seeds, n=design.samples)
        rates = {f"{run}{i}": table for i in range(10) for run, table in grown.rates(rng).items()}
        settings = Compare(k=[k], m=design.samples, resamples=1000)
        rows = changes(grown.study(rates, rng, settings))
        shown += [row.significant for row in rows]
    return float(np.mean(shown))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["band", "matched", "power"])
    parser.add_argument("--trials", type=int, default=1000)
    args = parser.parse_args()
    for name, pair in BANDS.items() if "band" in args.parts else ():
        print(f"Band. {name}: {band_coverage(pair, args.trials):.1%}", flush=True)
    for name, sweep in SWEEPS.items() if "matched" in args.parts else ():
        own, change = matched_coverage(sweep, args.trials)
        print(f"Matched. {name}: {own:.1%} for a method, {change:.1%} for the change", flush=True)
    for name, design in DESIGNS.items() if "power" in args.parts else ():
        print(f"Power. {name}: {power_reached(*design, args.trials):.1%}", flush=True)


if __name__ == "__main__":
    main()
