"""A grading process: it reads a JSON list of requests a line, and writes a reply a line.

A request is `[task]`, to load that task's checker, or `[task, answer, metadata, response]`.
In place of a task it may name a shaping function, as `file.py:name`.
"""

import faulthandler
import json
import logging
import os
import resource
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from fgrpo.config.grading import GraderSettings
from fgrpo.errors import InputError
from fgrpo.tasks.custom import shaping_checker
from fgrpo.tasks.registry import TASKS
from fgrpo.tasks.task import Checker, Gold

MAX_EXTRACTED = 2000
_GRACE_SECONDS = 2


def serve(settings: GraderSettings, root: Path) -> None:
    requests, replies, silence = _claim_streams()
    logging.disable()
    with suppress(ValueError, OSError):  # macOS refuses this limit
        resource.setrlimit(resource.RLIMIT_DATA, (int(settings.memory_gb * 2**30),) * 2)
    checkers: dict[str, Checker] = {}
    for task, *item in (request for line in requests for request in json.loads(line)):
        try:
            if item:
                # The pool kills a worker at the deadline. If the pool itself was killed, this
                # does it, and also in the middle of a long C call.
                limit = settings.timeout + _GRACE_SECONDS
                faulthandler.dump_traceback_later(limit, file=silence, exit=True)
                reply = _judge(checkers[task], *item)
            else:
                checkers[task], reply = _load(task, settings, root), {}
        except InputError as error:
            reply = {"refusal": str(error)}
        except (Exception, SystemExit) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            cause = f"{type(error).__name__}: {error}"[:MAX_EXTRACTED]
            reply = {"error": _printable(f"{cause} ({Path(frame.filename).name}:{frame.lineno})")}
        faulthandler.cancel_dump_traceback_later()
        try:
            replies.write(json.dumps(reply) + "\n")
        except BrokenPipeError:
            break
    # The pool is gone, and cannot end what a reward function has started.
    with suppress(ProcessLookupError):
        os.killpg(os.getpid(), signal.SIGKILL)


def _load(task: str, settings: GraderSettings, root: Path) -> Checker:
    make = TASKS[task].make_checker if task in TASKS else None
    return make(settings, root) if make else shaping_checker(task, root)


def _judge(checker: Checker, answer: str, metadata: str, response: str) -> dict[str, Any]:
    found = checker(response, Gold(answer, json.loads(metadata)))
    extracted = found.extracted and _printable(found.extracted[:MAX_EXTRACTED])
    return found._asdict() | {"extracted": extracted}


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _claim_streams() -> tuple[TextIO, TextIO, int]:
    """Checkers print and may read; neither must touch the conversation with the pool."""
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    silence = os.open(os.devnull, os.O_RDWR)
    os.dup2(silence, 0)
    os.dup2(silence, 1)
    return requests, replies, silence


if __name__ == "__main__":
    serve(GraderSettings.model_validate_json(sys.argv[1]), Path(sys.argv[2]))
