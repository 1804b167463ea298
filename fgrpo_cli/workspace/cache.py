"""The one place that talks to DVC."""

import json
import logging
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import psutil
from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc.stage.exceptions import StageCmdFailedError

from fgrpo.errors import InputError, JobError
from fgrpo.pipeline import layout
from fgrpo.pipeline.manifest import refuse_newer
from fgrpo.pipeline.specs import Spec
from fgrpo_cli.workspace.folder import DAMAGED_LOCK, Workspace
from fgrpo_cli.workspace.jobs import md5

logging.getLogger("dvc").setLevel(logging.WARNING)


class Cache:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        if not (workspace.root / ".dvc").is_dir():
            raise InputError(f"{workspace.root} has no .dvc folder. Run `dvc init` there.")
        with _translated():
            # Without waiting, a finished job fails when another holds the lock for 3 seconds.
            self._repo = Repo(str(workspace.root), _wait_for_lock=True)
        workspace.link_command()
        workspace.check_lock_file()
        if any(workspace.root.glob(layout.manifest("*", "*"))):
            workspace.keep_folders(*layout.OPTIONAL_FOLDERS)  # `dvc pull` does not bring them
        self._running_jobs()  # mends their list
        self.reload()

    def reload(self) -> None:
        """Read dvc.yaml, params.yaml and dvc.lock again."""
        with _translated(), self._repo.lock:
            stages = self._repo.stage.load_file(str(self._workspace.root / "dvc.yaml"))
        # By spec, since a job's group in dvc.yaml depends on where params.yaml lists it.
        self._stages = {dep.def_path: stage for stage in stages for dep in stage.deps[:1]}

    def why_stale(self, job: Spec) -> str | None:
        """None if the job is up to date, given that the jobs before it are. Writes nothing."""
        refuse_newer(self._workspace.root / job.manifest)
        stage = self._stages.get(job.path)
        if stage is None or not all(out.hash_info for out in stage.outs):
            return "not run yet"
        spec, *inputs = stage.deps
        if stage.changed_stage() or spec.hash_info.value != md5(job.text().encode()):
            return "settings changed"
        with _translated():
            if any(out.status() for out in stage.outs):
                return "output missing or changed"
            if job.indirect:
                expected = md5(self._workspace.inputs_text(job).encode())
                changed = inputs[0].hash_info.value != expected
            else:
                changed = any(dep.status() for dep in inputs)
        return "input changed" if changed else None

    def repro_is_running(self) -> bool:
        return any(
            psutil.pid_exists(writer["pid"]) and re.search(r" (repro|exp run)( |$)", writer["cmd"])
            for writer in self._running_jobs()
        )

    def _running_jobs(self) -> list[dict[str, Any]]:
        """DVC holds its lock between stages, and lists itself in `rwlock` during one."""
        listing = Path(self._repo.tmp_dir) / "rwlock"
        with _translated(), self._repo.lock:
            try:
                return list(json.loads(listing.read_bytes()).get("write", {}).values())
            except (FileNotFoundError, ValueError):
                listing.unlink(missing_ok=True)  # cut short by a kill or a full disk, it stops DVC
                return []

    def reproduce(self, job: Spec, env: dict[str, str]) -> None:
        """Have DVC run this one job, restore it from its cache, or find it up to date."""
        if job.path not in self._stages:
            raise InputError(
                f"dvc.yaml has no stage for {job.name}. Copy a fresh one from `fgrpo init NEW_DIR`."
            )
        target = f"{self._workspace.root / 'dvc.yaml'}:{self._stages[job.path].name}"
        # The stages call `fgrpo`, which must be this one even if its environment is not active.
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
        signal.signal(signal.SIGTERM, _end_with_children)
        with _translated(job.name):
            self._repo.reproduce(target, single_item=True, run_env=env | {"PATH": path})


def _end_with_children(number: int, _: object) -> None:
    """`kill` reaches only this process, and the job would run on unseen."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.terminate()
    sys.exit(128 + number)


def initialise(root: Path) -> None:
    git_root = next(
        (folder for folder in (root, *root.parents) if (folder / ".git").exists()), None
    )
    with _translated():
        try:
            repo = Repo.init(str(root), no_scm=not git_root, subdir=git_root not in (None, root))
        except DvcException:  # the folder is one that the enclosing repository ignores
            repo = Repo.init(str(root), no_scm=True)
        with repo, repo.config.edit() as config:
            config["core"].update(analytics=False, check_update=False)
    Workspace(root).link_command()


@contextmanager
def _translated(job: str = "") -> Iterator[None]:
    try:
        with redirect_stdout(sys.stderr):
            yield
    except DvcException as error:
        cause: Any = error.__cause__ or error
        if Path(getattr(error, "path", "")).name == "dvc.lock":
            raise InputError(DAMAGED_LOCK) from None
        if not isinstance(cause, StageCmdFailedError):
            raise JobError(f"DVC: {error if cause is error else f'{error}: {cause}'}") from None
        status = re.findall(r"-?\d+", str(cause))[-1]
        if status == "2":
            raise InputError(f"{job} stopped on the input named above.") from None
        killed = status in ("-9", "137")
        end = "was killed, perhaps for lack of memory" if killed else f"ended with status {status}"
        raise JobError(f"{job} {end}. The same command resumes it from {layout.WORK}.") from None
