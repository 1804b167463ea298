"""Running one job so that it resumes after a kill, and publishes only what is whole."""

import hashlib
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError, JobError
from fgrpo.files import Checksums, flush, link, remove, to_json, write_text
from fgrpo.pipeline import layout
from fgrpo.pipeline.earlier import forget
from fgrpo.pipeline.job import Job
from fgrpo.pipeline.launch import run_stage
from fgrpo.pipeline.manifest import build_manifest
from fgrpo.pipeline.specs import Spec, read_spec
from fgrpo.progress import Reporter

_DONE = "manifest.json"


def execute(spec_path: Path, root: Path, runtime: Runtime, report: Reporter) -> None:
    spec = read_spec(spec_path)
    folder = root / layout.WORK / spec.stage / spec.key
    with _exclusive(folder, report):
        inputs = input_checksums(spec, root)
        job = Job(spec, root, folder / identity(spec, inputs), runtime, report, inputs)
        if not (job.work / _DONE).exists():
            job.scratch.mkdir(parents=True, exist_ok=True)
            (job.work / "outputs").mkdir(exist_ok=True)
            details = run_stage(job)
            if input_checksums(spec, root) != inputs:
                remove(job.work)  # it may hold a mixture of the old inputs and the new
                raise JobError(f"The inputs of {spec.name} changed while it ran. Run it again.")
            flush(job.work / "outputs")
            checksum = Checksums(root / layout.CHECKSUMS)
            outputs = {path: checksum(job.output(role)) for role, path in spec.outputs.items()}
            write_text(job.work / _DONE, to_json(build_manifest(spec, inputs, outputs, details)))
        remove(job.scratch)
        # The cache would file these results under whatever spec it finds afterwards.
        if not spec_path.exists() or read_spec(spec_path) != spec:
            raise JobError(
                f"The settings of {spec.name} changed while it ran. Its results are kept: "
                "run it again with the earlier settings to get them."
            )
        for role, path in spec.outputs.items():
            _publish(job.output(role), root / path, job.work)
        _publish(job.work / _DONE, root / spec.manifest, job.work)
        forget(spec, root)


def identity(spec: Spec, inputs: dict[str, str]) -> str:
    return hashlib.sha256((spec.text() + to_json(inputs)).encode()).hexdigest()[:16]


def input_checksums(spec: Spec, root: Path) -> dict[str, str]:
    checksum = Checksums(root / layout.CHECKSUMS)
    paths = {
        path: root / Path(path).expanduser() for path in (*spec.inputs.values(), *spec.sources)
    }
    for path in paths.values():
        if not path.exists():
            raise InputError(f"{spec.name} needs {path}, which is missing. Run `dvc repro`.")
    found = {name: checksum(path) for name, path in paths.items()}
    for name, planned in spec.sources.items():
        if found[name] != planned:
            raise JobError(f"{name} has changed since {spec.name} was planned. Run it again.")
    return found


def sweep(root: Path, recorded: Callable[[Path], bool]) -> None:
    """Delete the work of finished jobs whose manifest the cache has recorded."""
    for manifest in (root / layout.WORK).glob(f"*/*/*/{_DONE}"):
        work = manifest.parent
        try:
            with FileLock(work.parent / "lock", timeout=0):
                if manifest.exists() and recorded(manifest):
                    manifest.unlink()  # first, so that a half-deleted folder is not taken as done
                    remove(work)
        except Timeout:
            continue


@contextmanager
def _exclusive(folder: Path, report: Reporter) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        report.note("Another process is running this job; waiting for it.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _publish(source: Path, target: Path, work: Path) -> None:
    """Link beside the work, then rename: the target appears whole, and the work stays."""
    staged = work / "publishing"
    remove(staged)
    link(source, staged)
    target.parent.mkdir(parents=True, exist_ok=True)
    remove(target)
    shutil.move(staged, target)
