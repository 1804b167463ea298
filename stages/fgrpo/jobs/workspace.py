"""A folder with params.yaml and dvc.yaml, and the plan files that DVC's stages depend on."""

import re
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import BaseFileLock, FileLock

from fgrpo import layout
from fgrpo.config.params import Params
from fgrpo.config.validation import validate
from fgrpo.errors import InputError
from fgrpo.files import to_json, update_text, write_text
from fgrpo.jobs.params_file import Overrides, Raw, overridden, read_raw
from fgrpo.jobs.run.execute import input_checksums
from fgrpo.jobs.specs import KINDS, Spec, read_spec
from fgrpo.jobs.store.earlier import set_aside
from fgrpo.jobs.store.manifest import refuse_newer

INDIRECT_STAGES = [stage for stage, kind in KINDS.items() if kind.indirect]

DAMAGED_LOCK = (
    "dvc.lock is damaged. Restore it from git, or delete it: finished jobs then come back from "
    "the cache."
)


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def search(cls) -> Self | None:
        for folder in (Path.cwd(), *Path.cwd().parents):
            if (folder / layout.PARAMS).is_file() and (folder / "dvc.yaml").is_file():
                return cls(folder)
        return None

    @classmethod
    def find(cls) -> Self:
        if workspace := cls.search():
            return workspace
        raise InputError(
            "There is no params.yaml and dvc.yaml here or above. Make a workspace with "
            "`fgrpo init DIR`."
        )

    def lock(self) -> BaseFileLock:
        """Held while params.yaml or the plan files are written."""
        return FileLock(self.root / layout.WORK / "lock")

    def link_command(self) -> None:
        """dvc.yaml looks here for `fgrpo`, so `dvc repro` works in an environment not activated."""
        link, script = self.root / layout.COMMAND, Path(sysconfig.get_path("scripts")) / "fgrpo"
        if script.exists() and link.resolve() != script.resolve():
            with suppress(OSError):  # another command is making it, or links are not supported
                link.parent.mkdir(parents=True, exist_ok=True)
                link.unlink(missing_ok=True)
                link.symlink_to(script)

    def stand_in(self) -> None:
        """DVC needs the sections that params.yaml may leave out, and the runs' folders."""
        raw, path = self.raw(), self.root / "dvc.yaml"
        text = path.read_bytes().decode(errors="replace")
        if (wanted := with_stand_ins(text, raw)) != text:
            write_text(path.resolve(), wanted)
        if not raw.get("runs"):
            self.keep_folders(*(f for f in layout.RUN_FOLDERS if not (self.root / f).exists()))

    def check_lock_file(self) -> None:
        """Cut within a hash's name, it still parses, and DVC then fails without a reason."""
        path = self.root / "dvc.lock"
        if path.exists() and path.read_bytes().endswith((b"hash: m", b"hash: md")):
            raise InputError(DAMAGED_LOCK)

    def raw(self) -> Raw:
        return read_raw(self.root / layout.PARAMS)

    def params(self, overrides: Overrides | None = None) -> Params:
        source = f"{layout.PARAMS} with this command's overrides" if overrides else layout.PARAMS
        raw = overridden(self.raw(), overrides or {})
        if overrides and overrides.keys() & {"seeds", "benchmarks"}:
            _drop_covered_extras(raw)
        return validate(Params, raw, source)

    def write_plan(self, jobs: Sequence[Spec]) -> None:
        """The specs of these jobs and no others, and the runtime that params.yaml gives them."""
        for path in set((self.root / layout.SPECS).rglob("*.json")) - {
            self.root / j.path for j in jobs
        }:
            path.unlink()
        for job in jobs:
            self.write_spec(job)
            # DVC does not see that a run was trained again, and would skip the `plan_*` stage.
            if job.checkpoint:
                with suppress(InputError):  # its inputs are still to come
                    self.write_inputs(job)
        update_text(self.root / layout.RUNTIME, self.params().runtime.model_dump_json(indent=2))

    def write_key(self, job: Spec) -> None:
        """The files by which DVC knows a job whose inputs are ready."""
        with self.lock():
            self.write_spec(job)
            if job.indirect:
                self.write_inputs(job)

    def write_spec(self, job: Spec) -> None:
        refuse_newer(self.root / job.manifest)
        set_aside(job, self.root)
        update_text(self.root / job.path, job.text())
        if job.directions:
            folder = self.root / layout.work(job.stage, job.key)
            update_text(folder / layout.DIRECTIONS, job.directions.model_dump_json())
        self.keep_folders(*layout.OPTIONAL_FOLDERS)

    def keep_folders(self, *folders: str) -> None:
        """DVC fails on a missing folder, and warns of an empty one."""
        for folder in folders:
            if not (placeholder := self.root / folder / ".keep").exists():
                placeholder.parent.mkdir(parents=True, exist_ok=True)
                placeholder.touch()

    def write_stage_inputs(self, stage: str) -> None:
        """What a `plan_*` stage leaves."""
        self.keep_folders(f"{layout.INPUTS}/{stage}")
        for path in (self.root / layout.SPECS / stage).glob("*.json"):
            self.write_inputs(read_spec(path))

    def write_inputs(self, job: Spec) -> None:
        update_text(self.root / layout.inputs(job.stage, job.key), self.inputs_text(job))

    def inputs_text(self, job: Spec) -> str:
        return to_json(input_checksums(job, self.root))


def with_stand_ins(pipeline: str, raw: Raw) -> str:
    """DVC refuses a list that both files define, so dvc.yaml cannot hold a default for good."""
    note = "  # fgrpo keeps this line while params.yaml leaves these out"
    pipeline = re.sub(rf".*{note}\r?\n", "", pipeline)
    absent = ", ".join(f"{k}: {v}" for k, v in {"runs": {}, "seeds": [0]}.items() if k not in raw)
    line = f"  - {{{absent}}}{note}\n" if absent else ""
    return re.sub(r"(?m)^vars:\r?\n", lambda found: found[0] + line, pipeline, count=1)


def _drop_covered_extras(raw: Raw) -> None:
    """A command with more seeds or benchmarks lists its jobs under `extra`, and may be repeated."""
    with suppress(KeyError, TypeError, AttributeError):  # validation names the mistake
        for key, entry in list(raw["extra"].get("seeds", {}).items()):
            if entry["run"] in raw["runs"] and entry["seed"] in raw["seeds"]:
                del raw["extra"]["seeds"][key]
        for key, entry in list(raw["extra"].get("rollouts", {}).items()):
            if entry["data"] in raw["benchmarks"]:
                del raw["extra"]["rollouts"][key]
