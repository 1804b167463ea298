"""From validated settings to the specs of jobs, and which of those jobs are stale."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from fgrpo.config.params import Params
from fgrpo.files import digest
from fgrpo.jobs.migrate import migrate
from fgrpo.jobs.specs import KINDS, Spec, TrainSpec, parse_spec
from fgrpo.jobs.specs.base import LiveSettings, written
from fgrpo.jobs.specs.sources import UserFiles
from fgrpo.jobs.store.keys import read_key
from fgrpo.jobs.store.results import Store


class Plan:
    """Every job of a workspace, each after those that it reads. Planning needs no network."""

    def __init__(self, params: Params, root: Path) -> None:
        migrate(root)
        self.params, self.root, self._files = params, root, UserFiles(params, root)
        self.look_again()
        planned = [job for kind in KINDS.values() for job in kind.planned(params, self._files)]
        self._by_key: dict[tuple[str, str], Spec] = {}
        read = [job.checkpoint for job in planned if job.checkpoint]
        for job in map(self._as_stored, planned):
            if job.samples and job.grades:
                steps = [checkpoint.step for checkpoint in read if checkpoint.policy == job.key]
                live = LiveSettings(grading=params.grading, steps=steps)
                job = job.model_copy(update={"live": live})
            self._by_key[job.stage, job.key] = job
        self.jobs = list(self._by_key.values())
        self._makers = {p: job for job in self.jobs for p in (job.manifest, *job.outputs.values())}

    def look_again(self) -> None:
        """Forgets what was found in the store, since jobs may have run."""
        self.store = Store(self.root, self.params.runtime)
        self.stored_steps = cache(self._stored_steps)

    def job(self, stage: str, key: str) -> Spec:
        return self._by_key[stage, key]

    def drift_jobs(self, run: str) -> list[Spec]:
        return [job for job in self.jobs if job.stage == "drift" and job.parts.run == run]

    def upstream(self, job: Spec) -> list[Spec]:
        """The jobs that must be up to date before this one."""
        if wanted := job.checkpoint:
            stored = self.stored_steps(wanted.policy)
            if stored is None or (wanted.step not in stored and self.store.why_stale(job)):
                return [*self._makers_of(job), self.job("train", wanted.policy)]
        return self._makers_of(job)

    def with_ancestors(self, targets: Iterable[Spec]) -> list[Spec]:
        """The targets and all that they need, each job after its inputs."""
        needed: set[str] = set()
        pending = list(targets)
        while pending:
            job = pending.pop()
            if job.name not in needed:
                needed.add(job.name)
                pending += self.upstream(job)
        return [job for job in self.jobs if job.name in needed]

    def stale(self, jobs: Sequence[Spec]) -> dict[str, str]:
        """Why each job that has to run does, by name. `jobs` must hold its own ancestors."""
        reasons: dict[str, str] = {}
        for job in jobs:
            waits = next((up for up in self.upstream(job) if up.name in reasons), None)
            if reason := f"after {waits.name}" if waits else self.store.why_stale(job):
                reasons[job.name] = reason
        return reasons

    def pending(self) -> list[Spec]:
        reasons = self.stale(self.jobs)
        return [job for job in self.jobs if job.name in reasons]

    def _makers_of(self, job: Spec) -> list[Spec]:
        """The jobs whose outputs, or files inside them, this one reads."""
        paths = job.inputs.values()
        return [self._makers.get(path) or self._makers[path.rpartition("/")[0]] for path in paths]

    def _as_stored(self, job: Spec) -> Spec:
        """The spec that a job last had, if only settings with no effect have changed since."""
        made = self.store.manifest(job.manifest).get("spec")
        if made == written(job):
            return job
        for raw in (made or {}, read_key(self.root / job.path)):
            with suppress(ValueError, KeyError, TypeError):
                stored, planned = parse_spec(raw), job.canonical()
                same = raw is made and self._files.upgrade.same_specs.get(job.name)
                if stored.canonical() == planned or same == digest(planned):
                    return stored
        return job

    def _stored_steps(self, policy: str) -> list[int] | None:
        """The steps of a run's stored checkpoints, or None if what it trains from will change."""
        run = self.job("train", policy)
        assert isinstance(run, TrainSpec)
        if self.stale(self.with_ancestors(self._makers_of(run))):
            return None
        return self.store.stored_steps(*run.at(0))
