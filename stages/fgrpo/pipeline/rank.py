"""One of the processes that torchrun starts for a job."""

import os
import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import psutil
import torch
import torch.distributed as dist

from fgrpo.errors import InputError, JobError
from fgrpo.pipeline.job import Job
from fgrpo.pipeline.launch import Launch, run_here
from fgrpo.pipeline.processes import end_with
from fgrpo.pipeline.specs import parse_spec
from fgrpo.ranks import Ranks

# Ranks that sample unequally long wait for each other in the gloo group. The owner notices a death.
_PATIENCE, _DEVICE_PATIENCE = timedelta(days=7), timedelta(hours=1)


@dataclass(frozen=True)
class _Relay:
    launch: Launch
    root: Path
    rank: int

    def post(self, kind: str, *values: object) -> None:
        self.launch.post(self.root, f"rank{self.rank}", kind, *values)

    def note(self, text: str) -> None:
        if self.rank == 0:
            self.post("note", text)

    def phase(self, text: str) -> None:
        if self.rank == 0:
            self.post("phase", text)

    def progress(self, done: int, total: int | None, figures: Mapping[str, float]) -> None:
        if self.rank == 0:
            self.post("progress", done, total, dict(figures))


def main(root: Path, token: str, owner: int) -> None:
    launch = Launch.current(root)
    if launch is None or launch.token != token:
        return
    end_with(
        [psutil.Process(owner), psutil.Process(os.getppid())],
        lambda: Launch.current(root) == launch,
    )
    relay = _Relay(launch, root, int(os.environ["RANK"]))
    try:
        ranks, spec = _connect(launch), parse_spec(launch.spec)
        job = Job(spec, root, root / launch.work, launch.runtime, relay, launch.checksums, ranks)
        details = run_here(job)
        ranks.once(lambda: relay.post("done", details | {"processes": ranks.size}))
    except (InputError, JobError, OSError) as error:
        relay.post("refusal" if isinstance(error, InputError) else "failure", str(error))
    # The owner ends all ranks at once. If this one left first, the others would fail noisily.
    threading.Event().wait()


def _connect(launch: Launch) -> Ranks:
    gpus = 0 if launch.runtime.device == "cpu" else torch.cuda.device_count()
    if 0 < gpus < launch.runtime.processes:
        raise InputError(f"runtime.processes is {launch.runtime.processes}, with {gpus} GPUs.")
    if gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if gpus else "gloo", timeout=_DEVICE_PATIENCE)
    group = dist.new_group(backend="gloo", timeout=_PATIENCE)
    return Ranks(dist.get_rank(), dist.get_world_size(), group)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
