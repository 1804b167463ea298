"""Running programs within limits, in a sandbox that has been seen to hold."""

import marshal
import math
import os
import resource
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile, mkdtemp
from threading import Lock
from typing import IO, Any, ClassVar, NamedTuple

import psutil

from fgrpo.errors import InputError
from fgrpo.files import remove
from fgrpo.tasks.code import isolation

MB = 2**20
MAX_FILE, MAX_DISK, MAX_THREADS = 16 * MB, 64 * MB, 64
_TICK, _START_SECONDS, _BLOCK = 0.05, 120, 4096
_SERVE = "import sys, _sandbox.starter as s; s.serve(sys.argv[1])"
# The shell outlives a killed grader, and so can tidy up after it.
_THEN_TIDY = ("/bin/sh", "-c", '"$@"; cd /; rm -rf "$0"')
_PROOF = """
import os, socket
tries = dict(
    read=lambda: open({file!r}), write=lambda: open({file!r}, "a"),
    chmod=lambda: os.chmod({file!r}, 0o600), fork=lambda: os.fork() or os._exit(0),
    connect=lambda: socket.socket().connect({address!r}),
)
for name, attempt in tries.items():
    try:
        attempt()
    except OSError:
        continue
    raise RuntimeError("a test program could " + name)
open("own", "w").write("Its scratch folder works.")
"""


class Limits(NamedTuple):
    seconds: float
    memory_gb: float


class Ended(NamedTuple):
    stdout: str
    stderr: str
    failure: str | None
    """Why it did not end well, if it did not."""


class Sandbox:
    on_wait: ClassVar[Callable[[], object]] = lambda: None
    """Called several times a second while a program runs, to hold off a grader's deadline."""

    def __init__(self, kind: str, packages: Sequence[str]) -> None:
        links = isolation.importable(packages)
        rules = b"" if kind == "none" else isolation.system_call_filter()
        self.kind, self._lock = kind, Lock()
        folder = Path(mkdtemp(prefix="fgrpo-sandbox-")).resolve()
        self._scratch, library = folder / "scratch", folder / "lib"
        self._control, theirs = socket.socketpair()
        self._log = TemporaryFile()  # noqa: SIM115
        try:
            self._scratch.mkdir()
            library.mkdir()
            for name, path in links.items():
                (library / name).symlink_to(path)
            prefix = isolation.confining(kind, self._scratch, [library, *links.values()])
            python = [isolation.PYTHON, "-BPSs", "-Xutf8", "-c", _SERVE, rules.hex()]
            env = dict.fromkeys(
                ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MALLOC_ARENA_MAX"), "1"
            )
            env |= {"PYTHONPATH": str(library), "LD_LIBRARY_PATH": str(isolation.LIBRARIES)}
            self._starter = subprocess.Popen(
                [*_THEN_TIDY, str(folder), *prefix, *python],
                stdin=theirs.fileno(),
                stdout=self._log,
                stderr=self._log,
                cwd=self._scratch,
                env=env | {"PYTHONHASHSEED": "0", "TMPDIR": str(self._scratch)},
                start_new_session=True,
            )
        except OSError:
            remove(folder)
            raise
        finally:
            theirs.close()

    @classmethod
    def proven(cls, kind: str, packages: Sequence[str]) -> "Sandbox":
        """The first sandbox of this kind that keeps a test program from a file and a socket."""
        if kind == "none":
            return cls(kind, packages)
        causes = []
        for one in ("landlock", "bubblewrap") if kind == "auto" else (kind,):
            try:
                return cls(one, packages)._prove()
            except OSError as error:
                causes.append(f"{one}: {error}")
        raise InputError(
            f"Programs are graded in a sandbox, and none works here ({'; '.join(causes)}). It "
            "takes Linux and libseccomp, with Linux 6.12 or later, or else bubblewrap and user "
            "namespaces: apt install libseccomp2 bubblewrap. To run the model's code as you, with "
            "your files and your network, set grading.sandbox to none (--set grading.sandbox=none)."
        )

    def _prove(self) -> "Sandbox":
        with NamedTemporaryFile() as file, socket.create_server(("127.0.0.1", 0)) as server:
            program = _PROOF.format(file=file.name, address=server.getsockname())
            (ended,) = self.run([{"program": [program], "called": False}], Limits(10, 1))
        if ended.failure:
            self.close()
            raise OSError(ended.failure)
        return self

    @property
    def closed(self) -> bool:
        return self._control.fileno() < 0

    def close(self) -> None:
        self._control.close()
        self._log.close()
        with suppress(subprocess.TimeoutExpired):
            self._starter.wait(5)

    def run(self, jobs: Sequence[dict[str, Any]], limits: Limits, stdin: str = "") -> list[Ended]:
        """Runs a program, or a program and its tests with a line between them, until the last ends.

        An OSError is the sandbox's own failure, and closes it.
        """
        hard = {
            resource.RLIMIT_AS: int(limits.memory_gb * 2**30),
            resource.RLIMIT_STACK: 256 * MB,
            resource.RLIMIT_FSIZE: MAX_FILE,
            resource.RLIMIT_NOFILE: 32,
            resource.RLIMIT_CORE: 0,
            resource.RLIMIT_CPU: math.ceil(limits.seconds) + 2,  # should nothing be left to watch
        }
        with self._lock, ExitStack() as stack:

            def holding(content: bytes = b"") -> IO[bytes]:
                file = stack.enter_context(TemporaryFile())
                file.write(content)
                file.seek(0)
                return file

            try:
                outputs, pids = [], []
                lines = list(map(stack.enter_context, socket.socketpair()))
                for job, line in zip(jobs, lines, strict=False):
                    ended, alive = map(stack.enter_context, socket.socketpair())
                    outputs.append((holding(), holding()))
                    given = holding(stdin.encode(errors="replace"))
                    task = holding(marshal.dumps(job | {"limits": hard}))
                    with line, alive:
                        pids += self._ask([given, *outputs[-1], task, line, alive])
                overrun = self._watch(pids, ended, limits)
                statuses = self._ask([])
                overrun = overrun or self._full()
                for path in self._scratch.iterdir():
                    remove(path)
            except BaseException:
                self.close()
                raise
            texts = [list(map(_text, files)) for files in outputs]
        return [
            Ended(out, err, overrun or _failure(status, err))
            for (out, err), status in zip(texts, statuses, strict=True)
        ]

    def _ask(self, files: Sequence[IO[bytes] | socket.socket]) -> list[int]:
        with suppress(ConnectionError):
            socket.send_fds(self._control, [b"."], [file.fileno() for file in files])
            for _ in range(round(_START_SECONDS / _TICK)):
                if _ready(self._control):
                    if answer := self._control.recv(256):
                        return list(marshal.loads(answer))
                    break
        raise OSError(_last_line(_text(self._log)) or "the sandbox has stopped")

    def _watch(self, pids: Sequence[int], ended: socket.socket, limits: Limits) -> str | None:
        """Waits for the end, or names the limit that was passed.

        Time is what a program computes or sleeps. Waiting for a busy processor is free.
        """
        computed = slept = 0.0
        while not _ready(ended):
            before, computed, threads, written = computed, 0.0, [], 0
            for pid in pids:
                with suppress(psutil.Error):  # it has ended
                    computed += sum((process := psutil.Process(pid)).cpu_times()[:2])
                    linux = sys.platform == "linux"
                    threads += [thread.id for thread in process.threads()] if linux else [pid]
                    # Unlike the folder, this shows files that were deleted and kept open.
                    if hasattr(process, "io_counters"):
                        written += max((io := process.io_counters()).write_bytes, io.write_chars)
            if len(threads) > MAX_THREADS + len(pids):
                return f"over the limit of {MAX_THREADS} threads"
            slept += _TICK * (computed <= before and not any(map(_wants_to_run, threads)))
            if computed + slept > limits.seconds:
                return f"over the time limit of {limits.seconds:g} s"
            if full := self._full(written):
                return full
        return None

    def _full(self, written: int = 0) -> str | None:
        size = 0
        for entry in os.scandir(self._scratch):
            with suppress(FileNotFoundError):
                size += max(_BLOCK, entry.stat(follow_symlinks=False).st_size)
        return (
            f"over the disk limit of {MAX_DISK // MB} MB" if max(size, written) > MAX_DISK else None
        )


def _ready(source: socket.socket) -> bool:
    Sandbox.on_wait()
    waiting = select.poll()
    waiting.register(source, select.POLLIN)
    return bool(waiting.poll(_TICK * 1000))


def _wants_to_run(thread: int) -> bool:
    with suppress(psutil.Error):
        return psutil.Process(thread).status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
    return False


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")


def _last_line(text: str) -> str:
    return text.rstrip().rpartition("\n")[2][:200]


def _failure(status: int, stderr: str) -> str | None:
    if status == -signal.SIGXFSZ:
        return f"over the limit of {MAX_FILE // MB} MB for its output or a file"
    if status < 0:
        return f"ended by a signal: {signal.strsignal(-status)}"
    return (_last_line(stderr) or f"left with status {status}") if status else None
