"""From validated settings to the specs of jobs."""

import json
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from fgrpo.config.params import Params
from fgrpo.jobs.run.execute import is_finished
from fgrpo.jobs.specs import KINDS, SelectSpec, Spec, TrainSpec, parse_spec
from fgrpo.jobs.specs.base import Directions
from fgrpo.jobs.specs.keys import written
from fgrpo.jobs.specs.sources import Sources
from fgrpo.jobs.store.checkpoints import stored_steps
from fgrpo.jobs.store.manifest import read_manifest


class Plan:
    """Every job of a workspace. Planning needs no network."""

    def __init__(self, params: Params, root: Path) -> None:
        self.params, self._root, sources = params, root, Sources(params, root)
        planned = [job for kind in KINDS.values() for job in kind.planned(params, sources)]
        self._by_key: dict[tuple[str, str], Spec] = {}
        read = [job.checkpoint for job in planned if job.checkpoint]
        for job in map(self._as_filed, planned):
            if job.samples and job.grades:
                steps = [checkpoint.step for checkpoint in read if checkpoint.policy == job.key]
                directions = Directions(grading=params.grading, steps=steps)
                job = job.model_copy(update={"directions": directions})
            self._by_key[job.stage, job.key] = job
        self.jobs = list(self._by_key.values())
        self._makers = {path: job for job in self.jobs for path in job.outputs.values()}
        self.stored_steps = cache(self._stored_steps)

    def job(self, stage: str, key: str) -> Spec:
        return self._by_key[stage, key]

    def drift_jobs(self, run: str) -> list[Spec]:
        return [job for job in self.jobs if job.stage == "drift" and job.parts.run == run]

    def upstream(self, job: Spec) -> list[Spec]:
        """The jobs that must be up to date before this one."""
        if job.checkpoint and self._checkpoint_is_to_come(job):
            return [*self._makers_of(job), self.job("train", job.checkpoint.policy)]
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

    def _makers_of(self, job: Spec) -> list[Spec]:
        """The jobs whose outputs, or files inside them, this one reads."""
        return [
            self._makers.get(path) or self._makers[str(PurePosixPath(path).parent)]
            for path in job.inputs.values()
        ]

    def _as_filed(self, job: Spec) -> Spec:
        """A job keeps the spec that it ran under while the settings that act are the same."""
        for path in (job.manifest, job.path):
            with suppress(OSError, ValueError, KeyError, TypeError):
                stored = json.loads((self._root / path).read_bytes())
                filed = parse_spec(json.dumps(stored.get("spec", stored)))
                if filed == job or filed.essence() == job.essence() or self._released(filed, job):
                    return filed
        return job

    def _released(self, filed: Spec, job: Spec) -> bool:
        """Version 0.1.0 took a step from the finished run. That holds until the run changes."""
        if not isinstance(filed, SelectSpec) or filed.checkpoint or not job.checkpoint:
            return False
        run = self.job("train", job.checkpoint.policy)
        return bool(read_manifest(self._root / run.manifest)["spec"] == written(run))

    def _checkpoint_is_to_come(self, job: Spec) -> bool:
        assert job.checkpoint
        stored = self.stored_steps(job.checkpoint.policy)
        return stored is None or not (job.checkpoint.step in stored or self.finished(job))

    def _stored_steps(self, policy: str) -> list[int] | None:
        """Its checkpoints on disk, finished or not. None if what it trains from will change."""
        run = self.job("train", policy)
        ready = all(map(self.finished, self.with_ancestors(self._makers_of(run))))
        assert isinstance(run, TrainSpec)
        return stored_steps(*run.at(0), self._root) if ready else None

    def finished(self, job: Spec) -> bool:
        return is_finished(job, self._root)
