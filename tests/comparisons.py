"""Comparisons of counts that a test writes out."""

import numpy as np

from fgrpo.compare.build import compare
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


def compared(baseline, run, **settings):
    return compare({"a": baseline, "b": run}, [("a", "b")], Compare(**settings)).comparison
