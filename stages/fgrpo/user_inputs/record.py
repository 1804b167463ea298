"""The record of what a user's code read in a job, and whether any of it has changed since.

A record maps `file:PATH` and `folder:PATH` to a checksum, and `package:NAME` to a version.
"""

import json
import os
import secrets
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from fgrpo import layout
from fgrpo.files import Checksums, digest

FILE, FOLDER, PACKAGE = "file:", "folder:", "package:"
MISSING, CHANGED = "missing", "changed"
WRITTEN = "written"
"""Stands in a log for the checksum of a file that the code wrote."""
LOG_VARIABLE = "FGRPO_INPUT_LOG"
"""Tells other processes where to log, relative to the workspace."""
_OUTPUTS = "written.jsonl"
"""The workspace's log of what users' code has written, which one job may only have read."""
_OPEN = "open"
"""A file beside a job's logs, until what the job wrote is entered in `_OUTPUTS`."""


@dataclass
class UserInputs:
    root: Path
    memory: Path
    """A folder for the checksums of large files, and of those that users' code has written."""

    def __post_init__(self) -> None:
        self.present = cache(self.look_at)
        """As `look_at`, but one instance looks at each input once."""

    @contextmanager
    def recording(self, folder: Path) -> Iterator[None]:
        """This process, and those that it starts, log in `folder` what users' code reads."""
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _OPEN).touch()
        places = [os.path.relpath(path, self.root) for path in (self.memory, folder)]
        os.environ[LOG_VARIABLE] = json.dumps([*places, secrets.token_hex(8)])
        try:
            yield
        finally:
            os.environ.pop(LOG_VARIABLE, None)
            for key in self._sort_out(folder)[1]:
                if key.startswith(FILE) and (found := self.look_at(key)) != MISSING:
                    append_to_log(self.memory / _OUTPUTS, key, found)
            (folder / _OPEN).unlink(missing_ok=True)

    def recorded(self, folder: Path) -> dict[str, str]:
        """What has been read so far. An input that was seen with two contents is `CHANGED`."""
        outputs = _read_logs(self.memory, _OUTPUTS)
        read = self._sort_out(folder)[0].items()
        return {key: seen for key, seen in read if seen not in outputs.get(key, ())}

    def changed(self, record: Mapping[str, str]) -> list[str]:
        """The keys that differ now."""
        differing = [key for key, seen in record.items() if self.present(key) != seen]
        return [key for key in differing if not self._is_output(key)]

    def look_at(self, key: str) -> str:
        """The present checksum or version of one input."""
        name, checksum = key.partition(":")[2], Checksums(self.memory, strict=True)
        with suppress(OSError, PackageNotFoundError):
            if key.startswith(PACKAGE):
                return version(name)
            if key.startswith(FOLDER):
                paths = (self.root / name).iterdir()
                names = sorted(path.name for path in paths if not is_sqlite_scratch(path))
                return digest(json.dumps([n for n in names if not n.startswith((".", "__pyc"))]))
            if (self.root / name).is_dir():  # code looked for it, and may then have made it
                return MISSING
            found, journal = checksum(self.root / name), self.root / f"{name}-wal"
            pending = journal.exists() and journal.stat().st_size  # SQLite's latest commits
            return digest(found + checksum(journal)) if pending else found
        return MISSING

    def _is_output(self, key: str) -> bool:
        """Whether users' code has since rewritten this file, which makes it a cache."""
        left = key in self._outputs and self.present(key) in {MISSING, *self._outputs[key]}
        return left or key in self._being_written

    @cached_property
    def _being_written(self) -> set[str]:
        """The keys written by jobs that are running or were killed, which `_outputs` lacks."""
        logs = self.root.glob(f"{layout.WORK}/*/*/*/{layout.READS}")
        running = (folder for folder in logs if (folder / _OPEN).exists())
        return {key for folder in running for key in self._sort_out(folder)[1]}

    @cached_property
    def _outputs(self) -> dict[str, set[str]]:
        return _read_logs(self.memory, _OUTPUTS)

    def _sort_out(self, folder: Path) -> tuple[dict[str, str], set[str]]:
        """The record of what was read, and the keys of what was written."""
        logged = _read_logs(folder, "*.jsonl")
        written = {key for key, seen in logged.items() if WRITTEN in seen}
        paths = {Path(key.removeprefix(FILE)) for key in written}
        written |= {f"{FOLDER}{path.parent}" for path in paths}
        record = {}
        for key in sorted(logged.keys() - written):
            path, seen = Path(key.partition(":")[2]), logged[key]
            if key.startswith(PACKAGE) or paths.isdisjoint([path, *path.parents]):
                record[key] = seen.pop() if len(seen) == 1 else CHANGED
        return record, written


def append_to_log(log: Path, key: str, value: str) -> None:
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("a") as file:
        file.write(json.dumps([key, value]) + "\n")


def _read_logs(folder: Path, pattern: str) -> dict[str, set[str]]:
    found = defaultdict(set)
    for log in folder.glob(pattern):
        for line in log.read_bytes().splitlines():
            with suppress(ValueError):  # a kill can cut the last line
                key, value = json.loads(line)
                found[key].add(value)
    return found


def is_sqlite_scratch(path: Path) -> bool:
    """Whether SQLite keeps this file beside an open database, with no commit in it."""
    with suppress(FileNotFoundError):
        empty = path.name.endswith("-wal") and not path.stat().st_size
        return empty or path.name.endswith(("-shm", "-journal"))
    return True
