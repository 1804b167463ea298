"""What the commands do in a workspace: checking jobs, and bringing them up to date."""

import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from fgrpo import layout
from fgrpo.errors import DryRunEnded, InputError, JobError
from fgrpo.files import update_text, write_text
from fgrpo.jobs import params_file
from fgrpo.jobs.check.facts import LONG, Facts
from fgrpo.jobs.check.findings import Finding, report
from fgrpo.jobs.check.needs import missing
from fgrpo.jobs.listing import listing_edits
from fgrpo.jobs.params_file import Overrides
from fgrpo.jobs.plan import Plan
from fgrpo.jobs.run.records import device_seconds
from fgrpo.jobs.run.watch import progress_of
from fgrpo.jobs.scheduler.slurm import in_flight
from fgrpo.jobs.specs import KINDS, Spec
from fgrpo.jobs.specs.base import written
from fgrpo.jobs.specs.sources import Upgrade
from fgrpo.jobs.store.keys import write_keys, write_stage_inputs
from fgrpo.jobs.store.locks import Claims, plan_lock, recorded_by_dvc, sweep
from fgrpo.jobs.store.manifest import FORMAT, outdated_graders, read_manifest
from fgrpo.jobs.workspace import Workspace

if TYPE_CHECKING:
    from fgrpo.jobs.check.review import Estimate
    from fgrpo.jobs.store.cache import Cache

INDIRECT_STAGES = [stage for stage, kind in KINDS.items() if kind.indirect]
_POLL_SECONDS = 2


class Driver:
    def __init__(
        self, workspace: Workspace, overrides: Overrides, edits: Overrides | None = None
    ) -> None:
        """`edits` are saved to params.yaml; `overrides` hold for this command alone."""
        self.workspace, self.root, self._edits = workspace, workspace.root, edits or {}
        self._overrides, self._display = overrides | self._edits, workspace.display
        self.plan, self._has_run = workspace.plan(self._overrides), False

    def release(self) -> None:
        """Lets other commands replace the results. A command does so by ending."""
        if claims := getattr(self, "_claims", None):
            claims.release()

    @cached_property
    def cache(self) -> "Cache":
        from fgrpo.jobs.store.cache import Cache  # DVC takes a second to import

        return Cache(self.root)

    def stale(self, jobs: Sequence[Spec]) -> dict[str, str]:
        """Why each job has to run, including finished ones that DVC has not recorded yet."""
        self.workspace.ready_for_dvc()
        reasons, recorded = self.plan.stale(jobs), recorded_by_dvc(self.root)
        done = (job for job in jobs if job.name not in reasons)
        if unrecorded := [job.name for job in done if not recorded(self.root / job.manifest)]:
            self.cache.load()  # which refuses a damaged dvc.lock
        return reasons | dict.fromkeys(unrecorded, "not in dvc.lock")

    def status(self) -> list[dict[str, Any]]:
        """A row for each job: whether it is done, why not, how far it has got, and its cost."""
        with self._display.waiting("Finding what is up to date"):
            reasons, queued = self.stale(self.plan.jobs), {}
            with suppress(InputError, JobError):  # a cluster's workspace can be read away from it
                found = in_flight(self.root) if self.plan.params.runtime.slurm else {}
                queued = {
                    n: "queued" if q.state == "PENDING" else "running" for n, q in found.items()
                }
        notes, rows = Upgrade.read(self.root).notes, []
        for job in self.plan.jobs:
            reason, note = reasons.get(job.name), None
            progress = progress_of(job, self.root) if reason else None
            activity = progress and ("running" if progress.running else "interrupted")
            made = {} if reason else self.plan.store.manifest(job.manifest)
            if made and job.stage == "train":
                note = outdated_graders(self.root, job.key)
            elif made and made["format"] < FORMAT:
                note = notes.get(job.name)
            rows.append(
                {
                    "job": job.name,
                    "state": "stale" if reason else "done",
                    "reason": reason or "",
                    "activity": queued.get(job.name, activity),
                    "step": progress and progress.done,
                    "total": progress and progress.total,
                    "figures": progress.figures if progress else {},
                    "note": note,
                    "tokens": made["details"].get("tokens") if made else None,
                    "device_seconds": device_seconds(job, made, self.root) if made else None,
                }
            )
        return rows

    def ensure(self, targets: Iterable[Spec], dry_run: bool = False) -> None:
        """Brings jobs up to date, with all that they need. A dry run raises `DryRunEnded`."""
        jobs, say = self.plan.with_ancestors(targets), self._display.say
        with self._display.waiting("Finding what is up to date"):
            reasons = self.stale(jobs) if dry_run else self._claim(jobs)
        pending = [job for job in jobs if job.name in reasons]
        with self._registered(jobs, dry_run):
            if reasons:
                say(f"{'Would' if dry_run else 'Will'} run, or restore from the cache:")
            else:
                say("Nothing to run: everything is up to date.")
            for job in pending:
                begun = progress_of(job, self.root)
                say(f"  {job.name} ({'begun earlier' if begun else reasons[job.name]})")
            lacking = missing(self.plan.params, pending, self.root)
            report(lacking + Facts(self.plan).untrainable(pending), self._display)
            if dry_run:
                if any(job.uses_model for job in pending):
                    from fgrpo.jobs.check.review import review

                    report(review(pending, Facts(self.plan))[1], None)
                raise DryRunEnded
            if not pending:
                return
            self._run(jobs, pending)
        # A run that was trained again may have other weights, which shows only now.
        readers = [job for job in jobs if job.checkpoint and job.name not in reasons]
        if any(map(self.plan.store.why_stale, readers)):
            self._edits = {}
            self.ensure(jobs)

    def run_all(self, dry_run: bool = False) -> None:
        """Brings every job up to date, and leaves the workspace as `dvc repro` would have."""
        self.ensure(self.plan.jobs, dry_run)
        edited = (self.root / "dvc.yaml").stat().st_mtime > (self.root / "dvc.lock").stat().st_mtime
        if self._has_run or edited:
            with plan_lock(self.root):
                plan = self.workspace.plan(self._overrides)
                if plan.jobs != self.plan.jobs:
                    return  # params.yaml has changed meanwhile, and other keys may be in use
                self._write_plan(plan)
                for stage in INDIRECT_STAGES:
                    write_stage_inputs(stage, plan.store)
            # dvc.yaml gives these two whole folders as inputs, of which they read only a part.
            broad = [job for job in plan.jobs if job.name == job.stage]
            self.cache.load().record(broad, planning=True)
        if own := self.workspace.own_stages():
            names = ", ".join(own)
            self._display.say(f"dvc.yaml has stages of your own, which `dvc repro` runs: {names}")

    def write_plan(self, for_dvc: bool) -> None:
        """Does the `plan` stage. What the jobs lack is an error if DVC is about to run them."""
        recorded = recorded_by_dvc(self.root)
        with plan_lock(self.root):
            self.workspace.fill_in_defaults()
            self._write_plan(self.plan)
        sweep(self.root, recorded)
        found = missing(self.plan.params, self.plan.pending(), self.root)
        report(found if for_dvc else [f._replace(level="warning") for f in found], self._display)

    def write_inputs(self, stage: str) -> None:
        """Does a `plan_*` stage. The one before training has the data and models to check."""
        if stage not in INDIRECT_STAGES:
            raise InputError(f"--inputs takes {' or '.join(INDIRECT_STAGES)}.")
        if stage == "train":
            self._check_long_work(self.plan.pending())
        with plan_lock(self.root):
            write_stage_inputs(stage, self.plan.store)

    def check(self) -> tuple[list["Estimate"], list[Finding]]:
        """What the jobs still to do will cost, and what they lack."""
        from fgrpo.jobs.check.review import review

        estimates, findings = review(jobs := self.plan.pending(), Facts(self.plan))
        return estimates, [*missing(self.plan.params, jobs, self.root), *findings]

    def details(self, job: Spec) -> dict[str, Any]:
        """What a finished job recorded in its manifest."""
        return dict(read_manifest(self.root / job.manifest)["details"])

    def _write_plan(self, plan: Plan) -> None:
        write_keys(plan.jobs, plan.store)
        runtime = self.workspace.params().runtime
        update_text(self.root / layout.RUNTIME, runtime.model_dump_json(indent=2))

    def _check_long_work(self, jobs: Sequence[Spec]) -> None:
        """Short work is left to fail by itself, which costs less than importing torch here."""
        report((facts := Facts(self.plan)).untrainable(jobs), None)  # a download may show it
        if facts.effort(jobs) >= LONG:
            from fgrpo.jobs.check.review import review

            estimates, findings = review(jobs, facts)
            self._display.estimates(estimates)
            report(findings, self._display)

    def _claim(self, jobs: Sequence[Spec]) -> dict[str, str]:
        """Waits until no one else makes these jobs, or uses the results that they would replace."""
        self._claims, waiting_for = Claims(self.root), None
        reasons: dict[str, str] = {}
        while True:
            busy = self._claims.take((job.name for job in jobs), reasons)
            planned = any(j.name in reasons and (self.root / j.path).exists() for j in jobs)
            if not busy and planned and self.cache.repro_is_running():
                busy = "dvc repro"
                self._claims.release()
            if busy:
                if busy != waiting_for:
                    self._display.say(
                        f"Waiting for {busy}, which another process is running or using."
                    )
                waiting_for = busy
                time.sleep(_POLL_SECONDS)
            self.plan.look_again()
            claimed, reasons = reasons, self.stale(jobs)
            if not busy and reasons.keys() <= claimed.keys():
                return reasons

    def _run(self, jobs: Sequence[Spec], pending: Sequence[Spec]) -> None:
        from fgrpo.jobs.scheduler.loop import JobScheduler

        cache, check, self._has_run = self.cache.load(), self._check_long_work, True
        try:
            JobScheduler(pending, self.plan, cache, check, self._claims.share, self._display).run()
        except KeyboardInterrupt:
            self._display.say("Stopped. The same command resumes from what was last saved.")
            raise
        self.plan.look_again()
        for job in jobs:  # `dvc repro` takes no claims, and may have started meanwhile
            if self.plan.store.manifest(job.manifest).get("spec") != written(job):
                raise JobError(f"Another process replaced {job.name}. Run this command again.")

    @contextmanager
    def _registered(self, jobs: Sequence[Spec], dry_run: bool) -> Iterator[None]:
        """DVC takes its list of jobs from params.yaml, so new ones have to be written there."""
        path, say = self.root / layout.PARAMS, self._display.say
        with plan_lock(self.root):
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
            with plan_lock(self.root):
                if isinstance(error, InputError) and before != after == path.read_bytes():
                    write_text(path.resolve(), before.decode())
                    say(f"{layout.PARAMS} is as it was before this command.")
                elif before != after:
                    say(f"{layout.PARAMS} keeps {', '.join(edits)}; undo that to give the job up.")
            raise
