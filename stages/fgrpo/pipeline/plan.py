"""From validated settings to the specs of jobs."""

from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from fgrpo.config.params import Params
from fgrpo.pipeline.sources import Sources
from fgrpo.pipeline.specs import KINDS, Spec


class Plan:
    """Every job of a workspace. Planning reads no artifact and needs no network."""

    def __init__(self, params: Params, root: Path) -> None:
        self.params, sources = params, Sources(params, root)
        self.jobs = [job for kind in KINDS.values() for job in kind.planned(params, sources)]
        self._by_key = {(job.stage, job.key): job for job in self.jobs}
        self._makers = {path: job for job in self.jobs for path in job.outputs.values()}

    def job(self, stage: str, key: str) -> Spec:
        return self._by_key[stage, key]

    def drift_jobs(self, run: str) -> list[Spec]:
        return [job for job in self.jobs if job.stage == "drift" and job.parts.run == run]

    def upstream(self, job: Spec) -> list[Spec]:
        """The jobs whose outputs, or files inside them, this one reads."""
        return [
            self._makers.get(path) or self._makers[str(PurePosixPath(path).parent)]
            for path in job.inputs.values()
        ]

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
