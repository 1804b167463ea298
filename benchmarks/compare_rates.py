"""How often each of compare's tests rejects in simulation: with no true difference, and with one.

    python benchmarks/compare_rates.py

A problem's chance of success is the sigmoid of a sum of normal terms: its difficulty, and whichever
of a scenario's kinds of noise are on. The true difference is 0.5 added to the run's logits.
"""

import argparse
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fgrpo.compare.load.pairing import Benchmark
from fgrpo.compare.load.study import Study
from fgrpo.compare.record import TESTS
from fgrpo.compare.testing.significance import changes
from fgrpo.config.compare import Compare
from fgrpo.formats.counts import ProblemCounts
from fgrpo.stats.result import Counts, SeedCounts

N, EFFECT, AT_ONCE = 256, 0.5, 100


class Scenario(NamedTuple):
    problems: int = 30
    k: int = 1
    benchmarks: int = 1
    seeds: tuple[int, int] = (1, 1)
    """Of the baseline and the run. 0 is a start model."""
    tied: float = 0.0
    """The share of problems that no model ever solves."""
    by_problem: float = 1.0
    """The noise of one checkpoint's logit on one problem."""
    by_seed: tuple[float, float] = (0.0, 0.0)
    """The noise of one checkpoint's logit on all problems at once."""
    skewed: bool = False
    """The run gains a little on most problems, and loses as much in all on a tenth of them."""

    def null_holds(self, test: str) -> bool:
        """Whether, with no effect, the answer to this test's question really is no difference."""
        if test == "subsampling":
            return not (self.by_problem or any(self.by_seed) or self.skewed)
        return test == "seeds" or not any(self.by_seed)


SHAKY = (0.3, 0.3)
SCENARIOS = {
    "One model sampled twice": Scenario(by_problem=0),
    "30 problems": Scenario(),
    "30 problems, pass@64": Scenario(k=64),
    "200 problems": Scenario(200),
    "30 problems, 80% tied": Scenario(tied=0.8),
    "200 problems, 90% tied, pass@64": Scenario(200, k=64, tied=0.9),
    "Average of 3 × 30 problems, pass@64": Scenario(k=64, benchmarks=3),
    "3 seeds": Scenario(seeds=(3, 3)),
    "3 seeds, 80% tied, pass@64": Scenario(k=64, seeds=(3, 3), tied=0.8),
    "3 seeds that differ in quality": Scenario(seeds=(3, 3), by_seed=SHAKY),
    "2 such seeds": Scenario(seeds=(2, 2), by_seed=SHAKY),
    "3 such seeds against 5": Scenario(seeds=(5, 3), by_seed=SHAKY),
    "3 erratic seeds against 3 steady ones": Scenario(seeds=(3, 3), by_problem=0, by_seed=(0, 0.2)),
    "3 seeds against a start model": Scenario(seeds=(0, 3), by_problem=0),
    "30 problems, rare large losses": Scenario(by_problem=0, skewed=True),
    "200 problems, rare large losses": Scenario(200, by_problem=0, skewed=True),
}


def trial(case: Scenario, effect: float, rng: np.random.Generator) -> Iterator[list[SeedCounts]]:
    """The baseline's sides, one a benchmark, and then the run's."""
    shape = (case.benchmarks, 1, case.problems)
    difficulty = rng.normal(-2, 2.5, shape) - 100 * (rng.random(shape) < case.tied)
    for is_run, (seeds, by_seed) in enumerate(zip(case.seeds, case.by_seed, strict=True)):
        size = (case.benchmarks, max(1, seeds), case.problems)
        noise = rng.normal(0, case.by_problem, size) + rng.normal(0, by_seed, (size[1], 1))
        rates = expit(difficulty + noise + effect * is_run)
        if case.skewed:  # scaled, so that the gain of 1/9 fits
            rates *= 0.9 * (np.where(rng.random(shape) < 0.1, 0, 1 / 0.9) if is_run else 1)
        n = np.full(case.problems, N)
        yield [[Counts(n, seed) for seed in side] for side in rng.binomial(N, rates)]


def rates(case: Scenario, effect: float, trials: int, subsampling: bool = True) -> dict[str, float]:
    """The share of trials with p < 0.05, for each test that applies."""
    rng, rows = np.random.default_rng(0), []
    settings = Compare(k=[case.k], m=N // 4 if subsampling else N)
    problems = [ProblemCounts("", str(i), "", N, 0) for i in range(case.problems)]
    # A hundred trials make one table of pairs, and go through the code that the command uses.
    for table in range(trials // AT_ONCE):
        pairs = [(f"baseline {i}", f"run {i}") for i in range(AT_ONCE)]
        runs = {
            name: sides
            for pair in pairs
            for name, sides in zip(pair, trial(case, effect, rng), strict=True)
        }
        seeds = {name: list(map(str, range(len(sides[0])))) for name, sides in runs.items()}
        benchmarks = [
            Benchmark(f"{table}.{i}", problems, {name: runs[name][i] for name in runs}, seeds)
            for i in range(case.benchmarks)
        ]
        averages = {"all": [b.name for b in benchmarks]} if case.benchmarks > 1 else {}
        starts = [] if case.seeds[0] else [baseline for baseline, _ in pairs]
        rows += changes(Study(benchmarks, averages, pairs, starts, settings))[-AT_ONCE:]
    return {
        test: float(np.mean([row.tests[test].p < 0.05 for row in rows])) for test in rows[0].tests
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=2000, help="a quarter as many for power")
    trials = max(4 * AT_ONCE, parser.parse_args().trials)
    print("| Scenario | Resampling | Problems | Seeds |\n| --- | --- | --- | --- |")
    for name, case in SCENARIOS.items():
        null, power = rates(case, 0, trials), rates(case, EFFECT, trials // 4)
        cells = dict.fromkeys(TESTS, "")
        for test in null:
            shown = f"{100 * null[test]:.1f}"
            cells[test] = f"{shown} / {100 * power[test]:.0f}"
            cells[test] = cells[test] if case.null_holds(test) else f"({shown})"
        print(f"| {name} | {' | '.join(cells.values())} |", flush=True)


if __name__ == "__main__":
    main()
