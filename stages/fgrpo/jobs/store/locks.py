"""The locks that let commands work side by side, and what dvc.lock says without loading DVC."""

import fcntl
import hashlib
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from fgrpo import layout
from fgrpo.errors import InputError
from fgrpo.files import remove

DAMAGED_LOCK = (
    "dvc.lock is damaged. Restore it from git, or delete it: finished jobs then come back from "
    "the cache."
)


class Claims:
    """Keeps commands from replacing results that another command is making or using.

    Each job has one locked byte of a file. Claims end with the process, however it ends.
    """

    def __init__(self, root: Path) -> None:
        (root / layout.WORK).mkdir(exist_ok=True)
        self._file = (root / layout.WORK / "claims").open("a+b")

    def take(self, jobs: Iterable[str], to_run: Collection[str]) -> str | None:
        """Claims all or none: those `to_run` alone, and the rest shared. Returns a busy job."""
        for job in jobs:
            try:
                self._lock(job, fcntl.LOCK_EX if job in to_run else fcntl.LOCK_SH)
            except (BlockingIOError, PermissionError):
                self.release()
                return job
        return None

    def share(self, job: str) -> None:
        self._lock(job, fcntl.LOCK_SH)

    def release(self) -> None:
        fcntl.lockf(self._file, fcntl.LOCK_UN)

    def _lock(self, job: str, kind: int) -> None:
        byte = int.from_bytes(hashlib.sha256(job.encode()).digest()[:6])
        fcntl.lockf(self._file, kind | fcntl.LOCK_NB, 1, byte)


def plan_lock(root: Path) -> BaseFileLock:
    """The lock that is held while params.yaml or a key is written."""
    return FileLock(root / layout.WORK / "lock")


def job_lock(folder: Path) -> BaseFileLock:
    """The lock that a running job holds on its folder in .work. Taking it does not wait."""
    return FileLock(folder / "lock", timeout=0)


def recorded_by_dvc(root: Path) -> Callable[[Path], bool]:
    """Gives a test of whether dvc.lock names a file's present content."""
    path = root / "dvc.lock"
    text = path.read_bytes() if path.exists() else b""
    if text.endswith((b"hash: m", b"hash: md")):  # it still parses, and DVC fails without a reason
        raise InputError(DAMAGED_LOCK)
    names = set(re.findall(r"md5: '?(\w{32})", text.decode(errors="replace")))
    return lambda file: hashlib.md5(file.read_bytes(), usedforsecurity=False).hexdigest() in names


def sweep(root: Path, recorded: Callable[[Path], bool]) -> None:
    """Deletes the work folders of finished jobs whose manifest is `recorded`."""
    for manifest in (root / layout.WORK).glob(f"*/*/*/{layout.DONE}"):
        with suppress(Timeout), job_lock(manifest.parent.parent):
            if manifest.exists() and recorded(manifest):
                manifest.unlink()  # first, so that a half-deleted folder is not taken as done
                remove(manifest.parent)
