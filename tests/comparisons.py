"""Comparisons of counts that a test writes out."""

from itertools import product

import numpy as np

from fgrpo.compare.load.study import RunRecord, study_of
from fgrpo.compare.testing.build import compare
from fgrpo.config.compare import Compare
from fgrpo.formats.counts import ProblemCounts
from fgrpo.formats.results import Results


def run_of(n=16, **benchmarks):
    """Each benchmark's correct counts, by problem or as [seed, problem]."""
    return Results(
        [
            ProblemCounts(name, f"p{i:03}", str(seed), n, int(correct))
            for name, table in benchmarks.items()
            for seed, row in enumerate(np.atleast_2d(table))
            for i, correct in enumerate(row)
        ]
    )


def record_of(baseline, run, **settings):
    return compare(study_of({"a": baseline, "b": run}, [("a", "b")], Compare(**settings)))


def compared(baseline, run, **settings):
    """The comparison as `--format json` prints it."""
    return record_of(baseline, run, **settings).as_dict()


def study_runs(methods, rates, seeds=3, steps=(), problems=40, n=64):
    """A made-up sweep: runs and their records. Training raises pass@1, and loses some problems."""
    rng = np.random.default_rng(0)
    ease = rng.normal(-1, 1.2, problems)
    runs = {"base": run_of(n, x=rng.binomial(n, 1 / (1 + np.exp(-ease))))}
    runs["base"].start_model = True
    records = {"base": RunRecord(starts=("base-m",))}
    for (method, loss), (i, lr) in product(methods.items(), enumerate(rates)):
        training = {"method": method, "lr": lr, "prompts": 32}
        luck = rng.normal(0, 1, (seeds, problems))
        for step in (100, *steps):
            progress = (lr / max(rates) * step / 100) ** 0.5
            logits = ease + progress * (3 + loss * (luck + ease + 1))
            name = f"{method}_lr{i}" + f":{step}" * (step != 100)
            runs[name] = run_of(n, x=rng.binomial(n, 1 / (1 + np.exp(-logits))))
            records[name] = RunRecord(training, starts=("base-m",), step=step)
    return runs, records


def studied(runs, records, **settings):
    baseline, *others = (name for name in runs if name != "base" and ":" not in name)
    pairs = [(baseline, run) for run in ["base", *others]]
    return compare(study_of(runs, pairs, Compare(**settings), records))
