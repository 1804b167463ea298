"""A grading process. It receives lists of requests as JSON, and sends a reply to each.

A request is the name of a checker to load, or a `pool.Request` for one that is loaded.
An empty message before a reply says that a sandbox is still at work.
"""

import faulthandler
import json
import logging
import os
import resource
import signal
import sys
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from fgrpo.config.grading import GraderSettings
from fgrpo.errors import InputError, without_key
from fgrpo.grading.pool import LOAD_SECONDS
from fgrpo.tasks.code import running
from fgrpo.tasks.code.sandbox import Sandbox
from fgrpo.tasks.custom import UserChecker
from fgrpo.tasks.registry import TASKS
from fgrpo.tasks.task import Checker, Gold
from fgrpo.tasks.thinking import Thinking

MAX_EXTRACTED = 2000
_GRACE_SECONDS = 2


def serve(settings: GraderSettings, root: Path, pool: Connection) -> None:
    os.set_inheritable(pool.fileno(), False)
    logging.disable()
    with suppress(ValueError, OSError):  # macOS refuses this limit
        resource.setrlimit(resource.RLIMIT_DATA, (int(settings.memory_gb * 2**30),) * 2)
    checkers: dict[str, Checker] = {}
    running.defaults, Sandbox.on_wait = settings, _Waiting(pool, settings.timeout)
    with suppress(EOFError, OSError):
        while True:
            for request in json.loads(pool.recv_bytes()):
                pool.send_bytes(json.dumps(_reply(request, checkers, settings, root)).encode())
    # The pool is gone, and cannot end what a reward function has started.
    with suppress(ProcessLookupError):
        os.killpg(os.getpid(), signal.SIGKILL)


class _Waiting:
    """A sandbox keeps its own time, so the deadline starts anew while one is at work."""

    def __init__(self, pool: Connection, timeout: float) -> None:
        self._pool, self._pause, self._last = pool, min(timeout / 10, 0.1), 0.0

    def __call__(self) -> None:
        if time.monotonic() - self._last > self._pause:
            self._last = time.monotonic()
            _give_up_after(LOAD_SECONDS)
            self._pool.send_bytes(b"")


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
            return {"takes_groups": isinstance(checker, UserChecker) and checker.takes_groups}
        _give_up_after(settings.timeout * len(request))
        return {"each": _judge(checkers[request[0][0]], request)}
    except InputError as error:
        return {"refusal": without_key(str(error))}
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        cause = _printable(without_key(f"{type(error).__name__}: {error}"))
        return {"error": f"{cause} ({Path(frame.filename).name}:{frame.lineno})"}
    finally:
        faulthandler.cancel_dump_traceback_later()


def _judge(checker: Checker, items: list[list[str]]) -> list[dict[str, Any]]:
    group = []
    for _, answer, metadata, response, context in items:
        question, thinking = json.loads(context)
        group.append((response, Gold(answer, json.loads(metadata), question, Thinking(*thinking))))
    found = checker.judge(group) if isinstance(checker, UserChecker) else [checker(*group[0])]
    return [j._asdict() | {"extracted": j.extracted and _printable(j.extracted)} for j in found]


def _printable(text: str) -> str:
    return text[:MAX_EXTRACTED].encode(errors="replace").decode()


if __name__ == "__main__":
    _, given, folder, pipe = sys.argv
    serve(GraderSettings.model_validate_json(given), Path(folder), Connection(int(pipe)))
