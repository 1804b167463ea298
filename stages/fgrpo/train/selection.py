"""The select stage: which of a run's checkpoints becomes its weights."""

import json
from collections.abc import Sequence
from statistics import fmean

from fgrpo import layout
from fgrpo.errors import InputError
from fgrpo.files import link, remove
from fgrpo.jobs.specs import SelectSpec
from fgrpo.jobs.specs.job import Details, Job


def run(spec: SelectSpec, job: Job) -> Details:
    remove(job.output("weights"))
    if spec.checkpoint:
        link(job.checkpoint, job.output("weights"))
        return {"step": spec.step}
    steps = list(layout.by_step(job.input("checkpoints")))
    kept = f"It kept the steps {', '.join(map(str, steps))}"
    if "limit" in spec.inputs:
        limit = _best(list(layout.by_step(job.input("limit"))), spec.limit_scores, job)
        if not (steps := [step for step in steps if step <= limit]):
            raise InputError(
                f"{spec.key} has no checkpoint up to step {limit}, which select.not_after sets. "
                f"{kept}; see train.checkpoint_steps."
            )
    step = spec.step or _best(steps, spec.scores, job)
    if spec.scores or "limit" in spec.inputs:
        job.report.note(f"Selected step {step}.")
    link(job.input("checkpoints") / layout.checkpoint(step), job.output("weights"))
    return {"step": step}


def _best(steps: Sequence[int], scores: Sequence[str], job: Job) -> int:
    """The earliest with the best mean pass@1; with no scores, the last."""
    if not scores:
        return steps[-1]
    tables = [json.loads(job.input(role).read_bytes()) for role in scores]
    return max(steps, key=lambda step: fmean(table[str(step)] for table in tables))
