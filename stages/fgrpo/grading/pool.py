"""Grading processes. One that dies or overruns its deadline is replaced."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Pipe
from pathlib import Path
from queue import LifoQueue
from typing import Any

from fgrpo.config.grading import GraderSettings
from fgrpo.errors import InputError, JobError

GradeRequest = tuple[str, str, str, str, str]
"""Task, answer, metadata and response."""
Reply = dict[str, Any]
"""The fields of a `Judgement`, or one of `timeout`, `error` and `refusal`."""

LOAD_SECONDS = 600
_BATCH = 64


class Pool:
    def __init__(self, settings: GraderSettings, root: Path, size: int | None = None) -> None:
        size = size or min(8, os.cpu_count() or 1)
        self._workers = [_Worker(settings, root) for _ in range(size)]
        self._idle: LifoQueue[_Worker] = LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(size)
        self._closed = False

    def load(self, task: str) -> None:
        """Raises now what would otherwise be raised at the first response."""
        self._workers[-1].load(task)

    def judge(self, requests: Sequence[GradeRequest]) -> list[Reply]:
        """Stops early, with that reply last, if a checker refuses to go on."""
        size = max(1, min(_BATCH, len(requests) // (2 * len(self._workers))))
        batches = [requests[start : start + size] for start in range(0, len(requests), size)]
        replies = []
        for batch in self._threads.map(self._judge_batch, batches):
            replies += batch
            if "refusal" in batch[-1]:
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

    def _judge_batch(self, requests: Sequence[GradeRequest]) -> list[Reply]:
        worker = self._idle.get()
        replies: list[Reply] = []
        try:
            while len(replies) < len(requests) and not self._closed:
                replies += worker.judge(requests[len(replies) :])
                if "refusal" in replies[-1]:
                    break
            return replies
        finally:
            self._idle.put(worker)


class _Worker:
    def __init__(self, settings: GraderSettings, root: Path) -> None:
        # -B keeps bytecode out of the user's folders, which are tracked by content.
        python = [sys.executable, "-B", "-P", "-m", "fgrpo.grading.worker"]
        self._command = [*python, settings.model_dump_json(), str(root)]
        self._timeout = settings.timeout
        self._process: subprocess.Popen[bytes] | None = None
        self._loaded: set[str] = set()

    def judge(self, requests: Sequence[GradeRequest]) -> list[Reply]:
        """Fewer replies than requests if the last one ended this worker."""
        for task in {request[0] for request in requests}:
            self.load(task)
        return list(self._exchange(requests, self._timeout))

    def load(self, task: str) -> None:
        if self._process is None or self._process.poll() is not None:
            self._start()
        if task not in self._loaded:
            (reply,) = self._exchange([[task]], LOAD_SECONDS)
            if "refusal" in reply:
                raise InputError(reply["refusal"])
            if reply:
                raise JobError(f"The {task} grader did not start: {reply.get('error', 'timeout')}")
            self._loaded.add(task)

    def kill(self) -> None:
        """The whole group, with any process that a reward function started."""
        if process := self._process:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)

    def stop(self) -> int | None:
        self.kill()
        process, self._process = self._process, None
        if process is None:
            return None
        self._pipe.close()
        return process.wait()

    def _start(self) -> None:
        self.stop()
        self._loaded.clear()
        # Numerical libraries reserve memory for each thread, and sets are ordered by hash.
        env = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [*self._command, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,  # checkers print, and may read
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | env,
                start_new_session=True,
            )

    def _exchange(self, requests: Sequence[Sequence[str]], seconds: float) -> Iterator[Reply]:
        """Requests go out together, which saves waiting; each has its own deadline."""
        try:
            self._pipe.send_bytes(json.dumps(requests).encode())
            for _ in requests:
                in_time = self._pipe.poll(seconds)
                reply = json.loads(self._pipe.recv_bytes()) if in_time else {"timeout": True}
                yield reply
                if "timeout" in reply or "refusal" in reply:
                    self.stop()
                    return
        except (EOFError, OSError):
            yield {"error": f"the grading process died with status {self.stop()}"}
