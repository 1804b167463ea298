"""Starting from what exists of this run: a shorter or a longer one, finished or not."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from fgrpo import layout
from fgrpo.files import link, remove, to_json, write_text
from fgrpo.jobs.specs.job import Job
from fgrpo.jobs.store.earlier import Earlier, earlier_results
from fgrpo.jobs.store.graders import recorded_versions
from fgrpo.jobs.store.manifest import read_manifest
from fgrpo.model.narrowing import link_as
from fgrpo.train.checkpoint import STATE, state_folder, whole_states
from fgrpo.train.log import LOG, restore_log


def continue_earlier(job: Job, kept: Sequence[int], dtype: str) -> bool:
    """Leaves the job as if it had been killed at the furthest step that it can go on from.

    True if every kept checkpoint is then in place, without the optimiser's state at the last.
    """
    runs, last = _linked_runs(job), kept[-1]
    own = max(whole_states(job.scratch / STATE), default=0)
    checkpoints = {s: p for run in runs if run.gives(dtype) for s, p in run.checkpoints.items()}
    dropped = {step for run in runs for step in run.manifest["details"].get("dropped", ())}
    missing = min(set(kept) - checkpoints.keys() - dropped, default=last)
    starts: list[tuple[int, Path | None, Earlier]] = []
    for run in runs:
        states = _states(run)
        starts += [(step, state, run) for step, state in states.items() if own < step <= last]
        if own < last <= max([run.reach, *states]) and last in checkpoints:
            starts.append((last, None, run))
    # With its state, a step's own checkpoint can be written again.
    starts = [start for start in starts if start[0] <= missing]
    if starts:
        step, state, run = max(starts, key=lambda start: (start[0], bool(start[1])))
        _go_on_from(run, job)
        for held in (s for s in kept if s <= step and s in checkpoints):
            link_as(dtype, checkpoints[held], job.output("checkpoints") / layout.checkpoint(held))
        if state:
            link(state, state_folder(job, step))
    remove(job.scratch / "earlier")
    return bool(starts) and not state


def _linked_runs(job: Job) -> list[Earlier]:
    """Under names of this job's own, since another job may delete them."""
    graders, runs = read_manifest(job.work / layout.RECORD)["graders"], []
    for number, run in enumerate(earlier_results(job)):
        folder = job.scratch / "earlier" / str(number)
        # A run stays valid after a grader's correction, but a new one does not copy it.
        ours = run.manifest["spec"]["key"] == job.spec.key
        valid = ours or recorded_versions(run.manifest, job.root) == graders
        if valid and run.take(folder, job.root):
            runs.append(run._replace(outputs={role: folder / role for role in run.outputs}))
    return runs


def _states(run: Earlier) -> dict[int, Path]:
    if "scratch" in run.outputs:
        return whole_states(run.outputs["scratch"] / STATE)
    held = run.reach and (run.outputs["run"] / STATE).exists()
    return {run.reach: run.outputs["run"] / STATE} if held else {}


def _go_on_from(run: Earlier, job: Job) -> None:
    for folder in (job.scratch / STATE, job.output("checkpoints"), job.scratch / LOG):
        remove(folder)
    if run.reach:
        restore_log(job.scratch, run.outputs["run"], run.outputs["steps"])
    else:
        shutil.copy(run.outputs["scratch"] / LOG, job.scratch)
    record = read_manifest(job.work / layout.RECORD)
    record["graders"] = recorded_versions(run.manifest, job.root)
    write_text(job.work / layout.RECORD, to_json(record))
    state = "finished" if run.reach else "unfinished"
    job.report.note(f"Continuing the {state} run {run.manifest['spec']['key']}.")
