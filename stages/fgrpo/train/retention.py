"""Writing a run's checkpoints as it goes, and keeping the latest."""

from collections.abc import Callable
from pathlib import Path

from fgrpo.files import remove
from fgrpo.pipeline import layout
from fgrpo.pipeline.earlier import spare
from fgrpo.pipeline.job import Job
from fgrpo.pipeline.manifest import read_manifest
from fgrpo.pipeline.specs import TrainSpec
from fgrpo.pipeline.specs.base import Directions
from fgrpo.train.schedule import checkpoint_steps, kept_checkpoints


class Retention:
    def __init__(self, spec: TrainSpec, job: Job, problems: int) -> None:
        self._job, self._train = job, spec.train
        self._regular = set(checkpoint_steps(spec.train, problems))
        self._asked_for = set(job.ranks.once(lambda: Directions.read(job.work.parent).steps))
        self.kept = kept_checkpoints(spec.train, problems)
        """The steps of those that the finished run has."""

    def due(self, step: int) -> bool:
        return step in self._regular or step in self._asked_for

    def has(self, step: int) -> bool:
        return self._job.ranks.once(lambda: step in layout.by_step(self._job.output("checkpoints")))

    def write(self, step: int, save: Callable[[Path], None]) -> None:
        """It appears whole, since other jobs may read it at any time."""
        save(staged := self._job.scratch / layout.checkpoint(step))
        self._job.ranks.once(lambda: self._file(step, staged))

    def prune(self) -> None:
        self._job.ranks.once(self._prune)

    def _file(self, step: int, staged: Path) -> None:
        target = self._job.output("checkpoints") / staged.name
        target.parent.mkdir(exist_ok=True)
        self._discard(target)
        staged.rename(target)

    def _prune(self) -> None:
        job, present = self._job, layout.by_step(self._job.output("checkpoints"))
        latest = sorted(present.keys() & self._regular)[-(self._train.keep_checkpoints or 0) :]
        for step in present.keys() - set(latest):
            if step in Directions.read(job.work.parent).steps:  # perhaps asked for just now
                spare(present[step], read_manifest(job.work / layout.RECORD), job.root)
            self._discard(present[step])

    def _discard(self, checkpoint: Path) -> None:
        remove(discarded := self._job.scratch / "discarded")
        if checkpoint.exists():
            remove(checkpoint.rename(discarded))
