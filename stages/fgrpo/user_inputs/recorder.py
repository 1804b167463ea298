"""The audit hook that logs what a user's code reads and writes in one process.

It does not see what C libraries or other programs read; `reward_inputs` is for those.
"""

import json
import math
import os
import secrets
import sqlite3
import sys
import sysconfig
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache, wraps
from importlib.metadata import PackageNotFoundError, packages_distributions, version
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from fgrpo import layout
from fgrpo.user_inputs.record import (
    FILE,
    FOLDER,
    LOG_VARIABLE,
    PACKAGE,
    WRITTEN,
    UserInputs,
    append_to_log,
)

_READ, _WRITABLE = "read", "writable"
"""How code uses a file. A writable one counts as written once it changes during a call."""
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_MACHINE = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/", "/usr/share/zoneinfo/")


def is_installed(path: str) -> bool:
    """Whether a file belongs to Python, to an installed package or to fgrpo."""
    return f"{path}{os.sep}".startswith(_installed_folders())


@cache
def _installed_folders() -> tuple[str, ...]:
    packages = [Path(entry) for entry in sys.path if entry and any(Path(entry).glob("*.dist-info"))]
    folders = [*packages, Path(_STANDARD_LIBRARY), Path(__file__).parents[1]]
    return tuple({f"{form}{os.sep}" for path in folders for form in (path, path.resolve())})


class Recorder:
    """One process's part of a recording."""

    active: "Recorder | None" = None

    def __init__(self, root: Path, memory: str, folder: str, _nonce: str) -> None:
        self._inputs = UserInputs(root, root / memory)
        self._log = root / folder / f"{secrets.token_hex(8)}.jsonl"
        self._seen: dict[str, object] = {}
        """By key: the file's stamp when it was last logged, or that it is written."""
        self._writable: dict[str, Path] = {}
        self._stamps: dict[str, object] = {}
        """The writable files' stamps, from before this call could change them."""
        self._temporary: set[Path] = set()
        self._absent: set[str] = set()
        """The paths that this call looked for in vain."""
        self._inside = threading.local()
        self._home = root
        self._spawned_at = math.inf

    @classmethod
    @contextmanager
    def watching(cls, root: Path, home: Path) -> Iterator[None]:
        """Records one call of a user's code. Files under `home` are named relative to the root."""
        if not (self := _recorder(root, os.environ.get(LOG_VARIABLE))):
            yield
            return
        self._home, self._spawned_at = home, math.inf
        self._stamps = {key: _stamp(path) for key, path in self._writable.items()}
        cls.active = self
        try:
            yield
        finally:
            cls.active = None
            for key, before in list(self._stamps.items()):
                if _stamp(self._writable[key]) != before:
                    del self._writable[key]
                    self._log_written(key)
            while self._absent:
                # One that is there now is the code's own, as is what another program may make.
                if not _stamp(Path(path := self._absent.pop())) and self._spawned_at == math.inf:
                    self._note(FILE, path)

    def hear(self, event: str, args: tuple[Any, ...]) -> None:
        if getattr(self._inside, "hook", False):  # taking a checksum opens the file too
            return
        self._inside.hook = True
        try:
            self._interpret(event, args)
        finally:
            self._inside.hook = False

    def _interpret(self, event: str, args: tuple[Any, ...]) -> None:
        match event, args:
            case "open", (path, _, flags) if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
                self._note(FILE, path, WRITTEN)
            case "open", (path, _, flags):
                # `shelve` looks into its file, and then hands it to a C library to write.
                writable = flags & os.O_RDWR or _callers()[0].endswith("/dbm/__init__.py")
                self._note(FILE, path, _WRITABLE if writable else _READ)
            case "sqlite3.connect" | "fgrpo.sqlite_write", (path,) if path not in ("", ":memory:"):
                uri = urlsplit(name := os.fsdecode(path))
                name = unquote(uri.path) if uri.scheme == "file" else name
                self._note(FILE, name, _READ if event == "sqlite3.connect" else _WRITABLE)
            case "fgrpo.absent", (str() | Path() as path,):
                if Path(path).absolute().is_relative_to(self._home) and not _opened_by_a_library():
                    self._absent.add(str(path))
            case "os.listdir" | "os.scandir", (path,) if "importlib" not in _callers()[0]:
                self._note(FOLDER, path)
            case ("os.remove", (path, -1)) | ("shutil.rmtree", (path, *_)):
                self._note(FILE, path, WRITTEN)
            case "os.rename", (source, target, -1, -1):
                self._note(FILE, source, WRITTEN)
                self._note(FILE, target, WRITTEN)
            case "tempfile.mkstemp" | "tempfile.mkdtemp", (path,):
                self._temporary.add(Path(os.fsdecode(path)))
            case "subprocess.Popen" | "os.system", _:
                self._spawned_at = min(self._spawned_at, time.time() - 0.01)  # files' clocks lag
            case "fgrpo.import", (module,) if module not in self._seen:
                self._seen[module] = None
                for key in (PACKAGE + name for name in _packages_of(module)):
                    append_to_log(self._log, key, self._inputs.look_at(key))

    def _note(self, kind: str, given: Any, use: str = _READ) -> None:
        if isinstance(given, int) or not (
            named := self._name(kind, os.fsdecode(given or "."), use)
        ):
            return
        path, key = named
        stamp = _stamp(path)
        if self._seen.get(key) == WRITTEN:
            return
        # A file that is newer than a program which this very call started is that program's output.
        if use == WRITTEN or (stamp and stamp[0] >= self._spawned_at):
            self._log_written(key)
        elif kind == FOLDER or not stamp or path.is_file():
            if use == _WRITABLE and key not in self._writable:
                self._writable[key], self._stamps[key] = path, stamp
            if self._seen.get(key) != stamp:
                self._seen[key] = stamp
                append_to_log(self._log, key, self._inputs.look_at(key))

    def _log_written(self, key: str) -> None:
        self._seen[key] = WRITTEN
        append_to_log(self._log, key, WRITTEN)

    def _name(self, kind: str, given: str, use: str) -> tuple[Path, str] | None:
        """A path and its key, or None if it is no input of the job."""
        root, path = self._inputs.root, Path(given).absolute()
        if is_installed(str(path)) or not self._temporary.isdisjoint([path, *path.parents]):
            return None
        if path.parent.name == "__pycache__" and use == _READ:  # bytecode stands for its source
            with suppress(ValueError):
                path = Path(source_from_cache(path))
        path = path.resolve() if ".." in path.parts else path
        # Every job adds to the workspace, and fgrpo's own threads write in its work folder.
        if root.is_relative_to(path) or path.is_relative_to(root / layout.WORK):
            return None
        if path.is_relative_to(self._home) or not Path(given).is_absolute():
            return path, kind + os.path.relpath(path, root)
        # A library's caches, certificates and logins differ between machines, and decide nothing.
        internal = path.is_relative_to("/usr") or any(part[0] == "." for part in path.parts)
        if str(path).startswith(_MACHINE) or (internal and _opened_by_a_library()):
            return None
        return path, kind + str(path)


@lru_cache(1)
def _recorder(root: Path, variable: str | None) -> Recorder | None:
    if variable:
        _install_hooks()
    return Recorder(root, *json.loads(variable)) if variable else None


@cache
def _install_hooks() -> None:
    def hook(event: str, args: tuple[Any, ...]) -> None:
        if Recorder.active:
            Recorder.active.hear(event, args)

    def connect(database: Any, *args: Any, **kwargs: Any) -> Any:
        """Python has no event for a write to a database, so this one makes it."""

        def authorize(action: int, *_: object) -> int:
            if action in (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE):
                sys.audit("fgrpo.sqlite_write", database)
            return sqlite3.SQLITE_OK

        connection = plain_connect(database, *args, **kwargs)
        if Recorder.active:
            connection.set_authorizer(authorize)
        return connection

    def audited(test: Callable[..., bool]) -> Callable[..., bool]:
        """Python has no event for a file that turns out not to exist, so this makes one."""

        @wraps(test)
        def ask(path: Any, **options: Any) -> bool:
            if not (found := test(path, **options)):
                sys.audit("fgrpo.absent", path)
            return found

        return ask

    sys.addaudithook(hook)
    for home, name in (
        (os.path, "exists"),
        (os.path, "isfile"),
        (Path, "exists"),
        (Path, "is_file"),
    ):
        setattr(home, name, audited(getattr(home, name)))
    plain_connect = sqlite3.connect
    vars(sqlite3)["connect"] = vars(sqlite3.dbapi2)["connect"] = connect


def _stamp(path: Path) -> tuple[float, ...]:
    """Changes whenever the file does, or SQLite's journal of it. It starts with the time."""
    found: list[float] = []
    with suppress(OSError, ValueError):
        stat = path.stat()
        found += (stat.st_ctime, stat.st_mtime_ns, stat.st_size, stat.st_ino)
        found += filter(None, [Path(f"{path}-wal").stat().st_size])
    return tuple(found)


def _callers() -> list[str]:
    """The files of the calls that led to an event, innermost first."""
    files, frame = [], sys._getframe().f_back
    while frame:
        files.append(frame.f_code.co_filename)
        frame = frame.f_back
    return [file for file in files if file != __file__]


def _opened_by_a_library() -> bool:
    def standard(file: str) -> bool:
        return file.startswith(("<frozen", _STANDARD_LIBRARY)) and "site-packages" not in file

    return is_installed(next((file for file in _callers() if not standard(file)), __file__))


def _packages_of(module: str) -> list[str]:
    with suppress(PackageNotFoundError):
        version(module)  # most have their module's name, and the full table is slow to make
        return [module]
    return _packages_by_module().get(module, [])


_packages_by_module = cache(packages_distributions)
