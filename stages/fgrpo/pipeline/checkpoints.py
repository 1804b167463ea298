"""Finding a run's checkpoint wherever it is: published, set aside, or in a job that goes on."""

from collections.abc import Mapping
from pathlib import Path

from fgrpo.errors import InputError
from fgrpo.files import Checksums, remove
from fgrpo.model.narrowing import link_as
from fgrpo.pipeline import layout
from fgrpo.pipeline.earlier import Earlier, of_course
from fgrpo.pipeline.job import Job
from fgrpo.pipeline.specs import Spec, TrainSpec
from fgrpo.pipeline.specs.base import PARENT


def stored_steps(run: Spec, root: Path) -> list[int]:
    assert isinstance(run, TrainSpec)
    return _steps(_stored(run.course(), run.train.checkpoint_dtype, run.inputs, root))


def no_checkpoint(policy: str, step: int, kept: list[int]) -> InputError:
    advice = f"It kept the steps {', '.join(map(str, kept))}" if kept else "Train it first"
    return InputError(f"{policy} has no checkpoint at step {step}. {advice}.")


def fetch_checkpoint(job: Job, target: Path) -> int:
    """Links the checkpoint that the job's spec names, and gives its step."""
    wanted, roles, folder = job.spec.checkpoint, job.spec.inputs, job.scratch / "parent"
    assert wanted
    inputs = {role.removeprefix(PARENT): roles[role] for role in roles if role.startswith(PARENT)}
    runs = _stored(wanted.course, wanted.dtype, inputs, job.root)
    for run in runs:
        if wanted.step in run.checkpoints and run.only_checkpoints().take(folder, job.root):
            link_as(wanted.dtype, folder / "checkpoints" / layout.checkpoint(wanted.step), target)
            remove(folder)
            return wanted.step
    raise no_checkpoint(wanted.policy, wanted.step, _steps(runs))


def _stored(course: str, dtype: str, inputs: Mapping[str, str], root: Path) -> list[Earlier]:
    checksum = Checksums(root / layout.CHECKSUMS)
    try:
        checksums = {role: checksum(root / path) for role, path in inputs.items()}
    except FileNotFoundError:
        return []
    return [run for run in of_course("train", course, checksums, root) if run.gives(dtype)]


def _steps(runs: list[Earlier]) -> list[int]:
    return sorted({step for run in runs for step in run.checkpoints})
