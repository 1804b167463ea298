"""Resume state: trained weights, optimiser and step. Any number of ranks reads any other's.

It is all safetensors and JSON. torch.distributed.checkpoint's own format would be a pickle.
"""

import json
import time
import warnings
from pathlib import Path

from safetensors.torch import save_file

from fgrpo import layout
from fgrpo.files import files_under, flush, remove, to_json, write_text
from fgrpo.jobs.specs.job import Job
from fgrpo.train.optimizer import Optimizer

STATE = "state"
"""The folder in a finished run, from which a longer one continues."""
_INDEX = "state.json"


def state_folder(job: Job, step: int) -> Path:
    return job.scratch / STATE / layout.checkpoint(step)


def whole_states(folder: Path) -> dict[int, Path]:
    return {step: state for step, state in layout.by_step(folder).items() if _is_whole(state)}


class Checkpointer:
    def __init__(self, job: Job, optimizer: Optimizer) -> None:
        self._job, self._optimizer = job, optimizer
        self._saved_at = time.monotonic()

    def due(self) -> bool:
        seconds = self._job.runtime.checkpoint_seconds
        return self._job.ranks.once(lambda: time.monotonic() - self._saved_at >= seconds)

    def save(self, step: int, folder: Path | None = None) -> None:
        """The state before this one is kept, in case this one is damaged."""
        job, tensors = self._job, self._optimizer.tensors()
        target = folder or state_folder(job, step)
        job.ranks.once(lambda: self._make_room(target))
        if job.ranks.size == 1:
            save_file({k: v.contiguous() for k, v in tensors.items()}, target / "0.safetensors")
        else:
            import torch.distributed.checkpoint as dcp

            writer = dcp.HuggingFaceStorageWriter(str(target), save_distributed=True)
            dcp.save(tensors, storage_writer=writer, process_group=job.ranks.group)
        job.ranks.once(lambda: self._seal(target, step))
        self._saved_at = time.monotonic()

    def restore(self) -> int:
        """The number of steps already done."""
        job = self._job
        if (folder := job.ranks.once(self._newest_whole)) is None:
            return 0
        import torch.distributed.checkpoint as dcp

        folder = job.scratch / STATE / folder.name  # another node may mount it elsewhere
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            dcp.load(
                self._optimizer.tensors(),
                storage_reader=dcp.HuggingFaceStorageReader(str(folder)),
                process_group=job.ranks.group,
                no_dist=job.ranks.size == 1,
            )
        index = json.loads((folder / _INDEX).read_bytes())
        self._optimizer.updates = index["updates"]
        job.report.note(f"Resuming after step {index['step']}.")
        return int(index["step"])

    def _make_room(self, target: Path) -> None:
        saved = list(layout.by_step(self._job.scratch / STATE).values())
        for folder in (*saved[:-1], target):
            remove(folder)
        target.mkdir(parents=True)

    def _seal(self, folder: Path, step: int) -> None:
        flush(folder)
        index = {"step": step, "updates": self._optimizer.updates, "files": _sizes(folder)}
        write_text(folder / _INDEX, to_json(index))

    def _newest_whole(self) -> Path | None:
        for step, folder in reversed(layout.by_step(self._job.scratch / STATE).items()):
            if (folder / _INDEX).exists():  # without it, the job was killed while saving
                if _is_whole(folder):
                    return folder
                self._job.report.note(f"The checkpoint of step {step} is damaged; going back.")
            remove(folder)
        return None


def _sizes(folder: Path) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in files_under(folder) if file.name != _INDEX}


def _is_whole(folder: Path) -> bool:
    try:
        return bool(json.loads((folder / _INDEX).read_bytes())["files"] == _sizes(folder))
    except (FileNotFoundError, ValueError):
        return False
