"""The process from which every program is forked. It never reads a program, a test or an input.

A request that brings open files starts a child with them. One without ends all the children.
"""

import atexit
import ctypes
import gc
import marshal
import os
import random
import resource
import signal
import socket
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any

from .calls import JUDGE, answer

FILES = 6
"""A child's descriptors: the standard three, its job, its line to the other child, and a pipe that
closes when it ends."""
_JOB, _LINE = 3, 4
_USUAL = ("bisect", "copy", "functools", "heapq", "itertools", "math", "re", "string", "typing")
_SET_SECCOMP, _SET_NO_NEW_PRIVS, _FILTER_MODE = 22, 38, 2


class _Filter(ctypes.Structure):
    _fields_ = (("instructions", ctypes.c_ushort), ("code", ctypes.c_char_p))


def serve(compiled_filter: str) -> None:
    control, children = socket.socket(fileno=os.dup(0)), []
    code = bytes.fromhex(compiled_filter)
    prctl = ctypes.CDLL(None).prctl if code else None
    for name in _USUAL:
        import_module(name)
    sys.argv = ["program.py"]
    sys.set_int_max_str_digits(0)
    gc.freeze()  # or each child would copy the pages that the collector visits
    while True:
        try:
            request, files, _, _ = socket.recv_fds(control, 1, FILES)
        except OSError:
            request, files = b"", []
        if files:
            if not (pid := os.fork()):
                try:
                    os._exit(_child(files, prctl, code))
                finally:
                    os._exit(1)
            children.append(pid)
            reply = [pid]
            for file in files:
                os.close(file)
        else:
            reply, children = list(map(_end, children)), []
        if not request:
            return
        with suppress(OSError):
            control.sendall(marshal.dumps(reply))


def _end(pid: int) -> int:
    for kill in (os.kill, os.killpg):  # with no sandbox, it may have children
        with suppress(OSError):
            kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _child(files: list[int], prctl: Any, code: bytes) -> int:
    os.setpgid(0, 0)
    for place, file in enumerate(files):  # they ascend, so none is overwritten before its turn
        os.dup2(file, place)
    os.closerange(FILES, max(files) + 1)
    with os.fdopen(_JOB, "rb", buffering=0) as source:
        job = marshal.loads(source.read())
    for kind, most in job["limits"].items():
        with suppress(ValueError, OSError):  # it is lower already, or macOS refuses it
            resource.setrlimit(kind, (most, most))
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    if prctl:
        zero, one, mode = map(ctypes.c_ulong, (0, 1, _FILTER_MODE))
        rules = ctypes.byref(_Filter(len(code) // 8, code))
        if prctl(_SET_NO_NEW_PRIVS, one, zero, zero, zero) or prctl(_SET_SECCOMP, mode, rules):
            raise OSError("The kernel refused the seccomp filter.")
    random.seed(0)
    status = _run(job)
    for stream in (sys.stdout, sys.__stdout__, sys.stderr):
        with suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
    return status


def _run(job: dict[str, Any]) -> int:
    if "tests" in job:
        JUDGE.run(job, _LINE)
    module = ModuleType("answer" if job["called"] else "__main__")
    sys.modules[module.__name__], names = module, vars(module)
    names.update(exit=sys.exit, quit=sys.exit)  # `site` would add them
    *context, program = job["program"]
    try:
        for part in context:
            with suppress(Exception):
                exec(part, names)
        exec(compile(program, "program.py", "exec", dont_inherit=True), names)
        if job["called"]:
            answer(module, _LINE)
    except SystemExit as stop:
        if stop.code:
            return stop.code if isinstance(stop.code, int) else 1
    except BaseException as error:
        traceback.print_exception(error)
        return 1
    # Python's own way out does the same, and takes longer than most programs.
    if threading := sys.modules.get("threading"):
        threading._shutdown()
    atexit._run_exitfuncs()
    return 0
