"""Jobs on this machine, in workers that stay warm between them."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

from fgrpo.config.runtime import Runtime
from fgrpo.jobs.run.events import ENDINGS, Event
from fgrpo.jobs.run.launch import DEVICES_VARIABLE
from fgrpo.jobs.scheduler.devices import VISIBLE, Devices, Share
from fgrpo.jobs.specs import Spec

_GRACE_SECONDS = 10


class LocalPool:
    def __init__(self, root: Path, devices: Devices, jobs: Sequence[Spec]) -> None:
        self._root, self._devices = root, devices
        # An idle worker imports torch ahead, where it is likely to run a model beside another.
        self._preload = devices.shares_cores and sum(job.samples for job in jobs) > 1
        self._idle: list[_JobProcess] = []
        self._busy: dict[_JobProcess, tuple[Spec, Share]] = {}

    def wants(self, job: Spec) -> bool:
        return True

    def start(self, ready: Sequence[Spec]) -> list[Spec]:
        """Starts the jobs that there is room for, those of a loaded model first."""
        loaded = {w.policy: -1 for w in self._idle} | {w.policy: 1 for w in self._busy}
        jobs = sorted(ready, key=lambda job: loaded.get(getattr(job, "policy", ""), 0))
        return [job for job in jobs if self._start(job)]

    def poll(self) -> Iterator[tuple[Spec, Event]]:
        for worker, (job, share) in list(self._busy.items()):
            for event in worker.news():
                if event[0] in ENDINGS:
                    del self._busy[worker]
                    self._devices.give_back(share)
                    if event[0] == "done":
                        worker.spent = event[1]
                        self._idle.append(worker)
                    else:
                        _close([worker])
                    yield job, event
                    break
                yield job, event

    def close(self, interrupted: bool) -> None:
        for worker in (*self._busy, *(w for w in self._idle if not w.warm)):  # it may be preloading
            worker.process.terminate()
        _close([*self._idle, *self._busy])

    def _start(self, job: Spec) -> bool:
        policy = getattr(job, "policy", None)
        # The best first: one that holds this model, then one that has torch if it is needed.
        idle = sorted(
            self._idle, key=lambda w: (not policy or w.policy != policy, w.warm != job.uses_model)
        )
        share = self._devices.take(job, [gpu for worker in idle for gpu in worker.gpus])
        if share is None:
            return False
        worker = next((w for w in idle if w.gpus == share.gpus and w.can_do(job)), None)
        # An idle worker keeps its device's memory.
        in_the_way = [
            w
            for w in idle
            if w is not worker
            and (set(w.gpus) & set(share.gpus) or (w.spent and w.gpus == share.gpus))
        ]
        self._idle = [w for w in self._idle if w is not worker and w not in in_the_way]
        _close(in_the_way)
        worker = worker or _JobProcess(self._root, self._devices.runtime, share.gpus, self._preload)
        self._busy[worker] = job, share
        worker.send(job)
        return True


class _JobProcess:
    def __init__(self, root: Path, runtime: Runtime, gpus: tuple[str, ...], preload: bool) -> None:
        self.gpus, self.warm, self.spent = gpus, False, False
        self.policy: str | None = None
        module = "fgrpo.jobs.scheduler.worker"
        command = [sys.executable, "-uPm", module, str(os.getpid()), runtime.model_dump_json()]
        command += ["--preload"] * preload
        env = dict.fromkeys([VISIBLE, DEVICES_VARIABLE], ",".join(gpus)) if gpus else {}
        if runtime.nodes > 1:  # `fgrpo join` knows of one launch file
            env.pop(DEVICES_VARIABLE, None)
        pipe = subprocess.PIPE
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # until it has started
        try:
            self.process = subprocess.Popen(
                command, cwd=root, env=os.environ | env, stdin=pipe, stdout=pipe, stderr=pipe
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._events, self._output = _Lines(self.process.stdout), _Lines(self.process.stderr)

    def can_do(self, job: Spec) -> bool:
        same = self.policy and self.policy == getattr(job, "policy", None)
        return self.process.poll() is None and bool(same or not self.spent)

    def send(self, job: Spec) -> None:
        if job.uses_model:
            self.warm, self.policy = True, getattr(job, "policy", None)
        assert self.process.stdin
        with suppress(BrokenPipeError):  # `news` tells of its death
            os.write(self.process.stdin.fileno(), f"{json.dumps([job.name, job.path])}\n".encode())

    def news(self) -> list[Event]:
        status = self.process.poll()
        events = [json.loads(line) for line in self._events.read()]
        if status == -signal.SIGKILL:
            advice = "If it ran beside others, lower runtime.jobs."
            events.append(["failure", f"It was killed, perhaps for lack of memory. {advice}"])
        elif status is not None:
            events.append(["failure", f"Its process ended with status {status}."])
        printed = (line.rstrip().rpartition("\r")[2] for line in self._output.read())
        return [*(["note", line] for line in printed if line), *events]


class _Lines:
    """The whole lines that have come through a pipe."""

    def __init__(self, pipe: IO[bytes] | None) -> None:
        assert pipe
        os.set_blocking(pipe.fileno(), False)
        self._pipe, self._rest = pipe, b""

    def read(self) -> list[str]:
        *lines, self._rest = (self._rest + (self._pipe.read() or b"")).split(b"\n")
        return [line.decode(errors="replace") for line in lines]


def _close(workers: Sequence[_JobProcess]) -> None:
    """An idle worker ends with its input."""
    for process in (worker.process for worker in workers):
        assert process.stdin
        process.stdin.close()
    for process in (worker.process for worker in workers):
        try:
            process.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            with suppress(psutil.Error):
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
            process.kill()
        with process:  # closes the pipes, and waits
            pass
