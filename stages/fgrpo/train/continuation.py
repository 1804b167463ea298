"""Starting from a finished run that is a shorter version of this one."""

from collections.abc import Sequence

from fgrpo.files import link, remove
from fgrpo.pipeline import layout
from fgrpo.pipeline.earlier import earlier_results
from fgrpo.pipeline.job import Job
from fgrpo.train.checkpoint import STATE, state_folder
from fgrpo.train.log import restore_log


def continue_earlier(job: Job, kept: Sequence[int]) -> None:
    """Leaves the job as if it had been killed at the step where that run ended."""
    if any((job.scratch / STATE).glob("*")):
        return
    folder = job.scratch / "earlier"
    for earlier in sorted(earlier_results(job), key=lambda e: -e.manifest["details"]["steps"]):
        details = earlier.manifest["details"]
        needed = [step for step in kept if step <= details["steps"]]
        fits = details["steps"] <= kept[-1] and set(needed) <= set(details["checkpoints"])
        if fits and earlier.take(folder, job.root):
            remove(job.output("checkpoints"))
            for name in map(layout.checkpoint, needed):
                link(folder / "checkpoints" / name, job.output("checkpoints") / name)
            restore_log(job.scratch, folder / "run", folder / "steps")
            link(folder / "run" / STATE, state_folder(job, details["steps"]))
            job.report.note(f"Continuing the finished run {earlier.manifest['spec']['key']}.")
            break
    remove(folder)
