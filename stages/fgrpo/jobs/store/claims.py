"""Keeps commands from replacing results that another command is making or using."""

import fcntl
import hashlib
from collections.abc import Collection, Iterable
from pathlib import Path

from fgrpo import layout


class Claims:
    """One locked byte of a file for each job. They last until the process ends, however it ends."""

    def __init__(self, root: Path) -> None:
        (root / layout.WORK).mkdir(exist_ok=True)
        self._file = (root / layout.WORK / "claims").open("a+b")

    def take(self, jobs: Iterable[str], to_run: Collection[str]) -> str | None:
        """All or none: those `to_run` alone, and the rest shared. Returns a job that is busy."""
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
