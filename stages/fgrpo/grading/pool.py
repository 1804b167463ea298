"""Grading processes. One that dies or overruns its deadline is replaced."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from multiprocessing.connection import Pipe
from pathlib import Path
from queue import LifoQueue
from threading import Thread
from typing import Any, NamedTuple

from fgrpo.config.grading import GraderSettings
from fgrpo.errors import InputError, JobError
from fgrpo.grading.printing import pass_on

Item = tuple[str, str, str, str, str]
"""A task or a shaping function; the gold's answer and metadata; the response; and as JSON the
question and the `Thinking`."""
Request = tuple[Item, ...]
"""One call of a checker: a single item, or a group for a function that takes groups."""
Reply = dict[str, Any]
"""`each`, with every item's `Judgement` as a dict, or one of `timeout`, `error` and `refusal`."""

LOAD_SECONDS = 600
_BATCH = 64
_OUTPUT_SECONDS = 5


class Traits(NamedTuple):
    """What a checker's signature says of it."""

    takes_groups: bool
    is_async: bool


class GradingPool:
    def __init__(self, settings: GraderSettings, root: Path, size: int | None = None) -> None:
        self.size = size = size or min(8, os.cpu_count() or 1)
        self._workers = [_Worker(settings, root) for _ in range(size)]
        self._idle: LifoQueue[_Worker] = LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(size)
        self._closed = False

    def load(self, task: str) -> Traits:
        """Loads a checker in one worker, so that a fault shows now."""
        return self._workers[-1].load(task)

    def judge(self, requests: Sequence[Request], at_once: int | None = None) -> dict[int, Reply]:
        """The replies to one checker's requests, by number. After a refusal, some are missing.

        The workers share `at_once` calls among them. By default each makes one at a time.
        """
        size = max(1, min(_BATCH, len(requests) // (2 * self.size)))
        if at_once:
            size = max(1, -(-len(requests) // min(at_once, self.size)))
        starts = range(0, len(requests), size)
        batches = [dict(enumerate(requests[start : start + size], start)) for start in starts]
        widths = [(at_once + i) // len(starts) if at_once else 1 for i in range(len(starts))]
        replies: dict[int, Reply] = {}
        for answered in self._threads.map(self._judge_batch, batches, widths):
            replies |= answered
            if _refused(answered):
                break
        return replies

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.kill()
        self._threads.shutdown()
        for worker in self._workers:
            worker.stop()

    def _judge_batch(self, requests: dict[int, Request], width: int) -> dict[int, Reply]:
        worker = self._idle.get()
        replies: dict[int, Reply] = {}
        try:
            while requests and not self._closed and not _refused(replies):
                replies |= worker.judge(requests, width)
            return replies
        finally:
            self._idle.put(worker)


def _refused(replies: dict[int, Reply]) -> bool:
    return any("refusal" in reply for reply in replies.values())


def start_worker(arguments: Sequence[str], pipe: int) -> tuple[subprocess.Popen[bytes], Thread]:
    """Runs a module that calls users' code, and a thread that logs what it prints."""
    # Numerical libraries reserve memory for each thread, and sets are ordered by hash.
    env = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
    process = subprocess.Popen(
        # -B keeps bytecode out of the user's folders, which are tracked by content.
        [sys.executable, "-B", "-P", "-m", *arguments, str(pipe)],
        stdin=subprocess.DEVNULL,  # checkers print, and may read
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=[pipe],
        env=os.environ | env,
        start_new_session=True,
    )
    assert process.stdout
    return process, pass_on(process.stdout)


class _Worker:
    def __init__(self, settings: GraderSettings, root: Path) -> None:
        self._command = ["fgrpo.grading.worker", settings.model_dump_json(), str(root)]
        self._timeout = settings.timeout
        self._process: subprocess.Popen[bytes] | None = None
        self._loaded: dict[str, Traits] = {}

    def judge(self, requests: dict[int, Request], width: int) -> dict[int, Reply]:
        """Takes the requests that it answers out of `requests`. Some stay if this worker ends."""
        self.load(next(iter(requests.values()))[0][0])
        return self._exchange(requests, width, self._timeout * max(map(len, requests.values())))

    def load(self, task: str) -> Traits:
        if self._process is None or self._process.poll() is not None:
            self._start()
        if task not in self._loaded:
            reply = self._exchange({0: task}, 1, LOAD_SECONDS)[0]
            if "refusal" in reply:
                raise InputError(reply["refusal"])
            if "traits" not in reply:
                raise JobError(f"The {task} grader did not start: {reply.get('error', 'timeout')}")
            self._loaded[task] = Traits(*reply["traits"])
        return self._loaded[task]

    def kill(self) -> None:
        """Kills the worker, and any process that a reward function started."""
        if process := self._process:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)

    def stop(self) -> int | None:
        self.kill()
        process, self._process = self._process, None
        if process is None:
            return None
        self._pipe.close()
        self._output.join(_OUTPUT_SECONDS)  # a process that escaped the kill may hold it open
        return process.wait()

    def _start(self) -> None:
        self.stop()
        self._loaded.clear()
        self._pipe, theirs = Pipe()
        with theirs:
            self._process, self._output = start_worker(self._command, theirs.fileno())

    def _exchange(self, waiting: dict[int, Any], width: int, seconds: float) -> dict[int, Reply]:
        """Requests go out together, which saves waiting. The worker runs `width` of them at once.

        The deadline starts anew with each reply, so calls that queue inside a function meet it.
        """
        replies: dict[int, Reply] = {}
        failure: Reply = {"timeout": True}
        try:
            self._pipe.send_bytes(json.dumps([list(waiting.items()), width, seconds]).encode())
            while waiting and self._pipe.poll(seconds):
                if message := self._pipe.recv_bytes():
                    number, replies[number] = json.loads(message)
                    del waiting[number]
                    if "refusal" in replies[number]:
                        self.stop()
                        return replies
            if waiting:
                self.stop()
        except (EOFError, OSError):
            failure = {"error": f"the grading process died with status {self.stop()}"}
        for number in list(islice(waiting, width)):  # those that were running
            replies[number] = failure
            del waiting[number]
        return replies
