"""A rank: one of the processes that do a job together."""

import os
import socket
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import psutil
import torch
import torch.distributed as dist

from fgrpo.errors import InputError, JobError
from fgrpo.jobs.run.events import Relay, failure_event
from fgrpo.jobs.run.launch import LOOPBACK, Launch, run_here
from fgrpo.jobs.specs import parse_spec
from fgrpo.jobs.specs.job import Job
from fgrpo.model.devices import count_gpus
from fgrpo.processes import end_with
from fgrpo.ranks import Ranks
from fgrpo.startup import tune_process

# Ranks that sample unequally long wait for each other in the gloo group. The owner notices a death.
_PATIENCE, _DEVICE_PATIENCE = timedelta(days=7), timedelta(hours=1)
_ECHO_SECONDS = 5


def main(root: Path, owner: int) -> None:
    end_with([psutil.Process(owner)])
    launch, rank = Launch.model_validate_json(os.environ["FGRPO_LAUNCH"]), int(os.environ["RANK"])
    post = launch.events_of(root, f"rank{rank}").post
    relay = Relay(post if rank == 0 else lambda _: None)
    try:
        ranks, spec = _connect(launch, rank), parse_spec(launch.spec)
        job = Job(spec, root, root / launch.work, launch.runtime, relay, launch.checksums, ranks)
        details = run_here(job)
        ranks.once(lambda: post(["done", details | {"processes": ranks.size}]))
    except Exception as error:
        if not isinstance(error, InputError | JobError):
            time.sleep(_ECHO_SECONDS)  # if it echoes another rank's death, the owner ends this one
        post(failure_event(error))
    # The owner ends all ranks at once. If this one left first, the others would fail noisily.
    threading.Event().wait()


def _connect(launch: Launch, rank: int) -> Ranks:
    gpus = count_gpus(launch.runtime)
    if 0 < gpus < launch.runtime.processes:
        raise InputError(f"runtime.processes is {launch.runtime.processes}, with {gpus} GPUs.")
    if gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    size, listener = int(os.environ["WORLD_SIZE"]), None
    if rank == 0 and launch.runtime.address == LOOPBACK:  # torch would listen on every address
        listener = socket.create_server((LOOPBACK, launch.port)).detach()
    where = (str(launch.runtime.address), launch.port, size, rank == 0, _DEVICE_PATIENCE)
    store = dist.TCPStore(*where, master_listen_fd=listener)  # type: ignore[attr-defined]
    dist.init_process_group(
        "nccl" if gpus else "gloo",
        timeout=_DEVICE_PATIENCE,
        world_size=size,
        rank=rank,
        store=store,
    )
    group = dist.new_group(backend="gloo", timeout=_PATIENCE)
    return Ranks(rank, size, group)


if __name__ == "__main__":
    tune_process()
    main(Path(sys.argv[1]), int(sys.argv[2]))
