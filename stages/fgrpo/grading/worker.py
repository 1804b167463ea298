"""A grading process. It receives lists of numbered requests as JSON, and sends a reply to each.

A request is the name of a checker to load, or a `pool.Request` for one that is loaded.
An empty message says that a sandbox is still at work.
"""

import asyncio
import faulthandler
import io
import json
import logging
import os
import resource
import signal
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Lock
from typing import Any

from fgrpo.config.grading import GraderSettings
from fgrpo.errors import InputError, without_key
from fgrpo.grading.pool import LOAD_SECONDS, Traits
from fgrpo.grading.printing import LabelledOutput, labelled
from fgrpo.tasks.code import running
from fgrpo.tasks.code.sandbox import Sandbox
from fgrpo.tasks.custom import UserChecker
from fgrpo.tasks.registry import TASKS
from fgrpo.tasks.task import Checker, Gold
from fgrpo.tasks.thinking import Thinking
from fgrpo.user_code import awaited
from fgrpo.user_inputs.recorder import is_installed

MAX_EXTRACTED = 2000
_GRACE_SECONDS = 2


def serve(settings: GraderSettings, root: Path, pool: Connection) -> None:
    os.set_inheritable(pool.fileno(), False)
    limit_memory(settings)
    checkers: dict[str, Checker] = {}
    sender, output = _Sender(pool, settings.timeout), LabelledOutput()
    running.defaults, Sandbox.on_wait, sys.stderr = settings, sender.still_working, output

    def answer(numbered: tuple[int, Any]) -> None:
        number, request = numbered
        sender.send([number, _reply(request, checkers, settings, root)], seconds)

    with suppress(EOFError, OSError):
        while True:
            requests, width, seconds = json.loads(pool.recv_bytes())
            name = first if isinstance(first := requests[0][1], str) else first[0][0]
            built_in = name in TASKS and name != "custom"  # their libraries chatter
            sys.stdout = io.StringIO() if built_in else output
            logging.disable(logging.CRITICAL if built_in else logging.NOTSET)
            _give_up_after(seconds)
            _for_each(answer, requests, width)
            faulthandler.cancel_dump_traceback_later()
    # The pool is gone, and cannot end what a reward function has started.
    with suppress(ProcessLookupError):
        os.killpg(os.getpid(), signal.SIGKILL)


def limit_memory(settings: GraderSettings) -> None:
    with suppress(ValueError, OSError):  # macOS refuses this limit
        resource.setrlimit(resource.RLIMIT_DATA, (int(settings.memory_gb * 2**30),) * 2)


def _for_each(answer: Callable[[Any], None], requests: list[Any], width: int) -> None:
    """Calls overlap in threads. Async functions still run in this one, where signals work."""
    if width == 1:
        for request in requests:
            answer(request)
        return
    with ThreadPoolExecutor(width) as threads:
        try:
            awaited(asyncio.to_thread(lambda: list(threads.map(answer, requests))))
        except BaseException:  # the threads would wait for the loop for ever
            os.killpg(os.getpid(), signal.SIGKILL)


class _Sender:
    """Sends the pool messages from any thread. Each starts the deadline anew."""

    def __init__(self, pool: Connection, timeout: float) -> None:
        self._pool, self._pause, self._last = pool, min(timeout / 10, 0.1), 0.0
        self._lock = Lock()

    def send(self, message: object, seconds: float) -> None:
        with self._lock:
            _give_up_after(seconds)
            self._pool.send_bytes(json.dumps(message).encode() if message else b"")

    def still_working(self) -> None:
        """A sandbox keeps its own time."""
        if time.monotonic() - self._last > self._pause:
            self._last = time.monotonic()
            self.send(None, LOAD_SECONDS)


def _give_up_after(seconds: float) -> None:
    """The pool kills a worker at the deadline. If the pool itself was killed, this does it, and
    also in the middle of a long C call."""
    faulthandler.dump_traceback_later(seconds + _GRACE_SECONDS, file=1, exit=True)


def _reply(
    request: Any, checkers: dict[str, Checker], settings: GraderSettings, root: Path
) -> dict[str, Any]:
    try:
        if isinstance(request, str):
            make = TASKS[request].make_checker if request in TASKS else None
            checker = checkers[request] = (
                make(settings, root) if make else UserChecker(request, root)
            )
            own = isinstance(checker, UserChecker) and checker.reward
            return {"traits": Traits(own.takes_groups, own.is_async) if own else (False, False)}
        return {"each": _judge(checkers[request[0][0]], request)}
    except (Exception, SystemExit) as error:
        return failure(error)


def failure(error: BaseException) -> dict[str, Any]:
    """The reply for an exception: a refusal, which stops the job, or one response's error."""
    if isinstance(error, InputError):
        return {"refusal": without_key(str(error))}
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if not (f.filename.startswith("<") or is_installed(f.filename))]
    frame = (own or frames)[-1]
    cause = _printable(without_key(f"{type(error).__name__}: {error}"))
    return {"error": f"{cause} ({Path(frame.filename).name}:{frame.lineno})"}


def _judge(checker: Checker, items: list[list[str]]) -> list[dict[str, Any]]:
    group = []
    for _, answer, metadata, response, context in items:
        question, thinking = json.loads(context)
        group.append((response, Gold(answer, json.loads(metadata), question, Thinking(*thinking))))
    if isinstance(checker, UserChecker):
        with labelled([(gold.question, response) for response, gold in group]):
            found = checker.judge(group)
    else:
        found = [checker(*group[0])]
    return [j._asdict() | {"extracted": j.extracted and _printable(j.extracted)} for j in found]


def _printable(text: str) -> str:
    return text[:MAX_EXTRACTED].encode(errors="replace").decode()


if __name__ == "__main__":
    _, given, folder, pipe = sys.argv
    serve(GraderSettings.model_validate_json(given), Path(folder), Connection(int(pipe)))
