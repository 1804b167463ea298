"""Finished results that a longer run, or a larger n, continues from."""

from pathlib import Path
from typing import Any, NamedTuple

from fgrpo.files import Checksums, link, remove, to_json, write_text
from fgrpo.pipeline import layout
from fgrpo.pipeline.job import Job
from fgrpo.pipeline.keys import written
from fgrpo.pipeline.manifest import read_manifest
from fgrpo.pipeline.specs import Spec

_RECORD = "record.json"
_EXTENT = {"train": ("steps", "epochs", "keep_checkpoints"), "rollout": ("n",)}
"""By stage, the settings that say how far a job goes, and change nothing on the way."""


class Earlier(NamedTuple):
    manifest: dict[str, Any]
    outputs: dict[str, Path]

    def take(self, folder: Path, root: Path) -> bool:
        """Links each output into `folder` by its role. False if any is missing or damaged."""
        checksum, made = Checksums(root / layout.CHECKSUMS), self.manifest["checksums"]["outputs"]
        remove(folder)
        try:
            for role, path in self.outputs.items():
                link(path, folder / role)
            paths = self.manifest["spec"]["outputs"].items()
            return all(checksum(folder / role) == made[path] for role, path in paths)
        except OSError:
            return False


def set_aside(spec: Spec, root: Path) -> None:
    """DVC deletes a job's outputs before it runs, so planning links those that it can use."""
    if (found := _published(spec, root, root / spec.manifest)) is None:
        return
    folder = _aside(spec, root)
    if found.manifest["spec"] == written(spec):
        remove(folder)
    elif found.take(folder, root):
        write_text(folder / _RECORD, to_json(found.manifest))


def forget(spec: Spec, root: Path) -> None:
    remove(_aside(spec, root))


def earlier_results(job: Job) -> list[Earlier]:
    """Of this job, or of another that differs only in its name and extent."""
    spec, folder = job.spec, _aside(job.spec, job.root)
    manifests = sorted((job.root / spec.manifest).parent.glob("*.json"))
    found = [earlier for path in manifests if (earlier := _published(spec, job.root, path))]
    if kept := _published(spec, job.root, folder / _RECORD):
        found.append(kept._replace(outputs={role: folder / role for role in kept.outputs}))
    return [e for e in found if e.manifest["checksums"]["inputs"] == job.checksums]


def _published(spec: Spec, root: Path, path: Path) -> Earlier | None:
    if spec.stage not in _EXTENT:
        return None
    try:
        manifest = read_manifest(path)
    except (OSError, ValueError):
        return None
    if _course(manifest["spec"]) != _course(written(spec)):
        return None
    return Earlier(
        manifest, {role: root / out for role, out in manifest["spec"]["outputs"].items()}
    )


def _course(spec: dict[str, Any]) -> dict[str, Any]:
    stage = spec["stage"]
    return spec | {"key": "", "outputs": "", stage: spec[stage] | dict.fromkeys(_EXTENT[stage])}


def _aside(spec: Spec, root: Path) -> Path:
    return root / layout.EARLIER / f"{spec.stage}-{spec.key}"
