"""Sharing this machine's cores and GPUs among the jobs that run at once."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from fgrpo.config.runtime import Runtime
from fgrpo.jobs.specs import Spec, StartSpec

VISIBLE = "CUDA_VISIBLE_DEVICES"
_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
_WORKER_BYTES = 2**30


class Share(NamedTuple):
    cores: int
    gpus: tuple[str, ...] = ()


class Devices:
    def __init__(self, runtime: Runtime, cores: int, gpus: Sequence[str]) -> None:
        if runtime.jobs and runtime.jobs > 1:
            each = max(1, cores // runtime.jobs)
            unset = (name for name in ("threads", "grading_workers") if not getattr(runtime, name))
            runtime = runtime.model_copy(update=dict.fromkeys(unset, each))
        if (index := runtime.device.partition(":")[2]) and int(index) < len(gpus):
            gpus = [gpus[int(index)]]
            runtime = runtime.model_copy(update={"device": "cuda"})
        self.runtime = runtime
        """As each job gets it."""
        self._cores, self._gpus = cores, tuple(gpus if runtime.device != "cpu" else ())
        self._taken: list[Share] = []
        self.shares_cores = not self._gpus and 2 * (runtime.threads or cores) <= cores
        """Whether two models can run on the CPU at once."""

    def take(self, job: Spec, preferred: Sequence[str] = ()) -> Share | None:
        """Reserves a job's devices, or gives None. One that asks for too many gets all."""
        cores, count = self._needs(job)
        busy = {gpu for share in self._taken for gpu in share.gpus}
        free = [gpu for gpu in dict.fromkeys([*preferred, *self._gpus]) if gpu not in busy]
        if self.runtime.jobs:
            room = len(self._taken) < self.runtime.jobs
        else:
            room = cores + sum(share.cores for share in self._taken) <= self._cores
        if not room or count > len(free):
            return None
        self._taken.append(Share(cores, tuple(gpu for gpu in self._gpus if gpu in free[:count])))
        return self._taken[-1]

    def give_back(self, share: Share) -> None:
        self._taken.remove(share)

    def _needs(self, job: Spec) -> tuple[int, int]:
        runtime, gpus = self.runtime, len(self._gpus)
        if not loads_model(job, runtime):
            # Graders that have to share a core overrun their deadlines.
            pooled = job.grades and getattr(job, "judging", True)
            return min(self._cores, (runtime.grading_workers or 8) if pooled else 1), 0
        if job.distributed and (runtime.nodes > 1 or (runtime.processes != 1 and not gpus)):
            return (0, gpus) if gpus else (self._cores, 0)
        if gpus:
            return 0, min(gpus, gpus_a_node(job, runtime) or gpus)
        return min(self._cores, runtime.threads or self._cores), 0


def loads_model(job: Spec, runtime: Runtime) -> bool:
    if isinstance(job, StartSpec):
        return bool(job.model.warm_start)
    return job.uses_model and getattr(job, "policy", None) not in runtime.servers


def gpus_a_node(job: Spec, runtime: Runtime) -> int:
    """The GPUs that a job with a model needs on each of its nodes. 0 stands for all."""
    if job.distributed and (runtime.processes != 1 or runtime.nodes > 1):
        return runtime.processes
    # A lone process lets vLLM start its own, unless it is to be given new weights.
    split = job.samples and job.stage not in ("train", "validate")
    return runtime.vllm_gpus if split and runtime.sampler in ("auto", "vllm") else 1


def usable_cores() -> int:
    """No more than there is memory for, at a small model each."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, min(cores, int(psutil.virtual_memory().total // _WORKER_BYTES)))


def visible_gpus() -> list[str]:
    """The GPUs, as CUDA_VISIBLE_DEVICES names them. A short-lived process counts them."""
    if not any(Path(driver).exists() for driver in _DRIVERS):
        return []
    code = "import torch; print(torch.cuda.device_count())"
    said = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True)
    count = int(said.stdout.split()[-1]) if said.returncode == 0 else 0
    named = os.environ[VISIBLE].split(",") if VISIBLE in os.environ else map(str, range(count))
    return [name.strip() for name in named][:count]
