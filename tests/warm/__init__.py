"""Starts fgrpo's processes as forks of servers that have already done their imports.

The tests start hundreds of processes, and the imports take each of them 1 to 7 seconds. A fork
is still a process of its own, with the caller's arguments, folder, environment and open files.
The caller's child is client.py, which stands in for it. So a test that looks at the processes
themselves is marked `cold`, or starts `BIN / "fgrpo"` directly.
"""

import os
import shlex
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from warm.client import SERVER_OF
from warm.server import SERVERS, environment, redirect

HERE = Path(__file__).parent
enabled = False
_folder = None


@contextmanager
def servers():
    """A server imports nothing until its first call, and ends when its input closes."""
    global _folder
    with tempfile.TemporaryDirectory(prefix="warm") as _folder, ExitStack() as running:
        for name in SERVERS:
            with socket.create_server(f"{_folder}/{name}", family=socket.AF_UNIX) as listener:
                server = subprocess.Popen(
                    [sys.executable, "-P", HERE / "server.py", name, str(listener.fileno())],
                    cwd=_folder,
                    env=environment(name),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,  # so that no fork's stream believes it can seek
                    stderr=subprocess.PIPE,
                    pass_fds=[listener.fileno()],
                )
            running.enter_context(server)
        client = [sys.executable, "-IS", str(HERE / "client.py"), _folder]
        script = Path(_folder, "fgrpo")
        script.write_text(f'#!/bin/sh\nexec {shlex.join(client)} -Pm fgrpo_cli "$@"\n')
        script.chmod(0o755)
        redirect(client, SERVER_OF, lambda: enabled)
        yield


def with_command(env):
    """The environment, with an `fgrpo` on its path that forks."""
    return env | {"PATH": f"{_folder}{os.pathsep}{env['PATH']}"} if enabled else env
