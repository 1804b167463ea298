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
from threading import Thread
from typing import IO, Any

from fgrpo.config.grading import GraderSettings
from fgrpo.errors import API_KEY_VARIABLE, InputError, JobError, without_key

Item = tuple[str, str, str, str, str]
"""A task or a shaping function; the gold's answer and metadata; the response; and as JSON the
question and the `Thinking`."""
Request = tuple[Item, ...]
"""One call of a checker: a single item, or a group for a function that takes groups."""
Reply = dict[str, Any]
"""`each`, with every item's `Judgement` as a dict, or one of `timeout`, `error` and `refusal`."""

LOAD_SECONDS = 600
_BATCH = 64


class GradingPool:
    def __init__(self, settings: GraderSettings, root: Path, size: int | None = None) -> None:
        size = size or min(8, os.cpu_count() or 1)
        self._workers = [_Worker(settings, root) for _ in range(size)]
        self._idle: LifoQueue[_Worker] = LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(size)
        self._closed = False

    def load(self, task: str) -> bool:
        """Loads a checker in one worker, so that a fault shows now. True if it takes groups."""
        return self._workers[-1].load(task)

    def judge(self, requests: Sequence[Request]) -> list[Reply]:
        """A reply for each request. A refusal is the last, and the rest are not judged."""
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

    def _judge_batch(self, requests: Sequence[Request]) -> list[Reply]:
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
        self._takes_groups: dict[str, bool] = {}
        """The checkers that are loaded, and whether each takes groups."""

    def judge(self, requests: Sequence[Request]) -> list[Reply]:
        """Gives fewer replies than requests if the last one ended this worker."""
        for task in {request[0][0] for request in requests}:
            self.load(task)
        return list(self._exchange(requests))

    def load(self, task: str) -> bool:
        if self._process is None or self._process.poll() is not None:
            self._start()
        if task not in self._takes_groups:
            (reply,) = self._exchange([task])
            if "refusal" in reply:
                raise InputError(reply["refusal"])
            if "takes_groups" not in reply:
                raise JobError(f"The {task} grader did not start: {reply.get('error', 'timeout')}")
            self._takes_groups[task] = reply["takes_groups"]
        return self._takes_groups[task]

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
        return process.wait()

    def _start(self) -> None:
        self.stop()
        self._takes_groups.clear()
        # Numerical libraries reserve memory for each thread, and sets are ordered by hash.
        env = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [*self._command, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,  # checkers print, and may read
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE if os.environ.get(API_KEY_VARIABLE) else None,
                pass_fds=[theirs.fileno()],
                env=os.environ | env,
                start_new_session=True,
            )
        if self._process.stderr:
            Thread(target=_pass_on_without_key, args=[self._process.stderr], daemon=True).start()

    def _exchange(self, requests: Sequence[Request | str]) -> Iterator[Reply]:
        """Requests go out together, which saves waiting; each has its own deadline."""
        try:
            self._pipe.send_bytes(json.dumps(requests).encode())
            for request in requests:
                seconds = LOAD_SECONDS if isinstance(request, str) else self._timeout * len(request)
                message = b""
                while not message and self._pipe.poll(seconds):
                    message = self._pipe.recv_bytes()
                reply = json.loads(message) if message else {"timeout": True}
                yield reply
                if "timeout" in reply or "refusal" in reply:
                    self.stop()
                    return
        except (EOFError, OSError):
            yield {"error": f"the grading process died with status {self.stop()}"}


def _pass_on_without_key(stderr: IO[bytes]) -> None:
    with stderr:
        for line in stderr:
            os.write(2, without_key(line.decode(errors="replace")).encode())
