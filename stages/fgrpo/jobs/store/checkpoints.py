"""Finding a run's checkpoint wherever it is: published, set aside, or in a job that goes on."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fgrpo import layout
from fgrpo.errors import InputError
from fgrpo.files import Checksums, remove
from fgrpo.jobs.specs import Spec
from fgrpo.jobs.specs.base import CHECKPOINT, PARENT, Checkpoint
from fgrpo.jobs.specs.job import Job
from fgrpo.jobs.store.earlier import Earlier, on_disk
from fgrpo.jobs.store.manifest import find_manifest
from fgrpo.model.narrowing import link_as


def stored_steps(wanted: Checkpoint, inputs: dict[str, str], root: Path) -> list[int]:
    """All those of its run. `inputs` are those of a job that reads it."""
    runs = _runs(wanted, inputs, list(on_disk("train", root)), root)
    return sorted({step for run in runs if not _outdated(run, root) for step in run.checkpoints})


def no_checkpoint(policy: str, step: int, kept: list[int]) -> InputError:
    advice = f"It kept the steps {', '.join(map(str, kept))}" if kept else "Train it first"
    return InputError(f"{policy} has no checkpoint at step {step}. {advice}.")


def fetch_checkpoint(job: Job, target: Path) -> int:
    """Links the checkpoint that the job's spec names, and gives its step."""
    wanted, inputs, folder = job.spec.checkpoint, job.spec.inputs, job.scratch / "parent"
    assert wanted
    for run in _holders(wanted, inputs, job.root):
        if not _outdated(run, job.root) and run.take(folder, job.root):
            link_as(wanted.dtype, folder / "checkpoints" / layout.checkpoint(wanted.step), target)
            remove(folder)
            return wanted.step
    raise no_checkpoint(wanted.policy, wanted.step, stored_steps(wanted, inputs, job.root))


def checkpoint_checksum(job: Spec, root: Path) -> str:
    """Training again can give other weights under the same spec, so they are in the job's key.

    A checkpoint that is gone or damaged is taken to be as it was when the job last ran.
    """
    assert job.checkpoint
    manifest, checksum = find_manifest(root / job.manifest), Checksums(root / layout.CHECKSUMS)
    known: str = manifest["checksums"]["inputs"].get(CHECKPOINT, "") if manifest else ""
    for run in _holders(job.checkpoint, job.inputs, root):
        if _outdated(run, root):
            known = "to be trained again"
            continue
        with suppress(OSError, KeyError):  # a run that goes on may just have dropped it
            found = checksum(run.checkpoints[job.checkpoint.step])
            if found == known or run.intact(root):
                return found
    return known


def _outdated(run: Earlier, root: Path) -> bool:
    """It started from a checkpoint that has other weights now."""
    began = run.manifest["checksums"]["inputs"].get(CHECKPOINT)
    return bool(began) and checkpoint_checksum(run.spec, root) not in ("", began)


def _holders(wanted: Checkpoint, inputs: dict[str, str], root: Path) -> Iterator[Earlier]:
    """The run itself before its twins, and then the furthest first."""

    def rank(run: Earlier) -> tuple[bool, int]:
        return run.manifest["spec"]["key"] == wanted.policy, run.reach

    runs = [
        run.only_checkpoints() for run in on_disk("train", root) if wanted.step in run.checkpoints
    ]
    return _runs(wanted, inputs, sorted(runs, key=rank, reverse=True), root)


def _runs(
    wanted: Checkpoint, inputs: dict[str, str], among: list[Earlier], root: Path
) -> Iterator[Earlier]:
    paths = {role.removeprefix(PARENT): inputs[role] for role in inputs if role.startswith(PARENT)}
    with suppress(FileNotFoundError):
        checksum = Checksums(root / layout.CHECKSUMS)
        checksums = {role: checksum(root / path) for role, path in paths.items()}
        yield from (
            r for r in among if r.follows(wanted.course, checksums) and r.gives(wanted.dtype)
        )
