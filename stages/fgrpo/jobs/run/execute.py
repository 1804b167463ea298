"""Running one job so that it resumes after a kill, and publishes only what is whole."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from fgrpo import layout
from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError, JobError
from fgrpo.files import (
    Checksums,
    digest,
    flush,
    link,
    remove,
    to_json,
    update_text,
    user_path,
    write_text,
)
from fgrpo.jobs.run.launch import run_stage
from fgrpo.jobs.specs import Spec, TrainSpec, read_spec
from fgrpo.jobs.specs.base import CHECKPOINT, Directions
from fgrpo.jobs.specs.job import Job
from fgrpo.jobs.specs.keys import written
from fgrpo.jobs.specs.sources import source_checksum
from fgrpo.jobs.store.checkpoints import checkpoint_checksum
from fgrpo.jobs.store.earlier import forget_overtaken
from fgrpo.jobs.store.graders import present_versions
from fgrpo.jobs.store.manifest import begin_manifest, find_manifest, read_manifest
from fgrpo.jobs.store.unfinished import recording
from fgrpo.progress import Reporter


def execute(spec_path: Path, root: Path, runtime: Runtime, report: Reporter) -> None:
    spec = read_spec(spec_path)
    folder = root / layout.work(spec.stage, spec.key)
    with _exclusive(folder, report):
        if isinstance(spec, TrainSpec):
            spec = _with_present_sources(spec, spec_path, root, report)
        inputs = input_checksums(spec, root)
        if spec.indirect:  # DVC reads this afterwards, and it may be older than a checkpoint
            update_text(root / layout.inputs(spec.stage, spec.key), to_json(inputs))
        limits = dict(Directions.read(folder).grading or {})
        directed = spec.with_graders(lambda grader: grader.model_copy(update=limits))
        job = Job(directed, root, folder / identity(spec, inputs), runtime, report, inputs)
        if not (job.work / layout.DONE).exists():
            _work(spec, job, {"grading": limits} if limits else {})
        remove(job.scratch)
        # The cache would file these results under whatever spec it finds afterwards.
        if not spec_path.exists() or read_spec(spec_path) != spec:
            raise JobError(
                f"The settings of {spec.name} changed while it ran. Its results are kept: "
                "run it again with the earlier settings to get them."
            )
        for role, path in spec.outputs.items():
            _publish(job.output(role), root / path, job.work)
        _publish(job.work / layout.DONE, root / spec.manifest, job.work)
        forget_overtaken(spec, root)


def _work(spec: Spec, job: Job, noted: dict[str, object]) -> None:
    root, record = job.root, job.work / layout.RECORD
    graders = present_versions(spec.inputs, root) if spec.grades else {}
    if job.scratch.exists():  # it resumes, perhaps after a grader's correction
        graders = find_manifest(record).get("graders", dict.fromkeys(graders, 1))
    write_text(record, to_json(begin_manifest(spec, job.checksums, graders, root) | noted))
    job.scratch.mkdir(exist_ok=True)
    (job.work / "outputs").mkdir(exist_ok=True)
    with recording(job.report, job.work) as report:
        details = run_stage(replace(job, report=report))
    if not _file_checksums(spec, root).items() <= job.checksums.items():
        remove(job.work)  # it may hold a mixture of the old inputs and the new
        raise JobError(f"The inputs of {spec.name} changed while it ran. Run it again.")
    flush(job.work / "outputs")
    checksum, manifest = Checksums(root / layout.CHECKSUMS), read_manifest(record)
    outputs = {path: checksum(job.output(role)) for role, path in spec.outputs.items()}
    manifest["checksums"]["outputs"] = outputs
    write_text(job.work / layout.DONE, to_json(manifest | {"details": details}))


def _with_present_sources(spec: Spec, spec_path: Path, root: Path, report: Reporter) -> Spec:
    """`dvc repro --single-item` does not plan. DVC reads the files that it keys on afterwards."""
    with suppress(FileNotFoundError):
        present = {name: source_checksum(name, root) for name in spec.sources}
        if changed := [name for name in present if present[name] != spec.sources[name]]:
            report.note(f"{changed[0]} has changed since this job was planned; using it as it is.")
            spec = spec.model_copy(update={"sources": present})
            update_text(spec_path, spec.text())
    return spec


def identity(spec: Spec, inputs: dict[str, str]) -> str:
    return digest(spec.text() + to_json(inputs))[:16]


def is_finished(spec: Spec, root: Path) -> bool:
    """As its manifest says, without asking the cache."""
    with suppress(OSError, ValueError, JobError):
        manifest = read_manifest(root / spec.manifest)
        return (
            manifest["spec"] == written(spec)
            and manifest["checksums"]["inputs"] == input_checksums(spec, root)
            and all((root / path).exists() for path in spec.outputs.values())
        )
    return False


def input_checksums(spec: Spec, root: Path) -> dict[str, str]:
    files = _file_checksums(spec, root)
    return files | {CHECKPOINT: checkpoint_checksum(spec, root)} if spec.checkpoint else files


def _file_checksums(spec: Spec, root: Path) -> dict[str, str]:
    for name in (*spec.inputs.values(), *spec.sources):
        if not (path := root / user_path(name)).exists():
            raise InputError(f"{spec.name} needs {path}, which is missing. Run `dvc repro`.")
    for name, planned in spec.sources.items():
        if source_checksum(name, root) != planned:
            raise JobError(f"{name} has changed since {spec.name} was planned. Run it again.")
    checksum = Checksums(root / layout.CHECKSUMS)
    return {path: checksum(root / path) for path in spec.inputs.values()} | spec.sources


def sweep(root: Path, recorded: Callable[[Path], bool]) -> None:
    """Delete the work of finished jobs whose manifest the cache has recorded."""
    for manifest in (root / layout.WORK).glob(f"*/*/*/{layout.DONE}"):
        work = manifest.parent
        with suppress(Timeout), FileLock(work.parent / "lock", timeout=0):
            if manifest.exists() and recorded(manifest):
                manifest.unlink()  # first, so that a half-deleted folder is not taken as done
                remove(work)


@contextmanager
def _exclusive(folder: Path, report: Reporter) -> Iterator[None]:
    lock = FileLock(folder / "lock")
    try:
        held = lock.acquire(timeout=1)
    except Timeout:
        report.note("Another process is running this job; waiting for it.")
        held = lock.acquire()
    with held:
        yield


def _publish(source: Path, target: Path, work: Path) -> None:
    """Link beside the work, then rename: the target appears whole, and the work stays."""
    staged = work / "publishing"
    remove(staged)
    link(source, staged)
    target.parent.mkdir(parents=True, exist_ok=True)
    remove(target)
    shutil.move(staged, target)
