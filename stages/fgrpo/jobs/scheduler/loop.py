"""Which job runs next. One that DVC's cache does not have goes to this machine or to Slurm."""

import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, redirect_stdout, suppress
from typing import Protocol

from fgrpo.errors import InputError, JobError
from fgrpo.jobs.plan import Plan
from fgrpo.jobs.run.events import FAILURES, Event, failure_from
from fgrpo.jobs.scheduler.devices import Devices, usable_cores, visible_gpus
from fgrpo.jobs.scheduler.local import LocalPool
from fgrpo.jobs.scheduler.slurm import SlurmPool
from fgrpo.jobs.specs import Spec, StartSpec
from fgrpo.jobs.store.cache import Cache
from fgrpo.progress import Display

_POLL_SECONDS = 0.02
_LONG = {"train": 10.0, "start": 8.0, "simulate": 8.0}
_SHORT = 0.3


class JobRunner(Protocol):
    def wants(self, job: Spec) -> bool: ...

    def start(self, ready: Sequence[Spec]) -> list[Spec]:
        """Starts those that it has room for, the first first, and returns them."""

    def poll(self) -> Iterator[tuple[Spec, Event]]: ...

    def close(self, interrupted: bool) -> None: ...


class JobScheduler:
    def __init__(
        self,
        jobs: Sequence[Spec],
        plan: Plan,
        cache: Cache,
        check: Callable[[Sequence[Spec]], None],
        finished: Callable[[str], None],
        display: Display,
    ) -> None:
        """`check` gets the jobs that are left, before the first that may be long."""
        self._plan, self._cache, self._finished = plan, cache, finished
        self._check: Callable[[Sequence[Spec]], None] | None = check
        self._open = {job.name: job for job in jobs}
        self._waiting = predecessors(jobs, plan, cache.inputs)
        self._urgency = urgency(jobs, self._waiting)
        self._ready: dict[str, tuple[Spec, JobRunner]] = {}
        self._at_cache: dict[Future[bool], Spec] = {}
        self._failures: dict[str, Exception] = {}
        self._skipped: set[str] = set()
        self._display = display
        # One thread, so that copying a large checkpoint keeps no device waiting.
        self._dvc = ThreadPoolExecutor(1)

    def run(self) -> None:
        with ExitStack() as stack:
            # Outermost, since the two threads' own redirections can end in either order.
            stack.enter_context(redirect_stdout(sys.stderr))
            with suppress(ValueError):  # only the main thread may
                earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
                stack.callback(signal.signal, signal.SIGTERM, earlier)
            stack.callback(self._cache.release)
            stack.callback(self._dvc.shutdown, cancel_futures=True)
            self._pools = self._open_pools()
            for pool in self._pools:
                stack.push(lambda kind, *_, pool=pool: pool.close(kind is KeyboardInterrupt))
            lengths = {name: (job.stage, weight(job)) for name, job in self._open.items()}
            self._show = stack.enter_context(self._display.jobs(lengths))
            changed = True
            while self._open:
                if changed:
                    self._release()
                    self._start()
                time.sleep(_POLL_SECONDS)
                changed = self._hear_pools() | self._hear_cache()
        if self._failures:
            raise self._summary()

    def _open_pools(self) -> list[JobRunner]:
        root, runtime, jobs = self._cache.root, self._plan.params.runtime, [*self._open.values()]
        if runtime.slurm:
            one_at_a_time = Devices(runtime.model_copy(update={"jobs": 1}), 1, [])
            return [SlurmPool(root, runtime, self._display), LocalPool(root, one_at_a_time, [])]
        wanted = runtime.device != "cpu" and any(job.uses_model for job in jobs)
        devices = Devices(runtime, usable_cores(), visible_gpus() if wanted else [])
        return [LocalPool(root, devices, jobs)]

    def _release(self) -> None:
        free = [name for name, before in self._waiting.items() if not before]
        for job in (self._open[name] for name in sorted(free, key=lambda n: -self._urgency[n])):
            if self._check and is_checked(job):
                self._show(job.name, "aside", "Checking the models, the data and this machine")
                self._check(list(self._open.values()))
                self._check = None
            del self._waiting[job.name]
            self._at_cache[self._dvc.submit(self._restore, job)] = job

    def _start(self) -> None:
        ready = sorted(self._ready.values(), key=lambda pair: -self._urgency[pair[0].name])
        for pool in self._pools:
            for job in pool.start([job for job, its in ready if its is pool]):
                del self._ready[job.name]
                self._show(job.name, "phase", "Starting")

    def _hear_pools(self) -> bool:
        ended = False
        for job, (kind, *values) in (news for pool in self._pools for news in pool.poll()):
            if kind == "done":
                self._show(job.name, "phase", "Storing in the cache", False)
                self._at_cache[self._dvc.submit(self._record, job)] = job
            elif kind in FAILURES:
                self._fail(job, failure_from(kind, *values))
            else:
                self._show(job.name, kind, *values)
                continue
            ended = True
        return ended

    def _restore(self, job: Spec) -> bool:
        self._show(job.name, "aside", f"Looking for {job.name} in the cache")
        try:
            return self._cache.restore(job, self._plan.params.runtime)
        finally:
            self._show(job.name, "aside", "")

    def _record(self, job: Spec) -> bool:
        self._cache.record([job])
        return True

    def _hear_cache(self) -> bool:
        answered = [future for future in self._at_cache if future.done()]
        for future in answered:
            job = self._at_cache.pop(future)
            if isinstance(error := future.exception(), InputError | JobError):
                self._fail(job, error)
            elif future.result():
                self._show(job.name, "end")
                self._finished(job.name)
                self._settle(job)
            else:
                self._ready[job.name] = job, next(pool for pool in self._pools if pool.wants(job))
        return bool(answered)

    def _fail(self, job: Spec, error: Exception) -> None:
        self._display.failure(f"{job.name}: {error}", error)
        self._failures[job.name] = error
        lost = [job]
        for other in self._open.values():  # each comes after its inputs
            if any(up.name in (job.name, *self._skipped) for up in self._plan.upstream(other)):
                self._skipped.add(other.name)
                del self._waiting[other.name]
                lost.append(other)
        for one in lost:
            self._show(one.name, "drop")
            self._settle(one)

    def _settle(self, job: Spec) -> None:
        del self._open[job.name]
        for before in self._waiting.values():
            before.discard(job.name)

    def _summary(self) -> InputError | JobError:
        text = f"{', '.join(self._failures)} failed, as said above"
        if count := len(self._skipped):
            text += f", so {count} other job{'s' * (count > 1)} could not run"
        if all(isinstance(error, InputError) for error in self._failures.values()):
            return InputError(f"{text}.")
        return JobError(f"{text}. The same command resumes.")


def weight(job: Spec) -> float:
    """A guess at a job's length, until a job of its stage has been timed."""
    if isinstance(job, StartSpec) and not job.model.warm_start:
        return _SHORT
    return _LONG.get(job.stage, 3.0 if job.samples else _SHORT)


def predecessors(
    jobs: Sequence[Spec], plan: Plan, recorded_inputs: Callable[[Spec], Iterable[str]]
) -> dict[str, set[str]]:
    """The jobs that each job waits for: its inputs, what DVC records as such, and the check."""
    writers: dict[str, set[str]] = {}
    for job in jobs:
        for path in (job.manifest, *job.outputs.values()):
            writers.setdefault(path.rpartition("/")[0], set()).add(job.name)
    names, preparing = {job.name for job in jobs}, {job.name for job in jobs if job.preparing}
    found = {}
    for job in jobs:
        before = {up.name for up in plan.upstream(job)} & names
        if job.checkpoint:  # a run that is to be made again may replace it
            before |= {plan.job("train", job.checkpoint.policy).name} & names
        before = before.union(*(writers.get(folder, ()) for folder in recorded_inputs(job)))
        found[job.name] = before | preparing if is_checked(job) else before
    return found


def is_checked(job: Spec) -> bool:
    """Whether a job waits for the check, which runs once the data and the models are there."""
    return job.uses_model and not job.preparing


def urgency(jobs: Sequence[Spec], before: dict[str, set[str]]) -> dict[str, float]:
    """The longest chain of work that each job begins. `jobs` lists each after its inputs."""
    after = dict.fromkeys(before, 0.0)
    for job in reversed(jobs):
        after[job.name] += weight(job)
        for name in before[job.name]:
            after[name] = max(after[name], after[job.name])
    return after
