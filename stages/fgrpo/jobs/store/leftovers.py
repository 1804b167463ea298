"""What a workspace holds that none of its planned jobs needs."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from fgrpo import layout
from fgrpo.errors import InputError, JobError
from fgrpo.jobs.run.execute import identity, input_checksums
from fgrpo.jobs.specs import Spec
from fgrpo.jobs.store.earlier import unusable
from fgrpo.jobs.store.manifest import DamagedManifestError, read_manifest


class Leftover(NamedTuple):
    path: Path
    reason: str

    @property
    def bytes(self) -> int:
        files = self.path.rglob("*") if self.path.is_dir() else [self.path]
        return sum(file.lstat().st_size for file in files if not file.is_dir())


def abandoned_work(root: Path, jobs: Sequence[Spec], locks: ExitStack) -> Iterator[Leftover]:
    """Each job's lock goes into `locks`, so that none can start before its work is removed."""
    planned = {(str(job.stage), job.key): job for job in jobs}
    for lock in sorted((root / layout.WORK).glob("*/*/lock")):
        folder = lock.parent
        if not (attempts := sorted(path for path in folder.iterdir() if path.is_dir())):
            continue
        try:
            locks.enter_context(FileLock(lock, timeout=0))
        except Timeout:
            continue
        if (job := planned.get((folder.parent.name, folder.name))) is None:
            yield from (Leftover(path, "no longer planned") for path in attempts)
            continue
        try:
            current = identity(job, input_checksums(job, root))
        except (InputError, JobError):  # its inputs are still to come, and may match any attempt
            continue
        yield from (Leftover(p, "other settings") for p in attempts if p.name != current)
    kept = {root / layout.EARLIER / f"{stage}-{key}" for stage, key in planned}
    kept |= {root / layout.SPARE / key for stage, key in planned if stage == "train"}
    for home in (layout.EARLIER, layout.SPARE):
        for path in sorted(set((root / home).glob("*")) - kept):
            yield Leftover(path, "no longer planned")


def unplanned_results(root: Path, jobs: Sequence[Spec]) -> Iterator[Leftover]:
    """The outputs of jobs that params.yaml no longer lists, or lists with other settings."""
    for job in jobs:
        yield from (Leftover(path, "result, other settings") for path in unusable(job, root))
    planned = {root / path for job in jobs for path in (job.manifest, *job.outputs.values())}
    made = [(root / folder).resolve() for folder in layout.MADE]
    for manifest in sorted(root.glob(layout.manifest("*", "*"))):
        if manifest not in planned:
            for path in (*_outputs(manifest, root), manifest):
                inside = any(folder in path.resolve().parents for folder in made)
                if inside and path.exists() and path not in planned:
                    yield Leftover(path, "result, no longer planned")


def _outputs(manifest: Path, root: Path) -> list[Path]:
    try:
        return [root / path for path in read_manifest(manifest)["spec"]["outputs"].values()]
    except DamagedManifestError:
        return []
