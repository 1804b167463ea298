"""Writing a run's checkpoints as it goes, and keeping the latest."""

from collections.abc import Callable
from pathlib import Path

from fgrpo import layout
from fgrpo.files import flush, remove
from fgrpo.jobs.specs import TrainSpec
from fgrpo.jobs.specs.job import Details, Job
from fgrpo.model.narrowing import link_as
from fgrpo.train.schedule import checkpoint_steps, kept_checkpoints


class Retention:
    def __init__(self, spec: TrainSpec, job: Job, problems: int) -> None:
        self._job, self._train = job, spec.train
        self._regular = set(checkpoint_steps(spec.train, problems))
        self._asked_for = set(job.ranks.once(job.requested_steps))
        self.kept = kept_checkpoints(spec.train, problems)
        """The steps of those that the finished run has."""

    def due(self, step: int) -> bool:
        return step in self._regular or step in self._asked_for

    def present(self) -> list[int]:
        return self._job.ranks.once(lambda: list(layout.by_step(self._job.output("checkpoints"))))

    def write(self, step: int, save: Callable[[Path], None]) -> None:
        """It appears whole, since other jobs may read it at any time."""
        self._job.report.phase("Saving a checkpoint")
        save(staged := self._job.scratch / layout.checkpoint(step))
        self._job.ranks.once(lambda: self._file(step, staged))

    def prune(self) -> None:
        self._job.ranks.once(self._prune)

    def describe(self) -> Details:
        """A run that went on from a cleaned one lacks what that had dropped."""
        present = [step for step in self.present() if step in self.kept]
        dropped = [step for step in self.kept if step not in present]
        return {"checkpoints": present} | ({"dropped": dropped} if dropped else {})

    def _file(self, step: int, staged: Path) -> None:
        target = self._job.output("checkpoints") / staged.name
        link_as(self._train.checkpoint_dtype, staged, ready := staged.with_name("checkpoint"))
        remove(staged)
        flush(ready)
        target.parent.mkdir(exist_ok=True)
        self._discard(target)
        ready.rename(target)

    def _prune(self) -> None:
        job, present = self._job, layout.by_step(self._job.output("checkpoints"))
        latest = sorted(present.keys() & self._regular)[-(self._train.keep_checkpoints or 0) :]
        for step in present.keys() - {*latest, *job.requested_steps()}:
            self._discard(present[step])

    def _discard(self, checkpoint: Path) -> None:
        remove(discarded := self._job.scratch / "discarded")
        if checkpoint.exists():
            remove(checkpoint.rename(discarded))
