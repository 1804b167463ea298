"""The processes in which episodes run side by side. One that dies or hangs costs one episode."""

import json
import os
import signal
import socket
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from threading import Lock
from typing import Any, Self, TypeVar

import psutil

from fgrpo.config.grading import GraderSettings
from fgrpo.episodes.environments import Action, Step
from fgrpo.errors import InputError, JobError
from fgrpo.formats.problems import Setup
from fgrpo.grading.pool import LOAD_SECONDS, start_worker

T = TypeVar("T")
UNREPEATABLE = (
    "the environment answered differently when it was run again from the same seed. All of its "
    "randomness must come from `seed`, or from the global generators of `random` and NumPy"
)
_TICK = 0.05


class EpisodeError(Exception):
    """An environment or a tool could not finish an episode."""

    def __init__(self, cause: str, timed_out: bool = False) -> None:
        super().__init__(cause)
        self.timed_out = timed_out


class EnvironmentPool:
    def __init__(self, setup: Setup, settings: GraderSettings, root: Path, size: int) -> None:
        shared = json.dumps(Setup(setup.environment, setup.tools))
        arguments = ["fgrpo.episodes.worker", shared, settings.model_dump_json(), str(root)]
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._worker, _ = start_worker(arguments, theirs.fileno())
        self._hosts = [Host(self._socket) for _ in range(size)]
        self._numbers, self._lock, self.timeout = count(), Lock(), settings.timeout

    def __enter__(self) -> Self:
        """Finds code that does not load, before any costly work."""
        try:
            self._hosts[0].start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()
        for host in self._hosts:
            host.thread.shutdown(wait=False, cancel_futures=True)
            host.kill()
        _kill_group(self._worker.pid)
        for host in self._hosts:
            host.thread.shutdown()
            host.stop()
        self._worker.wait()

    def describe(self) -> dict[str, Any]:
        found = self._hosts[0].ask({"describe": True}, LOAD_SECONDS)
        self._hosts[0].stop()  # making schemas has changed what it can import
        return found

    def opening(self, setup: Setup) -> Future[str]:
        """An environment's first observation."""
        session = Session(self, setup)
        return session.submit(session.reset)

    def take(self) -> tuple["Host", int]:
        """The least busy host, and a number for an episode on it."""
        with self._lock:
            host = min(self._hosts, key=lambda host: len(host.episodes))
            host.episodes.add(number := next(self._numbers))
            return host, number


class Host:
    """One process, and the thread that talks to it."""

    def __init__(self, worker: socket.socket) -> None:
        self.thread, self.episodes = ThreadPoolExecutor(1), set[int]()
        self.process: psutil.Process | None = None
        self._worker = worker
        self._pipe: Connection | None = None

    def start(self) -> None:
        self._pipe, theirs = Pipe()
        try:
            with theirs:
                socket.send_fds(self._worker, [b"."], [theirs.fileno()])
            ready = json.loads(self._pipe.recv_bytes()) if self._pipe.poll(LOAD_SECONDS) else {}
        except (EOFError, OSError):
            ready = {}
        if "refusal" in ready:
            raise InputError(ready["refusal"])
        if not ready:
            raise JobError("The process for tools and environments did not start.")
        self.process = psutil.Process(ready["pid"])

    def ask(self, request: dict[str, Any], seconds: float) -> dict[str, Any]:
        if not self.process:
            self.start()
        assert self._pipe
        try:
            self._pipe.send_bytes(json.dumps(request).encode())
            message = b""
            while not message and self._arrives(self._pipe, seconds):
                message = self._pipe.recv_bytes()
        except (EOFError, OSError, psutil.Error):
            self.stop()
            raise EpisodeError("the process of a tool or environment died") from None
        if not message:
            self.stop()
            raise EpisodeError(f"a tool or environment took over {seconds:g} s", timed_out=True)
        reply: dict[str, Any] = json.loads(message)
        if "refusal" in reply:
            raise InputError(reply["refusal"])
        if "error" in reply:
            raise EpisodeError(reply["error"])
        return reply

    def kill(self) -> None:
        if process := self.process:
            _kill_group(process.pid)

    def stop(self) -> None:
        self.kill()
        self.process = None
        if self._pipe:
            self._pipe.close()

    def _arrives(self, pipe: Connection, seconds: float) -> bool:
        """Time is what the host computes or sleeps. Waiting for a busy processor is free."""
        assert self.process
        before = None
        while not pipe.poll(_TICK):
            computed = sum(self.process.cpu_times()[:2])
            running = self.process.status() == psutil.STATUS_RUNNING
            seconds -= computed - (before or computed) if running else _TICK
            before = computed
            if seconds <= 0:
                return False
        return True


def _kill_group(leader: int) -> None:
    """Kills a process, and whatever the user's code has started in it."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


class Session:
    """One episode's side of the pool. If another episode ends its host, it is played again."""

    def __init__(self, pool: EnvironmentPool, setup: Setup) -> None:
        self._pool, self._setup = pool, setup
        self._place: tuple[Host, int] | None = None
        self._process: psutil.Process | None = None
        self._played: list[tuple[Action, Step]] = []

    def submit(self, work: Callable[[], T]) -> Future[T]:
        """Runs work that calls `reset` or `step`, in the thread of this episode's host."""
        self._place = self._place or self._pool.take()
        return self._place[0].thread.submit(work)

    def reset(self) -> str:
        assert self._place
        start = {"seed": self._setup.seed, "row": self._setup.row}
        try:
            return str(self._place[0].ask({"start": start}, self._pool.timeout)["opening"])
        finally:
            self._leave()

    def step(self, action: Action, last: bool) -> Step:
        assert self._place
        stays = False
        try:
            if self._setup.environment and self._process is not self._place[0].process:
                self._process = None
                for earlier, answer in self._played:
                    if self._send(earlier, last=False) != answer:
                        raise EpisodeError(UNREPEATABLE)
            self._played.append((action, step := self._send(action, last)))
            stays = bool(self._setup.environment) and not step.done
            return step
        finally:
            if not stays:
                self._leave()

    def _send(self, action: Action, last: bool) -> Step:
        assert self._place
        (host, number), setup = self._place, self._setup
        request: dict[str, Any] = {"action": action, "last": last}
        if not setup.environment:  # tools have no state, so each turn may go to another host
            request["start"] = {"seed": setup.seed + len(self._played), "row": None}
        else:
            request["number"] = number
            request |= {} if self._process else {"start": {"seed": setup.seed, "row": setup.row}}
        calls = max(1, len(action)) if isinstance(action, list) else 1
        calls += bool(setup.environment and not self._process)
        reply, self._process = host.ask(request, calls * self._pool.timeout), host.process
        if reply.get("opening", setup.opening) != setup.opening:
            raise EpisodeError(UNREPEATABLE)
        return Step(*reply["step"])

    def _leave(self) -> None:
        if self._place:
            self._place[0].episodes.discard(self._place[1])
        self._place = None
