"""The record that each job leaves of how its artifacts came to be."""

import json
import platform
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fgrpo.errors import InputError
from fgrpo.jobs.specs import Spec
from fgrpo.jobs.specs.keys import written
from fgrpo.jobs.specs.sources import content_checksum

FORMAT = 1
_LIBRARIES = ("fgrpo", "torch", "transformers", "tokenizers", "math-verify", "polars", "numpy")


class DamagedManifestError(InputError):
    pass


def begin_manifest(
    spec: Spec, inputs: dict[str, str], graders: dict[str, int], root: Path
) -> dict[str, Any]:
    """All but the outputs' checksums and the stage's details."""
    versions = {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
    return {
        "format": FORMAT,
        "spec": written(spec),
        "checksums": {"inputs": inputs},
        "contents": {name: content_checksum(name, root) for name in spec.sources},
        "graders": graders,
        "versions": versions,
        "details": {},
    }


def refuse_newer(path: Path) -> None:
    """Or the job would be found stale, and its results replaced."""
    with suppress(OSError, DamagedManifestError):  # DVC restores a damaged one
        read_manifest(path)


def find_manifest(path: Path) -> dict[str, Any]:
    """Empty if it is missing, or cannot be used."""
    with suppress(OSError, InputError):
        return read_manifest(path)
    return {}


def read_manifest(path: Path) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        newer = manifest["format"] > FORMAT
    except (ValueError, KeyError, TypeError):
        raise DamagedManifestError(f"{path} is damaged. `dvc repro` restores it.") from None
    if newer:
        raise InputError(
            f"{path} has format {manifest['format']}, and this fgrpo reads up to {FORMAT}. "
            "Upgrade fgrpo."
        )
    return manifest
