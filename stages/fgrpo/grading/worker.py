"""A grading process: it receives requests as JSON lists, and sends a reply to each.

A request is `[task]`, to load that task's checker, or `[task, answer, metadata, response,
context]`, where the context is the question and the `Thinking`, as JSON.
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
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from fgrpo.config.grading import GraderSettings
from fgrpo.errors import InputError
from fgrpo.tasks.custom import shaping_checker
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
    with suppress(EOFError, OSError):
        while True:
            for task, *item in json.loads(pool.recv_bytes()):
                pool.send_bytes(json.dumps(_reply(task, item, checkers, settings, root)).encode())
    # The pool is gone, and cannot end what a reward function has started.
    with suppress(ProcessLookupError):
        os.killpg(os.getpid(), signal.SIGKILL)


def _reply(
    task: str, item: list[str], checkers: dict[str, Checker], settings: GraderSettings, root: Path
) -> dict[str, Any]:
    try:
        if not item:
            make = TASKS[task].make_checker if task in TASKS else None
            checkers[task] = make(settings, root) if make else shaping_checker(task, root)
            return {}
        # The pool kills a worker at the deadline. If the pool itself was killed, this does it,
        # and also in the middle of a long C call.
        faulthandler.dump_traceback_later(settings.timeout + _GRACE_SECONDS, file=1, exit=True)
        return _judge(checkers[task], *item)
    except InputError as error:
        return {"refusal": str(error)}
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__}: {error}"[:MAX_EXTRACTED]
        return {"error": _printable(f"{cause} ({Path(frame.filename).name}:{frame.lineno})")}
    finally:
        faulthandler.cancel_dump_traceback_later()


def _judge(
    checker: Checker, answer: str, metadata: str, response: str, context: str
) -> dict[str, Any]:
    question, thinking = json.loads(context)
    found = checker(response, Gold(answer, json.loads(metadata), question, Thinking(*thinking)))
    extracted = found.extracted and _printable(found.extracted[:MAX_EXTRACTED])
    return found._asdict() | {"extracted": extracted}


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()


if __name__ == "__main__":
    _, given, folder, pipe = sys.argv
    serve(GraderSettings.model_validate_json(given), Path(folder), Connection(int(pipe)))
