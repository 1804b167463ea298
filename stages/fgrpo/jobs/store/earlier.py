"""Work that a job can go on from: results of the same course, finished or not.

Two jobs have one course if they differ only in how far they go, as in `steps` or `n`.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from fgrpo import layout
from fgrpo.files import Checksums, digest, files_under, link, remove, to_json, write_text
from fgrpo.jobs.specs import RolloutSpec, Spec, TrainSpec, parse_spec
from fgrpo.jobs.specs.job import Job
from fgrpo.jobs.specs.keys import written
from fgrpo.jobs.store.manifest import read_manifest

_UNFINISHED = {
    "train": {"checkpoints": "outputs/checkpoints", "scratch": "scratch"},
    "rollout": {"rollouts": "scratch/pieces"},
}


class Earlier(NamedTuple):
    manifest: dict[str, Any]
    outputs: dict[str, Path]

    @property
    def spec(self) -> Spec:
        return parse_spec(json.dumps(self.manifest["spec"]))

    @property
    def reach(self) -> int:
        """Its steps, or its samples a problem. 0 if it is unfinished."""
        if "outputs" not in self.manifest["checksums"]:
            return 0
        return int(self.manifest["details"].get("steps") or self.manifest["spec"]["rollout"]["n"])

    @property
    def checkpoints(self) -> dict[int, Path]:
        return layout.by_step(self.outputs["checkpoints"]) if "checkpoints" in self.outputs else {}

    def gives(self, dtype: str) -> bool:
        """Whether its checkpoints are at least this precise."""
        return self.manifest["spec"]["train"].get("checkpoint_dtype") in (None, dtype)

    def follows(self, course: str, inputs: Mapping[str, str]) -> bool:
        """`inputs` has checksums by role. A role that it leaves out may have any."""
        with suppress(ValueError, KeyError):  # a record that is damaged
            spec, checksums = self.spec, self.manifest["checksums"]["inputs"]
            return inputs.items() <= spec.by_role(checksums).items() and spec.course() == course
        return False

    def only_checkpoints(self) -> "Earlier":
        return self._replace(outputs={"checkpoints": self.outputs["checkpoints"]})

    def take(self, folder: Path, root: Path) -> bool:
        """Links each output into `folder` by its role. False if any is missing or damaged."""
        remove(folder)
        try:
            for role, path in self.outputs.items():
                link(path, folder / role)
            return self._replace(outputs={r: folder / r for r in self.outputs}).intact(root)
        except OSError:
            return False

    def intact(self, root: Path) -> bool:
        checksum, made = Checksums(root / layout.CHECKSUMS), self.manifest["checksums"]
        paths = self.manifest["spec"]["outputs"]
        return "outputs" not in made or all(
            checksum(path) == made["outputs"][paths[role]] for role, path in self.outputs.items()
        )


def earlier_results(job: Job) -> list[Earlier]:
    """Of this job or any other, the furthest first."""
    course, inputs = job.spec.course(), job.spec.by_role(job.checksums)
    found = [
        earlier
        for earlier in on_disk(job.spec.stage, job.root)
        if earlier.follows(course, inputs)
        and not any(job.work in path.parents for path in earlier.outputs.values())
    ]
    return sorted(found, key=lambda earlier: -earlier.reach)


def set_aside(spec: Spec, root: Path) -> None:
    """DVC deletes a job's outputs before it runs, so planning links those that it will replace."""
    if not spec.extent or not (published := _published(root / spec.manifest, root)):
        return
    if published.manifest["spec"] == written(spec):
        forget_overtaken(spec, root)
        return
    folder = _aside(spec, root) / digest(to_json(published.manifest))[:16]
    if not (folder / layout.RECORD).exists():
        if published.take(folder, root):
            write_text(folder / layout.RECORD, to_json(published.manifest))
        else:
            remove(folder)


def forget_overtaken(spec: Spec, root: Path) -> None:
    """Drops what was set aside, if the published result goes as far. A last checkpoint stays."""
    if isinstance(spec, RolloutSpec) and spec.rollout.stop_after_correct:
        return  # it may hold fewer samples than one with a smaller n
    records = sorted(_aside(spec, root).glob(f"*/{layout.RECORD}"))
    if not records or not (published := _published(root / spec.manifest, root)):
        return
    inputs = spec.by_role(published.manifest["checksums"]["inputs"])
    for record in records:
        old = _in_folder(record)
        if old and old.follows(spec.course(), inputs) and old.reach <= published.reach:
            if old.reach in old.checkpoints.keys() - published.checkpoints.keys():
                spare(old.checkpoints[old.reach], old.manifest, root)
            remove(record.parent)
    with suppress(OSError):
        _aside(spec, root).rmdir()


def unusable(spec: Spec, root: Path) -> Iterator[Path]:
    """The folders of this job's results that were set aside, and belong to another course."""
    records = [*_aside(spec, root).glob(f"*/{layout.RECORD}")]
    if spec.stage == "train":
        records += (root / layout.SPARE / spec.key).glob(f"*/{layout.RECORD}")
    for record in sorted(records):
        if not (old := _in_folder(record)) or old.spec.course() != spec.course():
            yield record.parent


def spare(checkpoint: Path, manifest: dict[str, Any], root: Path) -> None:
    """Keeps a checkpoint that is not among its run's outputs, in place of an older one."""
    record = manifest | {"checksums": {"inputs": manifest["checksums"]["inputs"]}}
    spec = Earlier(record, {}).spec
    assert isinstance(spec, TrainSpec)
    name = to_json(
        [spec.course(), spec.train.checkpoint_dtype, record["checksums"], checkpoint.name]
    )
    folder = root / layout.SPARE / spec.key / digest(name)[:16]
    remove(folder)
    link(checkpoint, folder / "checkpoints" / checkpoint.name)
    write_text(folder / layout.RECORD, to_json(record))


def on_disk(stage: str, root: Path) -> Iterator[Earlier]:
    found = [_published(path, root) for path in sorted(root.glob(layout.manifest(stage, "*")))]
    records = [*root.glob(f"{layout.EARLIER}/{stage}-*/*/{layout.RECORD}")]
    records += root.glob(f"{layout.SPARE}/*/*/{layout.RECORD}") if stage == "train" else []
    found += map(_in_folder, sorted(records))
    found += map(_attempt, sorted(root.glob(f"{layout.WORK}/{stage}/*/*/{layout.RECORD}")))
    return filter(None, found)


def _published(path: Path, root: Path) -> Earlier | None:
    with suppress(OSError, ValueError, KeyError):
        manifest = read_manifest(path)
        return Earlier(
            manifest, {role: root / p for role, p in manifest["spec"]["outputs"].items()}
        )
    return None


def _in_folder(record: Path, outputs: str = "") -> Earlier | None:
    with suppress(OSError, ValueError, KeyError):
        manifest = read_manifest(record)
        whole = "outputs" in manifest["checksums"]
        roles = manifest["spec"]["outputs"] if whole else ["checkpoints"]
        return Earlier(manifest, {role: record.parent / outputs / role for role in roles})
    return None


def _attempt(record: Path) -> Earlier | None:
    work = record.parent
    if (work / layout.DONE).exists():
        return _in_folder(work / layout.DONE, "outputs")
    with suppress(OSError, ValueError, KeyError):
        manifest = read_manifest(record)
        paths = {role: work / path for role, path in _UNFINISHED[manifest["spec"]["stage"]].items()}
        for used in files_under(work / "scratch/used") if "rollouts" in paths else ():
            manifest["details"] = json.loads(used.read_bytes())
        found = {role: path for role, path in paths.items() if path.exists()}
        return Earlier(manifest, found) if found else None
    return None


def _aside(spec: Spec, root: Path) -> Path:
    return root / layout.EARLIER / f"{spec.stage}-{spec.key}"
