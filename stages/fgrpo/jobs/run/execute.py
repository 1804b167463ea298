"""Running one job so that it resumes after a kill, and publishes only what is whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import psutil
from filelock import Timeout

from fgrpo import layout
from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError, JobError, describe, explained, full_traceback
from fgrpo.files import Checksums, digest, flush, link, remove, to_json, update_text, write_text
from fgrpo.jobs.migrate import migrate
from fgrpo.jobs.run.launch import run_stage
from fgrpo.jobs.run.records import collecting_output
from fgrpo.jobs.run.resume import take_over
from fgrpo.jobs.run.watch import Watch
from fgrpo.jobs.specs import Spec, read_spec
from fgrpo.jobs.specs.base import LiveSettings, written
from fgrpo.jobs.specs.job import Job
from fgrpo.jobs.specs.sources import Upgrade, content_checksum, source_checksum
from fgrpo.jobs.store import keys
from fgrpo.jobs.store.locks import job_lock, recorded_by_dvc, sweep
from fgrpo.jobs.store.manifest import (
    FORMAT,
    Manifest,
    Result,
    library_versions,
    present_graders,
    read_manifest,
    recorded_graders,
)
from fgrpo.jobs.store.results import Store
from fgrpo.progress import Reporter


def execute_for_dvc(spec_path: Path, root: Path, report: Reporter) -> None:
    """Does one job of `dvc repro`, with the runtime that its `plan` stage wrote."""
    planned = root / layout.RUNTIME
    runtime = Runtime.model_validate_json(planned.read_bytes() if planned.exists() else "{}")
    migrate(root)  # `dvc repro --single-item` does not plan
    sweep(root, recorded_by_dvc(root))
    with logged(root, read_spec(spec_path).name):
        execute(spec_path, Path(os.path.relpath(root)), runtime, report, _dvc_was_forced())


def _dvc_was_forced() -> bool:
    with suppress(psutil.Error):
        for parent in psutil.Process().parents()[:2] if "DVC_STAGE" in os.environ else ():
            if {"repro", "exp"} & set(words := parent.cmdline()):
                short = "".join(w for w in words if w.startswith("-") and not w.startswith("--"))
                return "f" in short or "--force" in words
    return False


def execute(
    spec_path: Path, root: Path, runtime: Runtime, report: Reporter, forced: bool = False
) -> None:
    """Does a job. A `forced` one copies no other job's work, and takes its sources as they are."""
    spec = planned = read_spec(spec_path)
    folder = root / layout.work(spec.stage, spec.key)
    with _exclusive(folder, report):
        if forced:
            with suppress(FileNotFoundError):
                present = {name: source_checksum(name, root) for name in spec.sources}
                spec = spec.model_copy(update={"sources": present})
        store = Store(root, runtime)
        inputs, work = store.inputs(spec), store.work_folder(spec)
        begun = Result.in_work(work, store.user_inputs)
        if begun and store.why_unusable(begun):  # it stays, in case the change is undone
            aside = work.with_name(f"{work.name}-{digest(to_json(begun.manifest))[:8]}")
            remove(aside)
            work.rename(aside)
            store, begun = Store(root, runtime), None
        if not (work / layout.DONE).exists():
            limits = dict(LiveSettings.read(folder).grading or {})
            limited = spec.with_graders(lambda grader: grader.model_copy(update=limits))
            job = Job(limited, root, work, runtime, report, inputs)
            record = _record(spec, job, store, begun) | ({"grading": limits} if limits else {})
            if ungraded := keys.read_key(spec_path)["asked"].get("ungraded"):
                record["asked"]["ungraded"] = ungraded
            with collecting_output(job, record):
                _work(job, record, store, forced)
        remove(work / "scratch")
        # DVC files these results under whatever key it finds afterwards.
        if not spec_path.exists() or read_spec(spec_path) != planned:
            raise JobError(
                f"The settings of {spec.name} changed while it ran. Its results are kept: "
                "run it again with the earlier settings to get them."
            )
        manifest = read_manifest(work / layout.DONE)
        update_text(spec_path, keys.key_text(spec, manifest["reads"], manifest["asked"]))
        if spec.indirect:
            update_text(root / layout.inputs(spec.stage, spec.key), to_json(inputs))
        for role, path in spec.outputs.items():
            _publish(work / "outputs" / role, root / path, work)
        _publish(work / layout.DONE, root / spec.manifest, work)
        keys.drop_overtaken(spec, Store(root, runtime))


def _record(spec: Spec, job: Job, store: Store, begun: Result | None) -> Manifest:
    """A job's manifest as it starts. One that resumes keeps what it read and was graded by."""
    record: Manifest = {
        "format": FORMAT,
        "spec": written(spec),
        "checksums": {"inputs": job.checksums},
        "reads": begun.manifest["reads"] if begun else {},
        "asked": store.asked(written(spec)),
        "graders": {},
        "versions": library_versions(),
        "details": begun.details if begun and spec.stage == "train" else {},
    }
    if spec.grades:
        resumed = begun and recorded_graders(begun.manifest, job.root)
        record["graders"] = resumed or present_graders(spec.inputs, job.root)
    if aliases := Upgrade.read(job.root).aliases:  # for a clone, which lacks that record
        with suppress(FileNotFoundError):
            used = {content_checksum(name, job.root) for name in spec.sources} & aliases.keys()
            record |= {"aliases": {c: dict(aliases[c]) for c in sorted(used)}} if used else {}
    return record


def _work(job: Job, record: Manifest, store: Store, forced: bool) -> None:
    spec, watch = job.spec, Watch(job)
    job.scratch.mkdir(parents=True, exist_ok=True)
    (job.work / "outputs").mkdir(exist_ok=True)
    take_over(job, record, store, forced)
    with watch.watching(record):
        details = run_stage(replace(job, report=watch))
    record["details"] = details | record["details"]
    if spec.stage == "train":
        for step, checkpoint in layout.by_step(job.output("checkpoints")).items():
            if step not in record["details"]["checkpoints"]:  # another job has asked for it
                keys.keep_checkpoint(checkpoint, record, job.root)
                remove(checkpoint)
    flush(job.work / "outputs")
    checksum = Checksums(job.root / layout.CHECKSUMS)
    record["checksums"]["outputs"] = {p: checksum(job.output(r)) for r, p in spec.outputs.items()}
    write_text(job.work / layout.DONE, to_json(record))


@contextmanager
def logged(root: Path, job: str) -> Iterator[None]:
    """Turns any failure into an InputError or a JobError that names a file with its traceback."""
    log = root.resolve() / layout.log(job)
    log.unlink(missing_ok=True)
    try:
        with explained():
            yield
    except Exception as error:
        message = describe(error)
        with suppress(OSError):  # the disk may be full
            log.parent.mkdir(parents=True, exist_ok=True)
            with log.open("a", errors="backslashreplace") as file:  # after what the grader printed
                file.write(full_traceback(error))
            message += f"\nThe traceback is in {log}"
        raise (InputError if isinstance(error, InputError) else JobError)(message) from error


@contextmanager
def _exclusive(folder: Path, report: Reporter) -> Iterator[None]:
    lock = job_lock(folder)
    try:
        held = lock.acquire(timeout=1)
    except Timeout:
        report.note("Another process is running this job; waiting for it.")
        held = lock.acquire(timeout=-1)
    with held:
        yield


def _publish(source: Path, target: Path, work: Path) -> None:
    """Links beside the work and then renames, so the target appears whole and the work stays."""
    staged = work / "publishing"
    remove(staged)
    link(source, staged)
    target.parent.mkdir(parents=True, exist_ok=True)
    remove(target)
    shutil.move(staged, target)
