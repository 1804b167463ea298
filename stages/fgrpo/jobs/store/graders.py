"""Which graders trained a run. A corrected grader leaves it valid, so its key does not say."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from fgrpo import layout
from fgrpo.formats.problems import read_table
from fgrpo.jobs.store.manifest import find_manifest
from fgrpo.tasks.registry import grader_version


def present_versions(inputs: dict[str, str], root: Path) -> dict[str, int]:
    """By task, for a job with these inputs."""
    with suppress(KeyError, OSError, pl.exceptions.PolarsError):
        tasks = read_table(root / inputs["golds"])["task"].unique().sort()
        return {task: grader_version(task) for task in tasks}
    return {}


def recorded_versions(manifest: dict[str, Any], root: Path) -> dict[str, int]:
    """For a run that went on after a correction, the older ones. Version 0.1.0 recorded none."""
    if "graders" in manifest:
        return dict(manifest["graders"])
    return dict.fromkeys(present_versions(manifest["spec"]["inputs"], root), 1)


def trained_with(root: Path, policy: str) -> dict[str, str]:
    """Each grader's version, and the checksum of each file of the user's that training ran."""
    if not (manifest := find_manifest(root / layout.manifest("train", policy))):
        return {}
    versions = recorded_versions(manifest, root).items()
    graders = {f"{task} grader": f"version {n}" for task, n in versions if task != "maze"}
    return graders | {path: checksum[:8] for path, checksum in manifest["spec"]["sources"].items()}


def earlier_grader(root: Path, policy: str) -> str | None:
    """None unless a grader has been corrected since it trained this run."""
    manifest = find_manifest(root / layout.manifest("train", policy))
    versions = recorded_versions(manifest, root).items() if manifest else ()
    older = [
        f"version {n} of the {task} grader" for task, n in versions if n < grader_version(task)
    ]
    return f"trained with {' and '.join(older)}" if older else None
