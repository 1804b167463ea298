"""The store's two questions: whether a job is done (`why_stale`), and where work is (`find`)."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from fgrpo import layout
from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError
from fgrpo.files import Checksums, digest, to_json
from fgrpo.jobs.specs import KINDS, Spec
from fgrpo.jobs.specs.base import CHECKPOINT, PARENT, Checkpoint, written
from fgrpo.jobs.specs.sources import Upgrade
from fgrpo.jobs.store.manifest import FORMAT, Result, find_manifest
from fgrpo.user_inputs.record import UserInputs


class Store:
    """What a workspace has stored. It looks at each file once, so make a new one to look again."""

    def __init__(self, root: Path, runtime: Runtime) -> None:
        self.root, self.runtime, self._upgrade = root, runtime, Upgrade.read(root)
        self.user_inputs = UserInputs(root, root / layout.CHECKSUMS)
        self.checksum = cache(Checksums(root / layout.CHECKSUMS))
        self.manifest = cache(lambda path: find_manifest(root / path))
        self._results = cache(lambda stage: list(self._read_results(stage)))

    def why_stale(self, job: Spec) -> str | None:
        """Why a job has to run, given that those before it are done. None if it is done."""
        if not (result := self.published(job)):
            return "not run yet"
        if result.manifest["spec"] != written(job):
            then = result.manifest["spec"].get("sources", {})
            edited = (path for path, now in job.sources.items() if then.get(path, now) != now)
            return f"{next(edited, 'settings')} changed"
        checksums = result.manifest["checksums"]
        try:
            if any(self.checksum(self.root / p) != was for p, was in checksums["outputs"].items()):
                return "output missing or changed"
        except (OSError, KeyError):
            return "output missing or changed"
        replaced = self._upgrade.replaced_inputs
        with suppress(InputError):
            if self.inputs(job) == {p: replaced.get(c, c) for p, c in checksums["inputs"].items()}:
                return self.why_unusable(result)
        return "input changed"

    def why_unusable(self, result: Result) -> str | None:
        """Why work with the right spec and inputs still cannot be used. None if it can."""
        manifest = result.manifest
        reads = result.spec.deciding(manifest["reads"]) if manifest["reads"] else {}
        if changed := self.user_inputs.changed(reads):
            return f"{changed[0].partition(':')[2]} changed"
        began = manifest["checksums"]["inputs"].get(CHECKPOINT)
        if began and self.checkpoint_checksum(result.spec) not in ("", began):
            return "input changed"
        # A busy machine or a judge that is down can cause these. Two gradings must agree on them.
        if result.ungraded not in (0, manifest["asked"].get("ungraded")) and result.spec.regrades:
            return f"timeouts or errors to grade again: {result.ungraded:,}"
        return self.why_other_runtime(result)

    def why_other_runtime(self, result: Result) -> str | None:
        """Why work was not made as `runtime` now asks. This alone can spoil stored samples."""
        manifest, details = result.manifest, result.details
        asked = self.asked(manifest["spec"])
        used = set(details.get("dtype", "unknown").split("+")) - {"unknown"}
        then = (
            self._upgrade.dtype if manifest["format"] < FORMAT else manifest["asked"].get("dtype")
        )
        if asked.get("dtype") not in (None, then) and used - {asked["dtype"]}:
            return f"made in {details['dtype']}"
        if details.get("unchecked_server") not in (None, asked.get("server")):
            return "from an unchecked server"
        return None

    def asked(self, spec: Mapping[str, Any]) -> dict[str, Any]:
        """The runtime settings that can change a job's result by more than rounding."""
        if server := self.runtime.servers.get(spec.get("policy", "")):
            return {"server": server.identity}
        exact = self.runtime.dtype != "auto" and KINDS[spec["stage"]].uses_model
        return {"dtype": self.runtime.dtype} if exact else {}

    def published(self, job: Spec) -> Result | None:
        manifest = self.manifest(job.manifest)
        return Result.published(manifest, self.root) if manifest else None

    def inputs(self, job: Spec) -> dict[str, str]:
        """The checksum of each input and source of a job, by path."""
        try:
            found = {path: self.checksum(self.root / path) for path in job.inputs.values()}
        except FileNotFoundError as error:
            advice = "which is missing. Run `dvc repro`."
            raise InputError(f"{job.name} needs {error.filename}, {advice}") from None
        found |= job.sources
        return found | {CHECKPOINT: self.checkpoint_checksum(job)} if job.checkpoint else found

    def work_folder(self, job: Spec) -> Path:
        """Where a job with this spec and the present inputs works, and resumes."""
        name = digest(job.text() + to_json(self.inputs(job)))[:16]
        return self.root / layout.work(job.stage, job.key) / name

    def awaits_publishing(self, job: Spec) -> bool:
        folder = self.work_folder(job)
        result = Result.in_work(folder, self.user_inputs)
        return bool(result and (folder / layout.DONE).exists() and not self.why_unusable(result))

    def in_work(self, stage: str, key: str = "*") -> list[Result]:
        """The unfinished and set-aside results of one job or a whole stage, newest first."""
        folders = list(self.root.glob(f"{layout.work(stage, key)}/*/"))
        with suppress(OSError):  # a job may just have ended
            folders = sorted(folders, key=lambda folder: -folder.stat().st_mtime_ns)
        return [result for f in folders if (result := Result.in_work(f, self.user_inputs))]

    def find(self, stage: str, recipe: str, inputs: Mapping[str, str]) -> list[Result]:
        """All work with this recipe and these inputs, of any job, in any state, longest first."""
        found = (result for result in self._results(stage) if result.follows(recipe, inputs))
        return sorted(found, key=lambda result: -result.length)

    def _read_results(self, stage: str) -> Iterator[Result]:
        for path in sorted(self.root.glob(layout.manifest(stage, "*"))):
            if manifest := self.manifest(layout.manifest(stage, path.stem)):
                yield Result.published(manifest, self.root)
        yield from self.in_work(stage)

    def runs_of(self, wanted: Checkpoint, inputs: Mapping[str, str]) -> list[Result]:
        """The work that may hold a checkpoint: its own run first, and then that run's twins.

        `inputs` are those of a job that reads the checkpoint.
        """
        parents = {r.removeprefix(PARENT): p for r, p in inputs.items() if r.startswith(PARENT)}
        try:
            checksums = {role: self.checksum(self.root / path) for role, path in parents.items()}
        except FileNotFoundError:
            return []
        found = self.find("train", wanted.recipe, checksums)
        published = self.manifest(layout.manifest("train", wanted.policy)).get("details", {})

        def distance(run: Result) -> tuple[bool, ...]:
            other_dtype = run.details.get("dtype") != published.get("dtype")
            return run.spec.key != wanted.policy, other_dtype, bool(run.folder)

        return sorted((run for run in found if run.has_precision(wanted.dtype)), key=distance)

    def stored_steps(self, wanted: Checkpoint, inputs: Mapping[str, str]) -> list[int]:
        """The steps at which a checkpoint's run has a stored checkpoint."""
        runs = (run for run in self.runs_of(wanted, inputs) if not self.why_unusable(run))
        return sorted({step for run in runs for step in run.checkpoints})

    def checkpoint_checksum(self, job: Spec) -> str:
        """The checksum of the checkpoint that a job reads, which training again can change.

        A checkpoint that is gone or damaged is taken to be as it was when the job last ran.
        """
        assert job.checkpoint
        manifest, step = self.manifest(job.manifest), job.checkpoint.step
        known: str = manifest["checksums"]["inputs"].get(CHECKPOINT, "") if manifest else ""
        for run in self.runs_of(job.checkpoint, job.inputs):
            if not self.why_unusable(run):
                with suppress(OSError, KeyError):  # a run that goes on may just have dropped it
                    found = self.checksum(run.checkpoints[step])
                    if found == known or run.only("checkpoints").intact(self.root):
                        return found
            elif step in run.checkpoints or not run.folder:
                known = "to be trained again"
        return known


def no_checkpoint(policy: str, step: int, kept: list[int]) -> InputError:
    advice = f"It kept the steps {', '.join(map(str, kept))}" if kept else "Train it first"
    return InputError(f"{policy} has no checkpoint at step {step}. {advice}.")
