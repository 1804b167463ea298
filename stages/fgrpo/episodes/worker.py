"""The process that loads a data set's tools and environment, and forks the hosts that run them.

A host holds many episodes, and answers one request at a time, as JSON. An empty message before a
reply says that a sandbox is still at work.
"""

import json
import os
import signal
import socket
import sys
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from fgrpo.config.grading import GraderSettings
from fgrpo.episodes.environments import Environment, UserCode
from fgrpo.errors import InputError
from fgrpo.formats.problems import PYTHON_TOOL, Setup
from fgrpo.grading.worker import failure, limit_memory
from fgrpo.tasks.code import running
from fgrpo.tasks.code.sandbox import Sandbox


def fork_hosts(setup: Setup, settings: GraderSettings, root: Path, pool: socket.socket) -> None:
    """Forks a host for each connection that the pool sends."""
    pool.set_inheritable(False)
    limit_memory(settings)
    sys.stdout = sys.stderr  # which is not buffered
    running.defaults = settings
    code: UserCode | InputError
    try:
        code = UserCode(setup, root)
        if PYTHON_TOOL in setup.tools:
            running.sandbox_for(settings).close()
    except InputError as error:
        code = error
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that hosts that end leave nothing behind
    while connections := socket.recv_fds(pool, 1, 1)[1]:
        if not os.fork():
            os.setsid()
            pool.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.set_inheritable(connections[0], False)
            with suppress(EOFError, OSError):
                _serve(code, Connection(connections[0]))
            os.killpg(0, signal.SIGKILL)  # and whatever the user's code has started
        os.close(connections[0])
    # The pool is gone. If it was killed, a host may still be in a call that never ends.
    for group in (*(host.pid for host in psutil.Process().children()), os.getpid()):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)


def _serve(code: UserCode | InputError, pool: Connection) -> None:
    episodes: dict[int, Environment] = {}
    Sandbox.on_wait = partial(pool.send_bytes, b"")
    ready = {"refusal": str(code)} if isinstance(code, InputError) else {}
    pool.send_bytes(json.dumps(ready | {"pid": os.getpid()}).encode())
    while isinstance(code, UserCode):
        request = json.loads(pool.recv_bytes())
        try:
            reply = _answer(request, code, episodes)
        except (Exception, SystemExit) as error:
            reply = failure(error)
        pool.send_bytes(json.dumps(reply).encode())


def _answer(request: dict[str, Any], code: UserCode, episodes: dict[int, Environment]) -> Any:
    """`start` begins an episode. It goes on with `action`, and is kept if it has a `number`."""
    if "describe" in request:
        return Environment(code, 0).describe()
    reply: dict[str, Any] = {}
    if start := request.get("start"):
        environment = Environment(code, start["seed"])
        reply["opening"] = environment.reset(start["row"] or {})
    else:
        environment = episodes.pop(request["number"])
    if "action" in request:
        reply["step"] = step = environment.step(request["action"], request["last"])
        if not step.done and "number" in request:
            episodes[request["number"]] = environment
    return reply


if __name__ == "__main__":
    _, given, limits, folder, pipe = sys.argv
    fork_hosts(
        Setup(*json.loads(given)),
        GraderSettings.model_validate_json(limits),
        Path(folder),
        socket.socket(fileno=int(pipe)),
    )
