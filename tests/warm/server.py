"""Imports what one kind of process needs, and forks a process for each client."""

import atexit
import fcntl
import gc
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from select import select

_JOBS = "typer rich.live rich.table fgrpo.jobs.driver fgrpo.jobs.run.execute dvc.repo"
_JOBS += " fgrpo.jobs.run.comparison matplotlib.backends.backend_pdf scipy.special"
_TORCH = "fgrpo.train.stage fgrpo.rollout.stage transformers.models.llama.modeling_llama"
SERVERS = {
    "command": (_JOBS, {}),
    "model": (f"fgrpo.model {_JOBS} {_TORCH}", {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}),
    "grader": (
        "fgrpo.grading.pool fgrpo.tasks.registry fgrpo.tasks.math.checker",
        {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONHASHSEED": "0"},
    ),
}
"""The modules of each, and the variables that fgrpo sets for it."""
_READ_AT_START = ("PYTHON", "HF_", "HUGGING", "CUDA_", "OMP_", "TRITON_INTERPRET", "LANG", "LC_")


def environment(name):
    return os.environ | SERVERS[name][1]


def redirect(client, modules, enabled):
    """From now on, this process starts `python -m MODULE` through the client."""
    start = subprocess.Popen.__init__

    def through_client(self, args, *rest, **options):
        python = isinstance(args, list) and args[0] == sys.executable
        if python and enabled() and any(word in modules for word in args):
            args = [*client, *args[1:]]
        start(self, args, *rest, **options)

    subprocess.Popen.__init__ = through_client


def start_settings(env):
    """A client that differs from the server in these gets a new interpreter."""
    found = {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}
    return found | {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}


def next_client(listener):
    if sys.stdin in select([listener, sys.stdin], [], [])[0]:
        os._exit(0)


def serve(name, listener):
    """Returns only in a new process, with what its client asked for."""
    settings = start_settings(os.environ)
    next_client(listener)
    gc.disable()
    for module in SERVERS[name][0].split():
        with suppress(Exception):  # a fork that needs it shows the error
            import_module(module)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        next_client(listener)
        with listener.accept()[0] as client:
            if os.fork() == 0:
                listener.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return attend(client, settings)


def attend(client, settings):
    """Forks again, to pass the client's signals to the new process and its status back."""
    files, stream = socket.recv_fds(client, 1, 64)[1], client.makefile("rb")
    request, status = json.loads(stream.readline()), None

    def pass_signals():
        with suppress(OSError):
            while number := stream.read(1):
                os.kill(child, number[0])
        for kill in (os.killpg, os.kill):  # the client was killed
            with suppress(ProcessLookupError):
                kill(child, signal.SIGKILL)

    if start_settings(request["env"]) == settings:
        if (child := os.fork()) == 0:
            stream.close()
            return request, files
        for file in files:
            os.close(file)
        threading.Thread(target=pass_signals, daemon=True).start()
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with suppress(OSError):
        client.sendall(json.dumps(status).encode())
    os._exit(0)


def become(request, files):
    import psutil

    if request["leader"]:
        os.setsid()
    apart = [fcntl.fcntl(file, fcntl.F_DUPFD, max(request["files"]) + 1) for file in files]
    for file in files:
        os.close(file)
    for file, number in zip(apart, request["files"], strict=True):
        os.dup2(file, number)
        os.close(file)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv = request["argv"]
    sys.dont_write_bytecode |= "B" in request["flags"]
    sys.stdout.reconfigure(line_buffering="u" in request["flags"])
    # A stage looks for DVC among its parents.
    parents, own = psutil.Process.parents, os.getpid()
    psutil.Process.parents = lambda self: parents(
        psutil.Process(request["pid"]) if self.pid == own else self
    )


def run_and_exit():
    """Ends as the interpreter does, but does not free each module, which takes up to a second."""
    sys.modules.pop(sys.argv[0], None)  # runpy warns of a module that is imported already
    try:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        status = 0
    except SystemExit as end:
        if not isinstance(status := end.code or 0, int):
            raise
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    folder, client = str(Path.cwd()), str(Path(__file__).with_name("client.py"))
    modules = runpy.run_path(client)["SERVER_OF"]
    become(*serve(sys.argv[1], socket.socket(fileno=int(sys.argv[2]))))
    redirect([sys.executable, "-IS", client, folder], modules, lambda: True)
    run_and_exit()
