"""Manifests, the records of how jobs' outputs came to be, and `Result`, one job's stored work."""

import json
import platform
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import polars as pl

from fgrpo import layout
from fgrpo.errors import InputError
from fgrpo.files import Checksums, files_under, link, remove
from fgrpo.formats.problems import read_table
from fgrpo.jobs.specs import Spec, parse_spec
from fgrpo.tasks.registry import grader_version
from fgrpo.user_inputs.record import PACKAGE, UserInputs

FORMAT = 2
Manifest = dict[str, Any]
"""docs/reference/storage.md lists its entries."""
_LIBRARIES = ("fgrpo", "torch", "transformers", "tokenizers", "math-verify", "polars", "numpy")
_UNFINISHED = {
    "train": {"checkpoints": "outputs/checkpoints", "scratch": "scratch"},
    "rollout": {"rollouts": "scratch/pieces"},
}
"""By stage, the folders of an unfinished job from which another job can go on."""


class DamagedManifestError(InputError):
    pass


def read_manifest(path: Path) -> Manifest:
    try:
        manifest: Manifest = json.loads(path.read_bytes())
        if manifest["format"] <= FORMAT:
            manifest["spec"]["outputs"], manifest["checksums"]["inputs"], manifest["details"]
            return {"reads": {}, "asked": {}, "graders": {}} | manifest
    except (ValueError, KeyError, TypeError):
        raise DamagedManifestError(f"{path} is damaged. `dvc repro` restores it.") from None
    raise InputError(
        f"{path} has format {manifest['format']}, and this fgrpo reads up to {FORMAT}. "
        "Upgrade fgrpo."
    )


def find_manifest(path: Path) -> Manifest:
    """Reads a manifest, or gives an empty one if it is missing or damaged."""
    with suppress(OSError, DamagedManifestError):
        return read_manifest(path)
    return {}


@cache
def library_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}


@dataclass(frozen=True)
class Result:
    """One job's work on disk, which may be published, set aside or unfinished."""

    manifest: Manifest
    outputs: dict[str, Path]
    """By role."""
    folder: Path | None = None
    """Its folder in .work, unless it is published."""

    @classmethod
    def published(cls, manifest: Manifest, root: Path) -> Self:
        return cls(manifest, {role: root / p for role, p in manifest["spec"]["outputs"].items()})

    @classmethod
    def in_work(cls, folder: Path, user_inputs: UserInputs) -> Self | None:
        manifest = find_manifest(folder / layout.DONE) or find_manifest(folder / layout.RECORD)
        if not manifest:
            return None
        if "outputs" in manifest["checksums"]:
            paths = {role: folder / "outputs" / role for role in manifest["spec"]["outputs"]}
            return cls(manifest, paths, folder)
        manifest["reads"] = user_inputs.recorded(folder / layout.READS) | manifest["reads"]
        with suppress(OSError, ValueError):  # the job may end at any moment
            used = [json.loads(p.read_bytes()) for p in files_under(folder / "scratch/used")]
            manifest["details"] = {key: value for one in used for key, value in one.items()}
            manifest["details"]["dtype"] = "+".join(sorted({one["dtype"] for one in used}))
        paths = {r: folder / p for r, p in _UNFINISHED.get(manifest["spec"]["stage"], {}).items()}
        return cls(manifest, {role: path for role, path in paths.items() if path.exists()}, folder)

    @cached_property
    def spec(self) -> Spec:
        return parse_spec(self.manifest["spec"])

    @property
    def details(self) -> dict[str, Any]:
        return dict(self.manifest["details"])

    @property
    def length(self) -> int:
        """Its training steps, or its samples a problem. It is 0 while the job is unfinished."""
        if "outputs" not in self.manifest["checksums"]:
            return 0
        return int(self.details.get("steps") or self.manifest["spec"]["rollout"]["n"])

    @property
    def ungraded(self) -> int:
        """The number of responses on which the grader timed out or failed."""
        return int(self.details.get("timeouts", 0) + self.details.get("errors", 0))

    @property
    def checkpoints(self) -> dict[int, Path]:
        return layout.by_step(self.outputs["checkpoints"]) if "checkpoints" in self.outputs else {}

    def has_precision(self, dtype: str) -> bool:
        """Whether its checkpoints are at least as precise as `dtype`."""
        return self.manifest["spec"]["train"].get("checkpoint_dtype") in (None, dtype)

    def follows(self, recipe: str, inputs: Mapping[str, str]) -> bool:
        """Whether it has this recipe, and these checksums for the inputs in these roles."""
        checksums = self.manifest["checksums"]["inputs"]
        with suppress(ValueError, KeyError):  # a spec that this version cannot read
            return (
                set(inputs.values()) <= set(checksums.values())  # quick, and rules out most
                and inputs.items() <= self.spec.by_role(checksums).items()
                and self.spec.recipe() == recipe
            )
        return False

    def only(self, role: str) -> "Result":
        return Result(self.manifest, {role: self.outputs[role]})

    def linked_into(self, folder: Path, root: Path) -> "Result | None":
        """Links each output into `folder` by its role. Gives None if any is missing or damaged."""
        remove(folder)
        linked = Result(self.manifest, {role: folder / role for role in self.outputs})
        with suppress(OSError):
            for role, path in self.outputs.items():
                link(path, folder / role)
            if linked.intact(root):
                return linked
        remove(folder)
        return None

    def intact(self, root: Path) -> bool:
        checksum, made = Checksums(root / layout.CHECKSUMS), self.manifest["checksums"]
        paths = self.manifest["spec"]["outputs"]
        return "outputs" not in made or all(
            checksum(path) == made["outputs"][paths[role]] for role, path in self.outputs.items()
        )


def present_graders(inputs: Mapping[str, str], root: Path) -> dict[str, int]:
    """The version of each task's grader, for a job with these inputs."""
    with suppress(OSError, pl.exceptions.PolarsError):
        golds = (root / path for role, path in inputs.items() if role.split(":")[0] == "golds")
        tasks = {task for path in golds for task in read_table(path)["task"].unique()}
        return {task: grader_version(task) for task in sorted(tasks)}
    return {}


def recorded_graders(manifest: Manifest, root: Path) -> dict[str, int]:
    """The graders' versions when a run began. One that is not recorded is version 1."""
    return manifest["graders"] or dict.fromkeys(
        present_graders(manifest["spec"]["inputs"], root), 1
    )


def trained_with(root: Path, policy: str) -> dict[str, str]:
    """The version of each grader and package, and the checksum of each file, that trained a run."""
    if not (manifest := find_manifest(root / layout.manifest("train", policy))):
        return {}
    versions = recorded_graders(manifest, root).items()
    found = {f"{task} grader": f"version {n}" for task, n in versions if task != "maze"}
    for key, value in (manifest["spec"]["sources"] | manifest["reads"]).items():
        name = key.partition(":")[2] if key in manifest["reads"] else key
        found[name] = f"version {value}" if key.startswith(PACKAGE) else value[:8]
    return found


def outdated_graders(root: Path, policy: str) -> str | None:
    """Names the graders and packages that have changed since a run was trained with them."""
    if not (manifest := find_manifest(root / layout.manifest("train", policy))):
        return None
    versions, reads = recorded_graders(manifest, root).items(), manifest["reads"]
    older = [
        f"version {n} of the {task} grader" for task, n in versions if n < grader_version(task)
    ]
    packages = {key: reads[key] for key in reads if key.startswith(PACKAGE)}
    changed = UserInputs(root, root / layout.CHECKSUMS).changed(packages)
    older += [f"{key.removeprefix(PACKAGE)} {reads[key]}" for key in changed]
    return f"trained with {' and '.join(older)}" if older else None
