"""How far a job has got that is running, or was interrupted."""

import json
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from fgrpo import layout
from fgrpo.files import to_json
from fgrpo.jobs.specs import Spec
from fgrpo.jobs.specs.keys import written
from fgrpo.jobs.store.manifest import read_manifest
from fgrpo.progress import Reporter

_PROGRESS, _SECONDS = "progress.json", 0.5


class Progress(NamedTuple):
    running: bool
    done: int
    total: int | None
    figures: dict[str, float]


def progress_of(job: Spec, root: Path) -> Progress | None:
    """Of the attempt that is running, or else of the latest with this job's settings."""
    folder = root / layout.work(job.stage, job.key)
    with suppress(OSError, ValueError):  # the job may end at any moment
        records = sorted(folder.glob(f"*/{layout.RECORD}"), key=lambda p: -p.stat().st_mtime_ns)
        running = bool(records) and _is_held(folder / "lock")
        for record in records:
            if running or read_manifest(record)["spec"] == written(job):
                if record.with_name(layout.DONE).exists():
                    return None
                path = record.with_name(_PROGRESS)
                last: Any = json.loads(path.read_bytes()) if path.exists() else (0, None, {})
                return Progress(running, *last)
    return None


@contextmanager
def recording(report: Reporter, work: Path) -> Iterator[Reporter]:
    recorder = _Recorder(report, work / _PROGRESS)
    try:
        yield recorder
    finally:
        recorder.write()


class _Recorder:
    def __init__(self, report: Reporter, path: Path) -> None:
        self._report, self._path, self._written_at = report, path, 0.0
        self._last: tuple[int, int | None, Mapping[str, float]] | None = None

    def note(self, text: str) -> None:
        self._report.note(text)

    def phase(self, text: str) -> None:
        self._report.phase(text)

    def progress(self, done: int, total: int | None, figures: Mapping[str, float]) -> None:
        self._last = done, total, {k: float(v) for k, v in figures.items() if math.isfinite(v)}
        if time.monotonic() - self._written_at > _SECONDS:
            self.write()
        self._report.progress(done, total, figures)

    def write(self) -> None:
        """Whole, but not forced to disk: losing it costs nothing."""
        self._written_at = time.monotonic()
        if self._last:
            with suppress(OSError):
                (partial := self._path.with_suffix(".partial")).write_text(to_json(self._last))
                partial.replace(self._path)


def _is_held(lock: Path) -> bool:
    try:
        with FileLock(lock, timeout=0):
            return False
    except Timeout:
        return True
