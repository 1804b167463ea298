"""Says which jobs a command needs, and has the scheduler bring them up to date."""

import shutil
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import typer

from fgrpo import layout
from fgrpo.errors import InputError, JobError
from fgrpo.files import write_text
from fgrpo.jobs import params_file
from fgrpo.jobs.check.checks import Checks
from fgrpo.jobs.listing import listing_edits
from fgrpo.jobs.params_file import Overrides
from fgrpo.jobs.scheduler.loop import Scheduler
from fgrpo.jobs.specs import Spec
from fgrpo.jobs.specs.keys import written
from fgrpo.jobs.store.cache import Cache
from fgrpo.jobs.store.claims import Claims
from fgrpo.jobs.store.manifest import read_manifest
from fgrpo.jobs.store.unfinished import progress_of
from fgrpo.jobs.workspace import INDIRECT_STAGES, Workspace
from fgrpo_cli.output.console import say, waiting

_POLL_SECONDS = 2


class Driver:
    def __init__(
        self, workspace: Workspace, overrides: Overrides, edits: Overrides | None = None
    ) -> None:
        """`edits` are saved to params.yaml; `overrides` hold for this command alone."""
        self.workspace, self._edits = workspace, edits or {}
        self._overrides = overrides | self._edits
        self.checks = Checks(workspace, workspace.params(self._overrides))
        self.plan = self.checks.plan

    def stale(self, jobs: Sequence[Spec], cache: Cache) -> dict[str, str]:
        """Why each job is not up to date, by name. `jobs` must hold its own ancestors."""
        reasons: dict[str, str] = {}
        for job in jobs:
            waits = next((up for up in self.plan.upstream(job) if up.name in reasons), None)
            if reason := f"after {waits.name}" if waits else cache.why_stale(job):
                reasons[job.name] = reason
        return reasons

    def pending(self) -> list[Spec]:
        reasons = self.stale(self.plan.jobs, Cache(self.workspace))
        return [job for job in self.plan.jobs if job.name in reasons]

    def ensure(self, targets: Iterable[Spec], dry_run: bool) -> None:
        """A dry run ends the command here, once it has said what would run."""
        jobs = self.plan.with_ancestors(targets)
        with waiting("Finding what is up to date"):
            cache = self._cache = Cache(self.workspace)
            reasons = self.stale(jobs, cache) if dry_run else self._claim(jobs, cache)
        with self._registered(jobs, dry_run):
            if reasons:
                say(f"{'Would' if dry_run else 'Will'} run, or restore from the cache:")
            else:
                say("Nothing to run: everything is up to date.")
            for job in (job for job in jobs if job.name in reasons):
                begun = progress_of(job, self.workspace.root)
                say(f"  {job.name} ({'begun earlier' if begun else reasons[job.name]})")
            if dry_run:
                self.checks.dry_run([job for job in jobs if job.name in reasons])
                raise typer.Exit
            if not reasons:
                return
            self._run(jobs, reasons, cache)
        # A run that was trained again may have other weights, which shows only now.
        readers = [job for job in jobs if job.checkpoint and job.name not in reasons]
        if any(map(cache.why_stale, readers)):
            self._edits = {}
            self.plan.stored_steps.cache_clear()
            self.ensure(jobs, dry_run)

    def record_plan(self) -> None:
        """Once every job is done, leaves what the planning stages of `dvc repro` would have."""
        workspace, jobs = self.workspace, self.plan.jobs
        with workspace.lock():
            if Checks(workspace, workspace.params(self._overrides)).plan.jobs != jobs:
                return  # params.yaml has changed meanwhile, and other specs may be in use
            workspace.write_plan(jobs)
            for stage in INDIRECT_STAGES:
                workspace.write_stage_inputs(stage)
        self._cache.record_planning()
        if others := self._cache.other_stages:
            say(f"dvc.yaml has stages of your own, which `dvc repro` runs: {', '.join(others)}")

    def details(self, job: Spec) -> dict[str, Any]:
        """What a finished job recorded in its manifest."""
        return dict(read_manifest(self.workspace.root / job.manifest)["details"])

    def _claim(self, jobs: Sequence[Spec], cache: Cache) -> dict[str, str]:
        """Waits until no one else makes these jobs, or uses the results that they would replace."""
        self._claims, waiting_for = Claims(self.workspace.root), None
        reasons = self.stale(jobs, cache)
        while True:
            busy = self._claims.take((job.name for job in jobs), reasons)
            planned = [
                j for j in jobs if j.name in reasons and (self.workspace.root / j.path).exists()
            ]
            if not busy and planned and cache.repro_is_running():
                busy = "dvc repro"
                self._claims.release()
            if busy:
                if busy != waiting_for:
                    say(f"Waiting for {busy}, which another process is running or using.")
                waiting_for = busy
                time.sleep(_POLL_SECONDS)
            cache.reload()
            claimed, reasons = reasons, self.stale(jobs, cache)
            if not busy and reasons.keys() <= claimed.keys():
                return reasons

    def _run(self, jobs: Sequence[Spec], stale: Collection[str], cache: Cache) -> None:
        cache.reload()
        pending = [job for job in jobs if job.name in stale]
        self.checks.before_anything(pending)
        check, finished = self.checks.before_long_work, self._claims.share
        try:
            Scheduler(pending, self.plan, cache, check, finished).run()
        except KeyboardInterrupt:
            say("Stopped. The same command resumes from what was last saved.")
            raise
        for job in jobs:  # `dvc repro` takes no claims, and may have started meanwhile
            made = read_manifest(self.workspace.root / job.manifest)["spec"]
            if made != written(job):
                raise JobError(f"Another process replaced {job.name}. Run this command again.")

    @contextmanager
    def _registered(self, jobs: Sequence[Spec], dry_run: bool) -> Iterator[None]:
        """DVC takes its list of jobs from params.yaml, so new ones have to be written there."""
        path = self.workspace.root / layout.PARAMS
        with self.workspace.lock():
            edits = listing_edits(self.workspace, self._edits, self._overrides, jobs)
            for key, value in edits.items():
                say(f"{'Would set' if dry_run else 'Setting'} {key} in {layout.PARAMS}: {value}")
            before = path.read_bytes()
            if edits:
                with TemporaryDirectory() as trial:  # saving can be refused too
                    params_file.save(Path(shutil.copy(path, trial)) if dry_run else path, edits)
            after = path.read_bytes()
        try:
            yield
        except (InputError, JobError) as error:
            # A job that can never finish would stop every later `dvc repro`.
            with self.workspace.lock():
                if isinstance(error, InputError) and before != after == path.read_bytes():
                    write_text(path.resolve(), before.decode())
                    say(f"{layout.PARAMS} is as it was before this command.")
                elif before != after:
                    say(f"{layout.PARAMS} keeps {', '.join(edits)}; undo that to give the job up.")
            raise
