"""A job's log and its time on devices. They differ from run to run, so they are no outputs."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from fgrpo import layout
from fgrpo.files import digest, to_json
from fgrpo.grading.printing import LOG_VARIABLE
from fgrpo.jobs.specs import Spec
from fgrpo.jobs.specs.job import Job
from fgrpo.jobs.store.manifest import Manifest, find_manifest


class Meter:
    """Adds up a job's device-seconds, over all attempts with one recipe and the same inputs."""

    def __init__(self, job: Job, devices: int) -> None:
        self._path, self._devices = job.root / layout.usage(job.spec.name), devices
        self._key, self._began = _key(job.spec, job.checksums), time.monotonic()
        self._before = _spent(self._path)

    def save(self) -> None:
        seconds = self._before.get(self._key, 0) + self._devices * (time.monotonic() - self._began)
        with suppress(OSError):  # a full disk is for the stage to report
            self._path.parent.mkdir(parents=True, exist_ok=True)
            partial = self._path.with_suffix(".partial")
            partial.write_text(to_json(self._before | {self._key: seconds}))
            partial.replace(self._path)


def device_seconds(job: Spec, manifest: Manifest, root: Path) -> float | None:
    """What a finished job has taken in this workspace. None if it was made elsewhere."""
    spent = _spent(root / layout.usage(job.name))
    return spent.get(_key(job, manifest["checksums"]["inputs"])) if spent else None


def _key(job: Spec, checksums: Mapping[str, str]) -> str:
    return digest(job.recipe() + to_json(sorted(job.by_role(checksums).items())))[:16]


def _spent(path: Path) -> dict[str, float]:
    with suppress(OSError, ValueError):
        return dict(json.loads(path.read_bytes()))
    return {}


@contextmanager
def collecting_output(job: Job, record: Manifest) -> Iterator[None]:
    """Sends what users' code prints to the job's log, whose last line then names the result."""
    log = job.root.resolve() / layout.log(job.spec.name)
    log.parent.mkdir(parents=True, exist_ok=True)
    os.environ[LOG_VARIABLE] = str(log)
    try:
        yield
    finally:
        del os.environ[LOG_VARIABLE]
    if log.exists():
        with log.open("ab") as file:
            file.write(_last_line(record))
        job.report.note(f"What the grader printed is in {log}")


def log_of(job: Spec, root: Path) -> Path | None:
    """The log of a job's present result. One that came back from the cache may have another's."""
    log, ending = root / layout.log(job.name), _last_line(find_manifest(root / job.manifest))
    with suppress(OSError), log.open("rb") as file:
        file.seek(-len(ending), os.SEEK_END)
        return log if file.read() == ending else None
    return None


def _last_line(manifest: Manifest) -> bytes:
    made = json.dumps([manifest.get(name) for name in ("spec", "checksums", "reads")])
    return f"The job finished, with the result {digest(made)[:16]}.\n".encode()
