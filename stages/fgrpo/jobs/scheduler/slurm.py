"""Jobs on a Slurm cluster. They outlive the command, and the next one finds them."""

import hashlib
import json
import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from fgrpo import layout
from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError, JobError, import_extra
from fgrpo.files import write_text
from fgrpo.jobs.run.events import ENDINGS, Event, EventFile, failure_event
from fgrpo.jobs.scheduler.devices import loads_model
from fgrpo.jobs.scheduler.slurm_task import NodeTask, resources
from fgrpo.jobs.specs import SimulateSpec, Spec
from fgrpo.jobs.store.results import Store
from fgrpo.progress import Display

EVENT_SECONDS, QUEUE_SECONDS = 1, 10
_STOPPED = ("TIMEOUT", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL")
_FINAL = {
    "CANCELLED": "was cancelled",
    "DEADLINE": "missed its deadline",
    "OUT_OF_MEMORY": "ran out of memory; raise runtime.slurm.memory_gb",
}
_ENDED = (*_STOPPED, *_FINAL, "COMPLETED", "FAILED")
_CRASHES = 2
_FORMAT = ("--noheader", "--states=all", "--format=%i|%T|%r|%j|%k")
_EVENTS = "events.jsonl"
_CLUSTER_OPTIONS, _CLUSTER_ENV = ("clusters", "cluster"), ("SBATCH_CLUSTERS", "SLURM_CLUSTERS")


class Submission(NamedTuple):
    """A job that was handed to Slurm. It is kept in a file until the job is known to have ended."""

    id: str
    name: str
    identity: str
    clusters: str = ""
    state: str = "UNKNOWN"
    reason: str = ""

    def file(self, root: Path) -> Path:
        return _folder(root, self.name) / f"{self.id}.submission"

    def command(self, program: str, *arguments: str) -> list[str]:
        return [program, *([f"--clusters={self.clusters}"] if self.clusters else []), *arguments]


@dataclass
class _Flight:
    """A job that this command follows, through one submission or several."""

    job: Spec
    identity: str
    events: EventFile
    submission: Submission | None = None
    """Its latest submission, in the state in which it was last seen."""
    stops: int = 0
    crashes: int = 0
    found_ending: bool = False
    """Whether it was ending when this command found it, so that a cancellation is an old one."""


def in_flight(root: Path) -> dict[str, Submission]:
    """This workspace's jobs that may not have ended, by name."""
    files = (root / layout.WORK / "slurm").glob("*/*.submission")
    known = [Submission(*json.loads(file.read_bytes())) for file in files]
    # The listing has those whose command was killed before it could write their file.
    rows = _rows(_call("squeue", "--me", "--all", *_FORMAT))
    listed = [Submission(i, n, c[-1], "", s, r) for i, s, r, n, *c in rows if c[0] == _mark(root)]
    found = {}
    for job in (*listed, *_present_states(known)):
        if job.state == "UNKNOWN":  # its own last word will do
            news = EventFile(_folder(root, job.name) / _EVENTS).news()
            job = job._replace(state="COMPLETED") if any(e[0] in ENDINGS for e in news) else job
        if job.state in _ENDED:
            job.file(root).unlink(missing_ok=True)
        else:
            found[job.name] = job
    return found


def _present_states(jobs: Sequence[Submission]) -> list[Submission]:
    """Asks by id, which reaches hidden partitions too, and needs no accounting database.

    A job has ended only if Slurm says so, or says that it has no such job. Silence is UNKNOWN.
    """
    if not jobs:
        return []
    try:
        ids = ",".join(job.id for job in jobs)
        said = _call(*jobs[0].command("squeue", f"--jobs={ids}", *_FORMAT))
    except JobError as error:
        if "Invalid job id" not in str(error):
            raise
        said = None
    rows = {(i, name): (state, reason) for i, state, reason, name, *_ in _rows(said or "")}
    found = []
    for job in jobs:
        if row := rows.get((job.id, job.name)):
            found.append(job._replace(state=row[0], reason=row[1]))
        elif len(jobs) > 1:  # squeue reports an id that it has forgotten only if it is alone
            found += _present_states([job])
        else:
            gone = said is None or any(i == job.id for i, _ in rows)  # or its id is in use again
            found.append(job._replace(state="FAILED" if gone else "UNKNOWN"))
    return found


class SlurmPool:
    """Submits jobs, follows them, and submits again those that ended before their time."""

    def __init__(self, root: Path, runtime: Runtime, display: Display) -> None:
        self._root, self._runtime, self._display = root.resolve(), runtime, display
        if not str(self._root).isprintable():  # it is written into the job's script
            raise InputError(f"Slurm cannot work in {str(self._root)!r}. Rename that folder.")
        self._submitit = import_extra("submitit", "slurm")
        self._found = in_flight(root)
        self._flights: dict[str, _Flight] = {}
        self._news: list[tuple[Spec, Event]] = []
        self._read_at = self._asked_at = time.monotonic()

    def wants(self, job: Spec) -> bool:
        """Whether a job goes to Slurm. Short jobs, downloads and finished work stay here."""
        if not (loads_model(job, self._runtime) or job.grades or isinstance(job, SimulateSpec)):
            return False
        return not Store(self._root, self._runtime).awaits_publishing(job)

    def start(self, ready: Sequence[Spec]) -> list[Spec]:
        found = [job for job in ready if job.name in self._found]
        new = [job for job in ready if job.name not in self._found]
        if limit := self._runtime.jobs:
            new = new[: max(0, limit - len(self._flights) - len(found))]
        for job in found + new:
            events = EventFile(_folder(self._root, job.name) / _EVENTS)
            flight = self._flights[job.name] = _Flight(job, self._identity(job), events)
            if earlier := self._found.pop(job.name, None):
                self._adopt(flight, earlier)
            else:
                self._submit(flight)
        return found + new

    def poll(self) -> Iterator[tuple[Spec, Event]]:
        now = time.monotonic()
        if self._flights and now - self._read_at >= EVENT_SECONDS:
            rows = self._ask() if now - self._asked_at >= QUEUE_SECONDS else {}
            for flight in list(self._flights.values()):
                # Read after asking, so that a job which has ended has had its last word.
                for event in _latest(flight.events.news()):
                    self._tell(flight, *event)
                if flight.job.name in rows.keys() & self._flights:
                    self._follow(flight, rows[flight.job.name])
            self._read_at = now
        news, self._news = self._news, []
        return iter(news)

    def close(self, interrupted: bool) -> None:
        if not self._flights:
            return
        left = [*self._submissions(), *self._found.values()]
        ids = [submission.id for submission in left]
        jobs = f"Slurm job{'s' * (len(ids) > 1)} {', '.join(ids)}"
        if interrupted and self._display.confirm(f"Cancel {jobs}?"):
            for submission in left:
                _call(*submission.command("scancel", submission.id))
            self._display.say("Cancelled. The same command resumes them.")
        else:
            self._display.say(
                f"Leaving {jobs} to run. The same command finds them, and starts what follows."
            )

    def _submit(self, flight: _Flight) -> None:
        job, settings = flight.job, self._runtime.slurm
        assert settings
        flight.events.path.unlink(missing_ok=True)
        flight.events = EventFile(flight.events.path)
        executor = self._submitit.SlurmExecutor(flight.events.path.parent, settings.requeues)
        comment = f"{_mark(self._root)}|{flight.identity}"
        executor.update_parameters(**resources(job, self._runtime), comment=comment)
        task = NodeTask(self._root, job.name, job.path, self._runtime, flight.events.path)
        try:
            job_id = executor.submit(task).job_id
        except self._submitit.core.utils.FailedJobError as error:
            said = "; ".join(str(error).replace("sbatch: error: ", "").strip().splitlines())
            advice = "Check runtime.slurm. Without GPUs, set runtime.device to cpu."
            self._tell(flight, *failure_event(InputError(f"Slurm refused it: {said}. {advice}")))
        else:
            named = (*map(settings.options.get, _CLUSTER_OPTIONS), *map(os.getenv, _CLUSTER_ENV))
            clusters = str(next(filter(None, named), ""))
            flight.submission = Submission(job_id, job.name, flight.identity, clusters)
            write_text(flight.submission.file(self._root), json.dumps(flight.submission))
            self._tell(flight, "phase", f"Queued as Slurm job {job_id}")

    def _adopt(self, flight: _Flight, row: Submission) -> None:
        if row.identity != flight.identity:
            text = f"Slurm job {row.id} is running it with other settings or inputs."
            self._tell(flight, "failure", f"{text} Wait for that, or run: scancel {row.id}")
            return
        flight.found_ending = row.state == "COMPLETING"
        self._tell(flight, "note", f"Found it in flight, as Slurm job {row.id}.")
        self._follow(flight, row)

    def _follow(self, flight: _Flight, row: Submission) -> None:
        state, name, before = row.state, f"Slurm job {row.id}", flight.submission
        flight.submission = row
        if state == "PENDING":
            if before and before.state not in ("UNKNOWN", state):
                self._tell(flight, "note", f"{name} was requeued, and will resume.")
            self._tell(flight, "phase", f"Queued as {name} ({row.reason})")
        elif state == "UNKNOWN":
            advice = f"If it has ended, stop this command and delete {row.file(self._root)}"
            self._tell(flight, "phase", f"Waiting for {name}, which squeue does not show. {advice}")
        if state not in _ENDED:
            flight.found_ending &= state == "COMPLETING"
            return
        row.file(self._root).unlink(missing_ok=True)
        assert self._runtime.slurm
        flight.stops += state in _STOPPED
        flight.crashes += state == "FAILED"
        spent = flight.stops > self._runtime.slurm.requeues or flight.crashes > _CRASHES
        if state == "COMPLETED":
            self._tell(flight, "done")
        elif spent or (state in _FINAL and not flight.found_ending):
            how = _FINAL.get(state, f"ended as {state} once too often")
            logs = flight.events.path.parent
            self._tell(flight, "failure", f"{name} {how}.\nIts output is in {logs}")
        else:
            self._tell(flight, "note", f"{name} ended as {state}. Requeueing it, to resume.")
            flight.found_ending = False
            self._submit(flight)

    def _submissions(self) -> list[Submission]:
        return [flight.submission for flight in self._flights.values() if flight.submission]

    def _ask(self) -> dict[str, Submission]:
        self._asked_at = time.monotonic()
        try:
            return {row.name: row for row in _present_states(self._submissions())}
        except JobError:  # jobs run on while the controller is away
            for flight in self._flights.values():
                self._tell(flight, "phase", "Waiting for Slurm to answer")
            return {}

    def _tell(self, flight: _Flight, *event: Any) -> None:
        if flight.job.name in self._flights:
            self._news.append((flight.job, list(event)))
            if event[0] in ENDINGS:
                del self._flights[flight.job.name]

    def _identity(self, job: Spec) -> str:
        return Store(self._root, self._runtime).work_folder(job).name


def _folder(root: Path, name: str) -> Path:
    return root / layout.WORK / "slurm" / name


def _rows(listing: str) -> list[list[str]]:
    return [row for line in listing.splitlines() if len(row := line.split("|")) >= 5]


def _latest(events: list[Event]) -> list[Event]:
    """Drops all progress but the last, since a replay would spoil the estimate of time left."""
    progress = [event for event in events if event[0] == "progress"]
    return [event for event in events if event[0] != "progress" or event is progress[-1]]


def _mark(root: Path) -> str:
    """The comment by which a workspace knows its jobs in the queue."""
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
