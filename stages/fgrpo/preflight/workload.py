"""How long jobs take, roughly."""

from collections.abc import Iterable

from fgrpo.pipeline.specs import Spec
from fgrpo.preflight.facts import Facts

LONG = 1e14
"""Parameters times tokens: about an hour of a processor core."""


def effort(jobs: Iterable[Spec], facts: Facts) -> int:
    """Parameters times tokens, summed over the jobs."""
    return sum(
        shape.parameters * (job.workload(facts).tokens or 0)
        for job in jobs
        if (model := facts.model_of(job)) and (shape := facts.shape(model))
    )
