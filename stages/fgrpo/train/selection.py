"""The select stage: which of a run's checkpoints becomes its weights."""

import json
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean

from fgrpo import layout
from fgrpo.errors import InputError
from fgrpo.files import link, remove
from fgrpo.jobs.specs import SelectSpec
from fgrpo.jobs.specs.job import Details, Job
from fgrpo.jobs.store.checkpoints import fetch_checkpoint, no_checkpoint
from fgrpo.jobs.store.manifest import read_manifest


def run(spec: SelectSpec, job: Job) -> Details:
    if spec.checkpoint:
        return {"step": fetch_checkpoint(job, job.output("weights"))}
    steps = list(layout.by_step(job.input("checkpoints")))
    kept = f"It kept the steps {', '.join(map(str, steps))}"
    with suppress(OSError, ValueError):
        run = read_manifest(job.root / layout.manifest("train", spec.key))
        if run["details"].get("dropped"):
            job.report.note(
                f"Warning: `fgrpo clean` has dropped some of this run's checkpoints. {kept}. "
                f"To choose among all, train it again: dvc repro -s -f train@{spec.key}"
            )
    if "limit" in spec.inputs:
        limit = _best(list(layout.by_step(job.input("limit"))), spec.limit_scores, job)
        if not (steps := [step for step in steps if step <= limit]):
            raise InputError(
                f"{spec.key} has no checkpoint up to step {limit}, which select.not_after sets. "
                f"{kept}; see train.checkpoint_steps."
            )
    if spec.step and spec.step not in steps:
        raise no_checkpoint("The run", spec.step, steps)
    step = spec.step or _best(steps, spec.scores, job)
    if spec.scores or "limit" in spec.inputs:
        job.report.note(f"Selected step {step}.")
    remove(job.output("weights"))
    link(job.input("checkpoints") / layout.checkpoint(step), job.output("weights"))
    return {"step": step}


def _best(steps: Sequence[int], scores: Sequence[str], job: Job) -> int:
    """The earliest with the best mean pass@1; with no scores, the last."""
    if not scores:
        return steps[-1]
    tables = [json.loads(job.input(role).read_bytes()) for role in scores]
    return max(steps, key=lambda step: fmean(table[str(step)] for table in tables))
