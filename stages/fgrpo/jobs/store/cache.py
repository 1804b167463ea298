"""The one place that talks to DVC."""

import json
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import psutil
from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc.rwlock import rwlock
from dvc.stage.cache import RunCacheNotFoundError

from fgrpo import layout
from fgrpo.errors import InputError, JobError, explained
from fgrpo.jobs.run.repro import md5, sweep_recorded
from fgrpo.jobs.specs import Spec
from fgrpo.jobs.store.lock_file import LockFile, write_rwlock_whole
from fgrpo.jobs.store.manifest import refuse_newer
from fgrpo.jobs.workspace import DAMAGED_LOCK, Workspace

logging.getLogger("dvc").setLevel(logging.WARNING)
for _bars in ("dvc.progress", "dvc_data.callbacks"):  # they would draw over the live view
    logging.getLogger(_bars).setLevel(logging.CRITICAL)


class Cache:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self.root = workspace, workspace.root
        self._lock_file = LockFile(self.root / "dvc.lock")
        self._announced: dict[str, ExitStack] = {}
        if not (workspace.root / ".dvc").is_dir():
            raise InputError(f"{workspace.root} has no .dvc folder. Run `dvc init` there.")
        with _translated():
            # Without waiting, a finished job fails when another holds the lock for 3 seconds.
            self._repo = Repo(str(workspace.root), _wait_for_lock=True)
        write_rwlock_whole(self._repo.fs)
        workspace.link_command()
        workspace.check_lock_file()
        workspace.stand_in()
        if any(workspace.root.glob(layout.manifest("*", "*"))):
            workspace.keep_folders(*layout.OPTIONAL_FOLDERS)  # `dvc pull` does not bring them
        self._running_jobs()  # mends their list
        self.reload()

    def reload(self) -> None:
        """Read dvc.yaml, params.yaml and dvc.lock again."""
        with _translated(), self._repo.lock:
            stages = self._repo.stage.load_file(str(self._workspace.root / "dvc.yaml"))
        self._planning = [stage for stage in stages if re.fullmatch(r"plan(_\w+)?", stage.name)]
        # By spec, since a job's group in dvc.yaml depends on where params.yaml lists it.
        self._stages = {
            dep.def_path: stage
            for stage in stages
            for dep in stage.deps[:1]
            if dep.def_path.startswith(layout.SPECS) and stage not in self._planning
        }
        known = {stage.name for stage in (*self._planning, *self._stages.values())}
        self.other_stages = [stage.name for stage in stages if stage.name not in known]
        for stage in self._stages.values():
            stage.cmd_changed = False  # its spec alone decides a job's result

    def inputs(self, job: Spec) -> list[str]:
        """The paths that DVC records with a job, which can be more than it reads."""
        return [dep.def_path for dep in self._stage(job).deps]

    def why_stale(self, job: Spec) -> str | None:
        """None if the job is up to date, given that the jobs before it are. Writes nothing."""
        refuse_newer(self._workspace.root / job.manifest)
        stage = self._stages.get(job.path)
        if stage is None or not all(out.hash_info for out in stage.outs):
            return "not run yet"
        spec, *inputs = stage.deps
        if spec.hash_info.value != md5(job.text().encode()):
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

    def restore(self, job: Spec) -> bool:
        """Writes its spec. False if it has to run, and then its old outputs are gone."""
        stage = self._stage(job)
        self._workspace.write_key(job)
        with self._changing():
            if stage.frozen or not self.why_stale(job):
                return True
            self._announce(job)
            stage.remove_outs()
            try:
                self._repo.stage_cache.restore(stage)
            except RunCacheNotFoundError:
                return False
        self.record(job)
        return True

    def record(self, job: Spec) -> None:
        """Files the job's present inputs and outputs in the cache and in dvc.lock."""
        stage = self._stage(job)
        with self._changing():
            stage.save()
            stage.commit()
            self._write_lock([stage])
            self._announced.pop(job.name, ExitStack()).close()
        sweep_recorded(self.root)

    def record_planning(self) -> None:
        with self._changing():
            for stage in self._planning:
                stage.save()
            self._write_lock(self._planning)

    def update_commands(self) -> None:
        """After dvc.yaml was replaced, so that `dvc repro` reruns nothing for it."""
        if (self.root / "dvc.lock").exists():
            with self._changing():
                self._write_lock([])

    def release(self) -> None:
        """Withdraws the jobs that were to run and have not been recorded."""
        if self._announced:
            with self._changing():
                while self._announced:
                    self._announced.popitem()[1].close()

    def _announce(self, job: Spec) -> None:
        """In DVC's list of running jobs, which keeps `dvc repro` from starting."""
        repo, stage = self._repo, self._stage(job)
        read, write = [stage.deps[0].fs_path], [out.fs_path for out in stage.outs]
        hardlink = repo.config["core"].get("hardlink_lock", False)
        entry = rwlock(repo.tmp_dir, repo.fs, " ".join(sys.argv), read, write, hardlink)
        self._announced.setdefault(job.name, ExitStack()).enter_context(entry)

    def _write_lock(self, stages: list[Any]) -> None:
        self._lock_file.update(stages, {stage.name: stage.cmd for stage in self._stages.values()})
        self._repo.scm_context.track_file(str(self.root / "dvc.lock"))

    def _stage(self, job: Spec) -> Any:
        if job.path not in self._stages:
            raise InputError(
                f"dvc.yaml has no stage for {job.name}. Copy a fresh one from `fgrpo init NEW_DIR`."
            )
        return self._stages[job.path]

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with _translated(), self._repo.lock, self._repo.scm_context(quiet=True):
            yield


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
def _translated() -> Iterator[None]:
    try:
        with redirect_stdout(sys.stderr), explained():
            yield
    except DvcException as error:
        if Path(getattr(error, "path", "")).name == "dvc.lock":
            raise InputError(DAMAGED_LOCK) from None
        cause = f": {error.__cause__}" if error.__cause__ else ""
        raise JobError(f"DVC: {error}{cause}") from None
