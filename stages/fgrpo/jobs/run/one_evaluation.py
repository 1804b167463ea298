"""One model on one data set, with no workspace: the usual four jobs, in a folder of their own."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from fgrpo import layout
from fgrpo.config.names import BASE, job_key
from fgrpo.config.params import Params
from fgrpo.errors import InputError
from fgrpo.files import remove, write_text
from fgrpo.jobs.run.execute import execute, is_finished, sweep
from fgrpo.jobs.run.logs import logged
from fgrpo.jobs.specs import KINDS
from fgrpo.jobs.specs.sources import Sources
from fgrpo.jobs.store.earlier import set_aside
from fgrpo.jobs.store.manifest import read_manifest
from fgrpo.progress import Reporter

_STAGES = ("prepare", "start", "rollout", "eval")
_REUSED = ("start", "rollout")
"""The others are quick, and no cache is here to tell when a reader or a grader has changed."""


class OneEvaluation:
    def __init__(self, params: Params, root: Path) -> None:
        """`params` has one model and one data set, with absolute paths."""
        self._params, self.root = params, root
        (model,), (data,), sources = params.models, params.data, Sources(params, root)
        keys = {data, model, job_key(BASE, model, data)}
        try:
            planned = (job for stage in _STAGES for job in KINDS[stage].planned(params, sources))
            self.jobs = {job.stage: job for job in planned if job.key in keys}
        except InputError as error:
            raise InputError(str(error).removeprefix(f"{layout.PARAMS}: ")) from None

    def run(self, reporter: Callable[[str], AbstractContextManager[Reporter]]) -> None:
        # A server may hold other weights by now, so only an unfinished evaluation goes on.
        if self._params.runtime.servers and (self.root / self.jobs["eval"].manifest).exists():
            remove(self.root)
        for job in self.jobs.values():
            if job.stage in _REUSED and is_finished(job, self.root):
                continue
            set_aside(job, self.root)
            write_text(self.root / job.path, job.text())
            with reporter(job.stage) as report, logged(self.root, job.name):
                execute(self.root / job.path, self.root, self._params.runtime, report)
            sweep(self.root, lambda _: True)

    def output(self, stage: str) -> Path:
        """The folder of a job's results."""
        return self.root / next(iter(self.jobs[stage].outputs.values()))

    def details(self, stage: str) -> dict[str, Any]:
        return dict(read_manifest(self.root / self.jobs[stage].manifest)["details"])
