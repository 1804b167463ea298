"""DVC's cache: filing jobs' outputs in it and in dvc.lock, and restoring them from it."""

import json
import logging
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, chdir, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, TextIO

import psutil
from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc.rwlock import rwlock
from dvc.stage.cache import RunCacheNotFoundError
from dvc.stage.serialize import to_lockfile
from dvc.utils.serialize import dumps_yaml, loads_yaml

from fgrpo import layout
from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError, JobError, explained
from fgrpo.files import atomic, write_text
from fgrpo.jobs.specs import Spec
from fgrpo.jobs.store.keys import keep_folders, write_inputs, write_key
from fgrpo.jobs.store.locks import DAMAGED_LOCK, plan_lock, recorded_by_dvc, sweep
from fgrpo.jobs.store.results import Store

logging.getLogger("dvc").setLevel(logging.WARNING)
for _bars in ("dvc.progress", "dvc_data.callbacks"):  # they would draw over the live view
    logging.getLogger(_bars).setLevel(logging.CRITICAL)


class Cache:
    """Opening it is slow in a large workspace, so a command does so only if it has work."""

    def __init__(self, root: Path) -> None:
        self.root, self._lock_file = root, _LockFile(root / "dvc.lock")
        self._announced: dict[str, ExitStack] = {}
        with _translated():
            # Without waiting, a finished job fails when another holds the lock for 3 seconds.
            self._repo = Repo(str(root), _wait_for_lock=True)
        _write_rwlock_whole(self._repo.fs)
        self._running_jobs()  # mends their list

    def load(self) -> "Cache":
        """Reads dvc.yaml, params.yaml and dvc.lock."""
        with _translated(), self._repo.lock:
            stages = self._repo.stage.load_file(str(self.root / "dvc.yaml"))
        self._planning = [stage for stage in stages if re.fullmatch(r"plan(_\w+)?", stage.name)]
        # By spec, since a job's group in dvc.yaml depends on where params.yaml lists it.
        self._stages = {
            dep.def_path: stage
            for stage in stages
            for dep in stage.deps[:1]
            if dep.def_path.startswith(layout.SPECS) and stage not in self._planning
        }
        for stage in self._stages.values():
            stage.cmd_changed = False  # its key alone decides a job's result
        return self

    def inputs(self, job: Spec) -> list[str]:
        """The paths that DVC records with a job, which can be more than it reads."""
        return [dep.def_path for dep in self._stage(job).deps]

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

    def restore(self, job: Spec, runtime: Runtime) -> bool:
        """Writes a job's key and looks for its result. If none, its old outputs are deleted."""
        stage, store = self._stage(job), Store(self.root, runtime)
        self._write_key(job, store)
        if stage.frozen:
            return True
        if store.why_stale(job):
            with self._changing():
                self._announce(job)
                stage.remove_outs()
                try:
                    self._repo.stage_cache.restore(stage)
                except RunCacheNotFoundError:
                    return False
            if Store(self.root, runtime).why_stale(job):
                return False
        self.record([job])
        return True

    def refile(self, jobs: Iterable[Spec], store: Store) -> None:
        """Records finished jobs again, after a change that their results do not depend on."""
        for job in jobs:
            self._write_key(job, store)
            self.record([job])

    def record(self, jobs: Iterable[Spec], planning: bool = False) -> None:
        """Files the jobs' inputs and outputs in the cache and in dvc.lock, as they are now."""
        stages = {job.name: self._stage(job) for job in jobs}
        changed = [*stages.values(), *(self._planning if planning else ())]
        with self._changing():
            for stage in changed:
                stage.save()
            for name, stage in stages.items():
                stage.commit()
                self._announced.pop(name, ExitStack()).close()
            commands = {stage.name: stage.cmd for stage in self._stages.values()}
            self._lock_file.update(changed, commands)
            self._repo.scm_context.track_file(str(self.root / "dvc.lock"))
        sweep(self.root, recorded_by_dvc(self.root))

    def release(self) -> None:
        """Withdraws the jobs that were to run and have not been recorded."""
        if self._announced:
            with self._changing():
                while self._announced:
                    self._announced.popitem()[1].close()

    def _write_key(self, job: Spec, store: Store) -> None:
        with plan_lock(self.root):
            write_key(job, store)
            if job.indirect:
                write_inputs(job, store)
            keep_folders(self.root, *layout.OPTIONAL_FOLDERS)

    def _announce(self, job: Spec) -> None:
        """Enters a job in DVC's list of running jobs, which keeps `dvc repro` from starting."""
        repo, stage = self._repo, self._stage(job)
        read, write = [stage.deps[0].fs_path], [out.fs_path for out in stage.outs]
        hardlink = repo.config["core"].get("hardlink_lock", False)
        entry = rwlock(repo.tmp_dir, repo.fs, " ".join(sys.argv), read, write, hardlink)
        self._announced.setdefault(job.name, ExitStack()).enter_context(entry)

    def _stage(self, job: Spec) -> Any:
        if job.path not in self._stages:
            raise InputError(
                f"dvc.yaml has no stage for {job.name}. Copy a fresh one from `fgrpo init NEW_DIR`."
            )
        return self._stages[job.path]

    @contextmanager
    def _changing(self) -> Iterator[None]:
        # DVC's run cache looks for dvc.yaml in the current folder.
        with _translated(), chdir(self.root), self._repo.lock, self._repo.scm_context(quiet=True):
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


class _LockFile:
    """Writes dvc.lock whole. DVC would rewrite it in place, and parse it again for every job."""

    def __init__(self, path: Path) -> None:
        self._path, self._head = path, ""
        self._written: str | None = None
        self._entries: dict[str, str] = {}

    def update(self, stages: list[Any], commands: dict[str, str]) -> None:
        """Other entries take on `commands`, so that a newer dvc.yaml reruns nothing."""
        found = self._path.read_text("utf-8") if self._path.exists() else ""
        if found != self._written:
            lock: dict[str, Any] = {"schema": "2.0"} | (loads_yaml(found) or {})
            self._entries = {
                name: self._text({name: entry | {"cmd": commands.get(name, entry["cmd"])}})
                for name, entry in lock.pop("stages", {}).items()
            }
            self._head = dumps_yaml(lock) + "stages:\n"
        self._entries |= {stage.name: self._text(to_lockfile(stage)) for stage in stages}
        self._written = self._head + "".join(self._entries.values())
        write_text(self._path.resolve(), self._written)

    @staticmethod
    def _text(entry: dict[str, Any]) -> str:
        return str(dumps_yaml({"stages": entry})).removeprefix("stages:\n")


def _write_rwlock_whole(fs: Any) -> None:
    """Emptied by a kill, DVC's list of running jobs would stop the next `dvc repro`."""
    plain = fs.open

    @contextmanager
    def replacing(path: Path) -> Iterator[TextIO]:
        with atomic(path) as partial, partial.open("w", encoding="utf-8") as file:
            yield file

    def open_file(path: str, mode: str = "r", **options: Any) -> Any:
        whole = mode == "w" and Path(path).name == "rwlock"
        return replacing(Path(path)) if whole else plain(path, mode, **options)

    fs.open = open_file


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
