"""Resume state: trained weights, optimiser and step. Any number of ranks reads any other's.

Each rank writes its rows of each tensor to one safetensors file, while training goes on. A state
counts only once its index is there, which is written last.
"""

import json
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import psutil
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from fgrpo import layout
from fgrpo.files import atomic, files_under, remove, to_json, write_text
from fgrpo.jobs.specs.job import Job
from fgrpo.train.optimizer import Optimizer

STATE = "state"
"""The folder in a finished run, from which a longer one continues."""
_INDEX = "state.json"
_USUAL_SECONDS, _MOST_SHARE_OF_TIME = 300.0, 0.025
_POLL_SECONDS = 0.05


def state_folder(job: Job, step: int) -> Path:
    return job.scratch / STATE / layout.checkpoint(step)


def whole_states(folder: Path) -> dict[int, Path]:
    return {step: state for step, state in layout.by_step(folder).items() if _is_whole(state)}


class Checkpointer:
    def __init__(self, job: Job, optimizer: Optimizer) -> None:
        self._job, self._optimizer = job, optimizer
        self._saved_at, self._last_pause = time.monotonic(), 0.0
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        """A job that fails or is interrupted still finishes the state that it was writing."""
        if self._job.ranks.size == 1:  # a rank may be waiting for the one that failed
            self._thread.shutdown()
        if not failure:
            self.wait()

    def due(self) -> bool:
        if not (busy := bool(self._writing and not self._writing.done())):
            self.wait()
        if (seconds := self._job.runtime.checkpoint_seconds) is None:
            seconds = max(_USUAL_SECONDS, self._last_pause / _MOST_SHARE_OF_TIME)
        else:
            busy = False
        return all(
            self._job.ranks.gather(not busy and time.monotonic() - self._saved_at >= seconds)
        )

    def save(self, step: int, folder: Path | None = None) -> None:
        """Copies the state to host memory, and writes it in the background."""
        job, began = self._job, time.monotonic()
        target, tensors = folder or state_folder(job, step), self._own_rows()
        self.wait()
        job.ranks.once(lambda: remove(target))
        # With no room for a copy, or no training left, the tensors are written where they lie.
        needed = job.ranks.size * sum(tensor.nbytes for tensor in tensors.values())
        if copied := not folder and 2 * needed < psutil.virtual_memory().available:
            tensors = {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}
        index = {"step": step, "updates": self._optimizer.updates}
        self._writing = self._thread.submit(self._write, tensors, target, index)
        if not copied:
            self.wait()
        self._saved_at = time.monotonic()
        self._last_pause = self._saved_at - began

    def wait(self) -> None:
        """Waits for the state that is being written, and raises what went wrong with it."""
        if writing := self._writing:
            self._writing = None
            writing.result()

    def restore(self) -> int:
        """Loads the newest state, and gives the number of steps already done."""
        job = self._job
        if (folder := job.ranks.once(self._newest_whole)) is None:
            return 0
        folder = job.scratch / STATE / folder.name  # another node may mount it elsewhere
        with ExitStack() as stack:
            paths = sorted(folder.glob("*.safetensors"), key=lambda p: (len(p.name), p.name))
            files = [stack.enter_context(safe_open(path, "pt")) for path in paths]
            names = [{_short(name): name for name in list(file.keys())} for file in files]
            for name, tensor in self._optimizer.tensors().items():
                key, pairs = _short(name), zip(files, names, strict=True)
                self._read(tensor, [file.get_tensor(own[key]) for file, own in pairs if key in own])
        index = json.loads((folder / _INDEX).read_bytes())
        self._optimizer.updates = index["updates"]
        job.report.note(f"Resuming after step {index['step']}.")
        return int(index["step"])

    def _own_rows(self) -> dict[str, Tensor]:
        """This rank's rows of each sharded tensor. The first rank takes the other tensors."""
        tensors, first = self._optimizer.tensors(), self._job.ranks.first
        return {
            name: _local(tensor).contiguous()
            for name, tensor in tensors.items()
            if first or _local(tensor) is not tensor
        }

    def _write(self, tensors: dict[str, Tensor], target: Path, index: dict[str, int]) -> None:
        """The state before this one is kept, in case this one is damaged."""
        ranks, saved = self._job.ranks, layout.by_step(self._job.scratch / STATE).values()
        for folder in [folder for folder in saved if ranks.first and folder != target][:-1]:
            remove(folder)
        files = [target / f"{rank}.safetensors" for rank in range(ranks.size)]
        with atomic(files[ranks.rank]) as partial:
            save_file(tensors, partial)
        if ranks.first:
            while not all(file.exists() for file in files):
                time.sleep(_POLL_SECONDS)
            write_text(target / _INDEX, to_json(index | {"files": _sizes(target)}))

    def _read(self, tensor: Tensor, pieces: Sequence[Tensor]) -> None:
        """Fills this rank's rows of `tensor` from the pieces, which lie end to end."""
        own, ranks = _local(tensor), self._job.ranks
        start = 0 if own is tensor else -(-len(tensor) // ranks.size) * ranks.rank  # as FSDP cuts
        own, pieces = torch.atleast_1d(own), [torch.atleast_1d(piece) for piece in pieces]
        for piece in pieces:
            rows = piece[start : start + len(own)]
            own[: len(rows)] = rows
            own, start = own[len(rows) :], max(0, start - len(piece))
        assert not len(own)

    def _newest_whole(self) -> Path | None:
        for step, folder in reversed(layout.by_step(self._job.scratch / STATE).items()):
            if (folder / _INDEX).exists():  # without it, the job was killed while saving
                if _is_whole(folder):
                    return folder
                self._job.report.note(f"The checkpoint of step {step} is damaged; going back.")
            remove(folder)
        return None


def _short(name: str) -> str:
    """Version 0.2.0 trained some models with their towers, and so under longer names."""
    return name.replace(".language_model.", ".")


def _local(tensor: Any) -> Tensor:
    local: Tensor = tensor.to_local() if hasattr(tensor, "to_local") else tensor
    return local


def _sizes(folder: Path) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in files_under(folder) if file.name != _INDEX}


def _is_whole(folder: Path) -> bool:
    try:
        return bool(json.loads((folder / _INDEX).read_bytes())["files"] == _sizes(folder))
    except (FileNotFoundError, ValueError):
        return False
