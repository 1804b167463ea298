"""What a workspace holds that none of its planned jobs needs, and removing it."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import Timeout

from fgrpo import layout
from fgrpo.errors import InputError, JobError
from fgrpo.files import Checksums, remove, to_json, write_text
from fgrpo.jobs.driver import Driver
from fgrpo.jobs.specs import Spec
from fgrpo.jobs.store.locks import Claims, job_lock
from fgrpo.jobs.store.manifest import Result, find_manifest, read_manifest
from fgrpo.jobs.workspace import Workspace


class Unneeded(NamedTuple):
    path: Path
    reason: str

    @property
    def bytes(self) -> int:
        files = self.path.rglob("*") if self.path.is_dir() else [self.path]
        return sum(file.lstat().st_size for file in files if not file.is_dir())


class Cleanup(ExitStack):
    """Lists what is unneeded in `found`. No job can use any of it until the `with` block ends."""

    def __init__(self, workspace: Workspace, results: bool, checkpoints: bool) -> None:
        """Unfinished work is always listed, and finished results and checkpoints if asked for."""
        super().__init__()
        self._driver, self._root = Driver(workspace, {}), workspace.root
        self._plan = self._driver.plan
        self._unselected = self._unselected_steps() if checkpoints else []
        self.found = [*self._in_work(results), *(self._unplanned_results() if results else ())]
        for run, steps in self._unselected:
            stored = layout.by_step(self._root / run.outputs["checkpoints"])
            self.found += [Unneeded(stored[step], "not selected") for step in steps]

    def remove(self) -> None:
        for one in self.found:
            remove(one.path)
        for run, steps in self._unselected:
            self._record_dropped(run, steps)

    def _in_work(self, results: bool) -> Iterator[Unneeded]:
        planned, store = {(job.stage, job.key): job for job in self._plan.jobs}, self._plan.store
        folders = {p.parent.parent for p in self._root.glob(f"{layout.WORK}/*/*/*/{layout.RECORD}")}
        for folder in sorted(folders):
            try:
                self.enter_context(job_lock(folder))
            except Timeout:
                continue
            if not (job := planned.get((folder.parent.name, folder.name))):
                yield from (
                    Unneeded(path, "no longer planned") for path in sorted(folder.glob("*/"))
                )
                continue
            for result in store.in_work(job.stage, job.key):
                assert result.folder
                kept = result.folder.name.startswith(layout.KEPT)
                if (results or not kept) and not self._serves(result, job):
                    yield Unneeded(result.folder, f"{'result, ' * kept}other settings")

    def _serves(self, work: Result, job: Spec) -> bool:
        """Whether a job may resume from this work, or go on from it."""
        store = self._plan.store
        assert work.folder
        kept = work.folder.name.startswith(layout.KEPT)
        if kept and (work.spec.recipe() != job.recipe() or store.why_unusable(work)):
            return False
        with suppress(InputError):  # its inputs are still to come, and may match
            if kept:
                return work.follows(job.recipe(), job.by_role(store.inputs(job)))
            return work.folder == store.work_folder(job)
        return True

    def _unplanned_results(self) -> Iterator[Unneeded]:
        """The outputs of jobs that params.yaml no longer lists."""
        root = self._root
        planned = {
            root / p for job in self._plan.jobs for p in (job.manifest, *job.outputs.values())
        }
        made = [(root / folder).resolve() for folder in layout.MADE]
        for manifest in sorted(set(root.glob(layout.manifest("*", "*"))) - planned):
            outputs = find_manifest(manifest).get("spec", {}).get("outputs", {}).values()
            for path in (*(root / output for output in outputs), manifest):
                inside = any(folder in path.resolve().parents for folder in made)
                if inside and path.exists() and path not in planned:
                    yield Unneeded(path, "result, no longer planned")

    def _unselected_steps(self) -> list[tuple[Spec, list[int]]]:
        """The checkpoints that no job reads, for each run whose selection is up to date."""
        stale, found = self._driver.stale(self._plan.jobs), []
        for run in (job for job in self._plan.jobs if job.stage == "train"):
            if not any(job.name in stale for job in (run, *self._readers(run))):
                wanted = {self._driver.details(self._plan.job("select", run.key))["step"]}
                wanted |= set(run.live.steps if run.live else ())
                stored = layout.by_step(self._root / run.outputs["checkpoints"])
                if steps := sorted(stored.keys() - wanted):
                    found.append((run, steps))
        names = [job.name for run, _ in found for job in (run, *self._readers(run))]
        self.callback((claims := Claims(self._root)).release)
        if (busy := claims.take(names, names)) or (names and self._driver.cache.repro_is_running()):
            raise JobError(f"Another process is using {busy or names[0]}. Try again after it.")
        return found

    def _record_dropped(self, run: Spec, steps: list[int]) -> None:
        """Gives the run and its readers the new checksum, so that none of them goes stale."""
        root, path = self._root, run.outputs["checkpoints"]
        checksum = Checksums(root / layout.CHECKSUMS)(root / path)
        for job in (run, *self._readers(run)):
            manifest = read_manifest(root / job.manifest)
            manifest["checksums"]["outputs" if job is run else "inputs"][path] = checksum
            if job is run:
                details = manifest["details"]
                details["checkpoints"] = list(layout.by_step(root / path))
                details["dropped"] = sorted({*details.get("dropped", ()), *steps})
            write_text(root / job.manifest, to_json(manifest))
        self._plan.look_again()
        self._driver.cache.load().refile([run, *self._readers(run)], self._plan.store)

    def _readers(self, run: Spec) -> list[Spec]:
        return [job for job in self._plan.jobs if run.outputs["checkpoints"] in job.inputs.values()]
