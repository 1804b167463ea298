"""A job's key: the files by which DVC knows it. Results are set aside before a key changes.

The key is the job's spec, with what its code was seen to read, and the checksums of its inputs.
A job rewrites its key as it ends, and DVC files its outputs under that.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fgrpo import layout
from fgrpo.errors import InputError
from fgrpo.files import digest, link, remove, to_json, update_text, write_text
from fgrpo.jobs.specs import Spec, read_spec
from fgrpo.jobs.specs.base import written
from fgrpo.jobs.store.manifest import Manifest, Result
from fgrpo.jobs.store.results import Store

_HOW_MADE = ("dtype", "unchecked_server")


def key_text(job: Spec, reads: dict[str, str], asked: dict[str, Any]) -> str:
    more = {"reads": job.deciding(reads), "asked": asked}
    return to_json(written(job) | {name: value for name, value in more.items() if value})


def read_key(path: Path) -> dict[str, Any]:
    """The key that a job was last planned with. It has only `reads` and `asked` if it is absent."""
    empty: dict[str, Any] = {"reads": {}, "asked": {}}
    with suppress(OSError, ValueError, TypeError):
        return dict(empty | json.loads(path.read_bytes()))
    return empty


def write_key(job: Spec, store: Store) -> None:
    """Writes the key of the job's stored result if that is usable, and otherwise a new one."""
    root, result = store.root, store.published(job)
    same = result and result.manifest["spec"] == written(job)
    if result and same and not store.why_unusable(result):
        reads, asked = result.manifest["reads"], result.manifest["asked"]
        drop_overtaken(job, store)
    else:
        known = result.manifest if result else read_key(root / job.path)
        # With present values, DVC's cache finds a result only if what it read is the same now.
        reads = {key: store.user_inputs.look_at(key) for key in known["reads"] if job.sources}
        asked = store.asked(written(job))
        if result and same and job.regrades and result.ungraded:
            asked["ungraded"] = result.ungraded
        if result and job.length_settings:
            _set_aside(result, root)
    update_text(root / job.path, key_text(job, reads, asked))
    if job.live:
        live = root / layout.work(job.stage, job.key) / layout.LIVE
        update_text(live, job.live.model_dump_json())


def write_inputs(job: Spec, store: Store) -> None:
    """Writes the checksums of the inputs that dvc.yaml cannot name."""
    inputs, result = store.inputs(job), store.published(job)
    # DVC would not find it again if the next run reads other files, which changes the key.
    if result and job.length_settings and result.manifest["checksums"]["inputs"] != inputs:
        _set_aside(result, store.root)
    update_text(store.root / layout.inputs(job.stage, job.key), to_json(inputs))


def write_keys(jobs: Sequence[Spec], store: Store) -> None:
    """Does what the `plan` stage does: writes the keys of these jobs, and deletes all others."""
    root = store.root
    wanted = {root / path for path in (layout.RUNTIME, *(job.path for job in jobs))}
    for path in set((root / layout.SPECS).rglob("*.json")) - wanted:
        path.unlink()
    for job in jobs:
        write_key(job, store)
        # DVC does not see that a run was trained again, and would skip the `plan_*` stage.
        if job.checkpoint:
            with suppress(InputError):  # its inputs are still to come
                write_inputs(job, store)
    keep_folders(root, *layout.OPTIONAL_FOLDERS)


def write_stage_inputs(stage: str, store: Store) -> None:
    """Does what a `plan_*` stage does."""
    keep_folders(store.root, f"{layout.INPUTS}/{stage}")
    for path in store.root.glob(layout.spec(stage, "*")):
        write_inputs(read_spec(path), store)


def keep_folders(root: Path, *folders: str) -> None:
    """Puts a placeholder in each folder. DVC fails on a missing one, and warns of an empty one."""
    for folder in folders:
        if not (placeholder := root / folder / ".keep").exists():
            write_text(placeholder, "")


def _set_aside(result: Result, root: Path) -> None:
    """Links a published result into .work, since DVC deletes a job's outputs before it runs."""
    folder = _kept_folder(result.manifest, result.manifest, root)
    if not (folder / layout.RECORD).exists() and result.linked_into(folder / "outputs", root):
        write_text(folder / layout.RECORD, to_json(result.manifest))


def keep_checkpoint(checkpoint: Path, manifest: Manifest, root: Path) -> None:
    """Keeps a checkpoint that is not among its run's outputs, in place of an older copy."""
    record = manifest | {"checksums": {"inputs": manifest["checksums"]["inputs"]}}
    run = Result(record, {}).spec
    precision = record["spec"]["train"].get("checkpoint_dtype")
    made_from = [run.recipe(), record["checksums"], record["reads"], record["details"].get("dtype")]
    folder = _kept_folder(record, [*made_from, precision, checkpoint.name], root)
    remove(folder)
    link(checkpoint, folder / "outputs/checkpoints" / checkpoint.name)
    write_text(folder / layout.RECORD, to_json(record))


def drop_overtaken(job: Spec, store: Store) -> None:
    """Deletes the set-aside results that the published one contains. A last checkpoint stays."""
    published = store.published(job)
    # Where sampling stops early, a larger n may hold fewer samples.
    if not published or not job.length_settings or job.regrades:
        return
    inputs = job.by_role(published.manifest["checksums"]["inputs"])
    for old in store.in_work(job.stage, job.key):
        assert old.folder
        if (
            old.folder.name.startswith(layout.KEPT)
            and 0 < old.length <= published.length
            and old.follows(job.recipe(), inputs)
            and all(old.details.get(k) == published.details.get(k) for k in _HOW_MADE)
            and not store.why_unusable(old)
        ):
            if old.length in old.checkpoints.keys() - published.checkpoints.keys():
                keep_checkpoint(old.checkpoints[old.length], old.manifest, store.root)
            remove(old.folder)


def _kept_folder(manifest: Manifest, identity: object, root: Path) -> Path:
    work = root / layout.work(manifest["spec"]["stage"], manifest["spec"]["key"])
    return work / f"{layout.KEPT}{digest(to_json(identity))[:16]}"
