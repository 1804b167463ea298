"""Watching a running job: noting its progress, and failing it if the user's files change."""

import json
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import Timeout

from fgrpo import layout
from fgrpo.errors import InputError, JobError
from fgrpo.files import Checksums, remove, to_json, user_path, write_text
from fgrpo.jobs.run.launch import count_devices
from fgrpo.jobs.run.records import Meter
from fgrpo.jobs.specs import Spec
from fgrpo.jobs.specs.base import written
from fgrpo.jobs.specs.job import Job
from fgrpo.jobs.specs.sources import source_checksum, source_files
from fgrpo.jobs.store.locks import job_lock
from fgrpo.jobs.store.manifest import Manifest, read_manifest
from fgrpo.model.source import POINTER
from fgrpo.user_inputs.record import FILE, UserInputs

_PROGRESS = "progress.json"
LOOK_SECONDS, LOOK_SHARE = 0.5, 0.02
"""The least time between two looks, and the most of a job's time that looking may take."""
_SAVED = (
    *("outputs/checkpoints/*", "scratch/state/*"),
    *("scratch/pieces/*", "scratch/scores.json"),
)
"""What the stages resume from."""


class Progress(NamedTuple):
    running: bool
    done: int
    total: int | None
    figures: dict[str, float]


def progress_of(job: Spec, root: Path) -> Progress | None:
    """How far a job is that is running, or else how much of it is saved."""
    folder = root / layout.work(job.stage, job.key)
    with suppress(OSError, ValueError):  # the job may end at any moment
        records = [p for p in folder.glob(f"*/{layout.RECORD}") if layout.KEPT not in p.parent.name]
        if not records:
            return None
        running = True
        with suppress(Timeout), job_lock(folder):
            running = False
        for record in sorted(records, key=lambda path: -path.stat().st_mtime_ns):
            if running or read_manifest(record)["spec"] == written(job):
                if record.with_name(layout.DONE).exists():
                    return None
                path = record.with_name(_PROGRESS)
                done, total, figures = (
                    json.loads(path.read_bytes()) if path.exists() else (0, 0, {})
                )
                if job.stage == "train" and not running:
                    states = layout.by_step(record.parent / "scratch/state").items()
                    done = max((s for s, p in states if (p / "state.json").exists()), default=0)
                return Progress(running, done, total or None, figures)
    return None


class Watch:
    """The reporter that a stage gets. As the stage reports, it looks at what the job reads."""

    def __init__(self, job: Job) -> None:
        self._job, self._next_look = job, 0.0
        self.note, self.phase = job.report.note, job.report.phase
        self._last: object = None
        self._meter = Meter(job, count_devices(job))
        self._sources = dict(job.spec.sources)
        for given in job.spec.inputs.values():  # a start model's weights may point to a folder
            with suppress(OSError, KeyError):
                pointer = json.loads((job.root / given / POINTER).read_bytes())
                self._sources[pointer["folder"]] = pointer["checksum"]
        # An edit that is undone leaves its mark here, though not in a checksum.
        self._stamps = self._stamp_sources()
        for name, planned in self._sources.items():
            if not (path := job.root / user_path(name)).exists():
                raise InputError(f"{job.spec.name} needs {path}, which is missing.")
            if source_checksum(name, job.root) != planned:
                raise JobError(
                    f"{name} has changed since {job.spec.name} was planned. Run it again."
                )

    @contextmanager
    def watching(self, record: Manifest) -> Iterator[None]:
        """Records in `record` what users' code reads, and fails if an input changes meanwhile."""
        job, self._record, self._inherited = self._job, record, record["reads"]
        self._clean_at = self._now()
        try:
            with self._user_inputs().recording(job.work / layout.READS):
                yield
        finally:
            self._write_progress()
            self._look()
        checksum = Checksums(job.root / layout.CHECKSUMS)
        if any(checksum(job.root / p) != job.checksums[p] for p in job.spec.inputs.values()):
            remove(job.work)  # it may hold a mixture of the old inputs and the new
            raise JobError(f"The inputs of {job.spec.name} changed while it ran. Run it again.")

    def progress(self, done: int, total: int | None, figures: Mapping[str, float]) -> None:
        self._last = done, total, {k: float(v) for k, v in figures.items() if math.isfinite(v)}
        if (began := time.monotonic()) >= self._next_look:
            self._write_progress()
            self._look()
            self._next_look = began + max(LOOK_SECONDS, (time.monotonic() - began) / LOOK_SHARE)
        self._job.report.progress(done, total, figures)

    def _look(self) -> None:
        """If an input has changed, discards what was saved since the last look, and fails."""
        job, now, inputs = self._job, self._now(), self._user_inputs()
        reads = inputs.recorded(job.work / layout.READS)
        stamps = self._stamp_sources()
        changed = [name for name in stamps if stamps[name] != self._stamps[name]]
        changed += [key.partition(":")[2] for key in inputs.changed(job.spec.deciding(reads))]
        if not changed:
            # The spec has the sources, under whichever name settings give them.
            named = {(job.root / user_path(name)).resolve() for name in job.spec.sources}
            reads |= self._inherited
            own = {k for k in reads if (job.root / k.removeprefix(FILE)).resolve() in named}
            self._record["reads"] = {key: reads[key] for key in sorted(reads.keys() - own)}
            self._clean_at = now
            return
        for path in (path for pattern in _SAVED for path in job.work.glob(pattern)):
            if path.stat().st_mtime_ns >= self._clean_at:
                remove(path)
        write_text(job.work / layout.RECORD, to_json(self._record))
        remove(job.work / layout.READS)
        raise JobError(f"{changed[0]} changed while {job.spec.name} ran. Run it again.")

    def _stamp_sources(self) -> dict[str, object]:
        stamps: dict[str, object] = dict.fromkeys(self._sources)
        for name in self._sources:
            with suppress(OSError):
                stats = (file.stat() for file in source_files(self._job.root / user_path(name)))
                stamps[name] = [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats]
        return stamps

    def _user_inputs(self) -> UserInputs:
        return UserInputs(self._job.root, self._job.root / layout.CHECKSUMS)

    def _now(self) -> int:
        """The time by the clock of the file system, which may be another machine's."""
        (marker := self._job.work / "looked").touch()
        return marker.stat().st_mtime_ns

    def _write_progress(self) -> None:
        """The file appears whole, and is not forced to disk: losing it costs nothing."""
        self._meter.save()
        if self._last:
            with suppress(OSError):
                (partial := self._job.work / "progress.partial").write_text(to_json(self._last))
                partial.replace(self._job.work / _PROGRESS)
