"""Dropping the checkpoints that selection passed over, so that no job goes stale."""

from fgrpo import layout
from fgrpo.errors import JobError
from fgrpo.files import Checksums, remove, to_json, write_text
from fgrpo.jobs.driver import Driver
from fgrpo.jobs.specs import Spec
from fgrpo.jobs.store.cache import Cache
from fgrpo.jobs.store.claims import Claims
from fgrpo.jobs.store.leftovers import Leftover
from fgrpo.jobs.store.manifest import read_manifest
from fgrpo.jobs.workspace import Workspace


class PassedOver:
    """Of the runs whose selection is up to date. No other command can use them meanwhile."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._claims = workspace, Claims(workspace.root)
        driver, self._cache = Driver(workspace, {}), Cache(workspace)
        self._plan = plan = driver.plan
        stale = driver.stale(plan.jobs, self._cache)
        self._dropped: list[tuple[Spec, list[int]]] = []
        self.found: list[Leftover] = []
        for run in (job for job in plan.jobs if job.stage == "train"):
            if {job.name for job in (run, *self._readers(run))} & stale.keys():
                continue
            wanted = {driver.details(plan.job("select", run.key))["step"]}
            wanted |= set(run.directions.steps if run.directions else ())
            stored = layout.by_step(workspace.root / run.outputs["checkpoints"])
            if steps := sorted(stored.keys() - wanted):
                self._dropped.append((run, steps))
                self.found += [Leftover(stored[step], "not selected") for step in steps]
        names = [job.name for run, _ in self._dropped for job in (run, *self._readers(run))]
        busy = self._claims.take(names, names)
        if busy or (names and self._cache.repro_is_running()):
            raise JobError(f"Another process is using {busy or names[0]}. Try again after it.")

    def drop(self) -> None:
        root = self._workspace.root
        for run, steps in self._dropped:
            path, manifest = run.outputs["checkpoints"], read_manifest(root / run.manifest)
            for step in steps:
                remove(root / path / layout.checkpoint(step))
            details = manifest["details"]
            details["checkpoints"] = list(layout.by_step(root / path))
            details["dropped"] = sorted({*details.get("dropped", ()), *steps})
            manifest["checksums"]["outputs"][path] = Checksums(root / layout.CHECKSUMS)(root / path)
            write_text(root / run.manifest, to_json(manifest))
            for job in (run, *self._readers(run)):
                self._workspace.write_key(job)
                self._cache.record(job)

    def _readers(self, run: Spec) -> list[Spec]:
        return [job for job in self._plan.jobs if run.outputs["checkpoints"] in job.inputs.values()]
