"""The `--spec` route: doing one job, as DVC asks."""

import hashlib
import os
import sys
from pathlib import Path

from fgrpo import layout
from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError
from fgrpo.jobs.run.execute import execute, sweep
from fgrpo.jobs.run.logs import logged
from fgrpo.jobs.specs import read_spec
from fgrpo.jobs.workspace import Workspace
from fgrpo_cli.output.console import ConsoleReporter


def run_job(spec_path: Path, *commands: str) -> None:
    root = Workspace.find().root
    if spec_path.is_dir() and (stage := os.environ.get("DVC_STAGE")):
        spec_path /= f"{stage.rpartition('@')[2]}.json"
    spec = read_spec(spec_path)
    if spec.command not in commands:
        raise InputError(f"{spec_path} is a job of the {spec.stage} stage.")
    planned = root / layout.RUNTIME
    text = planned.read_text() if planned.exists() else "{}"
    if not spec.preparing or not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # only those download
    if spec.samples:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # vLLM and gloo print among the results
    sweep_recorded(root)
    with ConsoleReporter(spec.name) as reporter, logged(root, spec.name):
        execute(spec_path, Path(os.path.relpath(root)), Runtime.model_validate_json(text), reporter)


def sweep_recorded(root: Path) -> None:
    lock = root / "dvc.lock"
    recorded = lock.read_text(errors="replace") if lock.exists() else ""
    sweep(root, lambda manifest: md5(manifest.read_bytes()) in recorded)


def md5(content: bytes) -> str:
    """A file's name in dvc.lock."""
    return hashlib.md5(content, usedforsecurity=False).hexdigest()
