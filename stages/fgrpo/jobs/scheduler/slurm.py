"""Jobs on a Slurm cluster. They outlive the command, and the next one finds them."""

import hashlib
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import typer

from fgrpo import layout
from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError, JobError, import_extra
from fgrpo.jobs.run.events import ENDINGS, Event, EventFile, failure_event
from fgrpo.jobs.run.execute import identity, input_checksums
from fgrpo.jobs.scheduler.devices import loads_model
from fgrpo.jobs.scheduler.slurm_task import NodeTask, resources
from fgrpo.jobs.specs import SimulateSpec, Spec
from fgrpo_cli.output.console import say

EVENT_SECONDS, QUEUE_SECONDS = 1, 10
_STOPPED = ("TIMEOUT", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL")
_FINAL = {
    "CANCELLED": "was cancelled",
    "DEADLINE": "missed its deadline",
    "OUT_OF_MEMORY": "ran out of memory; raise runtime.slurm.memory_gb",
}
_ENDED = (*_STOPPED, *_FINAL, "COMPLETED", "FAILED")
_CRASHES = 2


class Queued(NamedTuple):
    id: str
    state: str
    reason: str
    name: str
    workspace: str
    identity: str


@dataclass
class _Flight:
    job: Spec
    identity: str
    events: EventFile
    id: str = ""
    state: str = ""
    stops: int = 0
    crashes: int = 0
    inherited_end: bool = False
    """It was on its way out when this command found it, so a cancellation is an old one."""


def queued(root: Path) -> list[Queued]:
    """This workspace's jobs, with those that have just ended. It needs no accounting database."""
    lines = _call("squeue", "--me", "--noheader", "--states=all", "--format=%i|%T|%r|%j|%k")
    rows = [line.split("|") for line in lines.splitlines()]
    return [Queued(*row) for row in rows if len(row) == 6 and row[4] == _mark(root)]


def in_flight(root: Path) -> dict[str, Queued]:
    return {row.name: row for row in queued(root) if row.state not in _ENDED}


class SlurmPool:
    def __init__(self, root: Path, runtime: Runtime) -> None:
        self._root, self._runtime = root.resolve(), runtime
        self._submitit = import_extra("submitit", "slurm")
        self._found = in_flight(root)
        self._flights: dict[str, _Flight] = {}
        self._news: list[tuple[Spec, Event]] = []
        self._read_at = self._asked_at = time.monotonic()

    def wants(self, job: Spec) -> bool:
        """Not the short jobs, those that download, or one whose results only await publishing."""
        if not (loads_model(job, self._runtime) or job.grades or isinstance(job, SimulateSpec)):
            return False
        work = self._root / layout.work(job.stage, job.key) / self._identity(job)
        return not (work / layout.DONE).exists()

    def start(self, ready: Sequence[Spec]) -> list[Spec]:
        found = [job for job in ready if job.name in self._found]
        new = [job for job in ready if job.name not in self._found]
        if limit := self._runtime.jobs:
            new = new[: max(0, limit - len(self._flights) - len(found))]
        for job in found + new:
            events = EventFile(self._folder(job) / "events.jsonl")
            flight = self._flights[job.name] = _Flight(job, self._identity(job), events)
            if earlier := self._found.pop(job.name, None):
                self._adopt(flight, earlier)
            else:
                self._submit(flight)
        return found + new

    def poll(self) -> Iterator[tuple[Spec, Event]]:
        now = time.monotonic()
        if self._flights and now - self._read_at >= EVENT_SECONDS:
            rows = self._ask() if now - self._asked_at >= QUEUE_SECONDS else None
            for flight in list(self._flights.values()):
                # Read after asking, so that a job which has ended has had its last word.
                for event in _latest(flight.events.news()):
                    self._tell(flight, *event)
                if rows is not None and flight.job.name in self._flights:
                    self._follow(flight, rows.get(flight.id))
            self._read_at = now
        news, self._news = self._news, []
        return iter(news)

    def close(self, interrupted: bool) -> None:
        if not self._flights:
            return
        ids = [flight.id for flight in self._flights.values() if flight.id]
        ids += [row.id for row in self._found.values()]
        jobs = f"Slurm job{'s' * (len(ids) > 1)} {', '.join(ids)}"
        try:
            cancel = (
                interrupted and sys.stdin.isatty() and typer.confirm(f"Cancel {jobs}?", err=True)
            )
        except typer.Abort:  # a second Ctrl-C
            cancel = False
        if cancel:
            _call("scancel", *ids)
            say("Cancelled. The same command resumes them.")
        else:
            say(f"Leaving {jobs} to run. The same command finds them, and starts what follows.")

    def _submit(self, flight: _Flight) -> None:
        job, settings = flight.job, self._runtime.slurm
        assert settings
        flight.events.path.unlink(missing_ok=True)
        flight.events, flight.state = EventFile(flight.events.path), ""
        executor = self._submitit.SlurmExecutor(self._folder(job), settings.requeues)
        comment = f"{_mark(self._root)}|{flight.identity}"
        executor.update_parameters(**resources(job, self._runtime), comment=comment)
        task = NodeTask(self._root, job.name, job.path, self._runtime, flight.events.path)
        try:
            flight.id = executor.submit(task).job_id
        except self._submitit.core.utils.FailedJobError as error:
            said = "; ".join(str(error).replace("sbatch: error: ", "").strip().splitlines())
            advice = "Check runtime.slurm. Without GPUs, set runtime.device to cpu."
            self._tell(flight, *failure_event(InputError(f"Slurm refused it: {said}. {advice}")))
        else:
            self._tell(flight, "phase", f"Queued as Slurm job {flight.id}")

    def _adopt(self, flight: _Flight, row: Queued) -> None:
        if row.identity != flight.identity:
            text = f"Slurm job {row.id} is running it with other settings or inputs."
            self._tell(flight, "failure", f"{text} Wait for that, or run: scancel {row.id}")
            return
        flight.id, flight.inherited_end = row.id, row.state == "COMPLETING"
        self._tell(flight, "note", f"Found it in flight, as Slurm job {row.id}.")
        self._follow(flight, row)

    def _follow(self, flight: _Flight, row: Queued | None) -> None:
        state, name = row.state if row else "FAILED", f"Slurm job {flight.id}"
        if row and state not in _ENDED:
            if state == "PENDING":
                if flight.state not in ("", state):
                    self._tell(flight, "note", f"{name} was requeued, and will resume.")
                self._tell(flight, "phase", f"Queued as {name} ({row.reason})")
            flight.state = state
            flight.inherited_end &= state == "COMPLETING"
            return
        assert self._runtime.slurm
        flight.stops += state in _STOPPED
        flight.crashes += state == "FAILED"
        spent = flight.stops > self._runtime.slurm.requeues or flight.crashes > _CRASHES
        if state == "COMPLETED":
            self._tell(flight, "done")
        elif spent or (state in _FINAL and not flight.inherited_end):
            how = _FINAL.get(state, f"ended as {state} once too often")
            logs = self._folder(flight.job)
            self._tell(flight, "failure", f"{name} {how}.\nIts output is in {logs}")
        else:
            self._tell(flight, "note", f"{name} ended as {state}. Requeueing it, to resume.")
            flight.inherited_end = False
            self._submit(flight)

    def _ask(self) -> dict[str, Queued] | None:
        self._asked_at = time.monotonic()
        try:
            return {row.id: row for row in queued(self._root)}
        except JobError:  # jobs run on while the controller is away
            for flight in self._flights.values():
                self._tell(flight, "phase", "Waiting for Slurm to answer")
            return None

    def _tell(self, flight: _Flight, *event: Any) -> None:
        if flight.job.name in self._flights:
            self._news.append((flight.job, list(event)))
            if event[0] in ENDINGS:
                del self._flights[flight.job.name]

    def _identity(self, job: Spec) -> str:
        return identity(job, input_checksums(job, self._root))

    def _folder(self, job: Spec) -> Path:
        return self._root / layout.WORK / "slurm" / job.name


def _latest(events: list[Event]) -> list[Event]:
    """Old progress, replayed at once, would spoil the time left."""
    progress = [event for event in events if event[0] == "progress"]
    return [event for event in events if event[0] != "progress" or event is progress[-1]]


def _mark(root: Path) -> str:
    return f"fgrpo-{hashlib.sha256(bytes(root.resolve())).hexdigest()[:12]}"


def _call(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except FileNotFoundError:
        raise InputError(
            f"runtime.slurm is set, and there is no {command[0]} here. To work on this machine, "
            "add --set runtime.slurm=null."
        ) from None
    except subprocess.CalledProcessError as error:
        raise JobError(f"{command[0]} failed: {error.stderr.strip()}") from None
