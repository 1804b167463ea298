"""The devices that the runtime settings come to on this machine."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec

import psutil
import torch

from fgrpo.config.runtime import Runtime
from fgrpo.jobs.check.findings import Finding, size
from fgrpo.model.devices import choose_dtype, count_gpus


@dataclass(frozen=True)
class Machine:
    runtime: Runtime
    gpu: bool
    processes: int
    """On this node."""
    value_bytes: int
    """Of the arithmetic."""
    memory: int | None
    """For one process. None where the settings ask for devices that are not here."""
    name: str

    @property
    def ranks(self) -> int:
        return self.processes * self.runtime.nodes

    def findings(self) -> Iterator[Finding]:
        if self.memory is None:
            yield Finding(
                "error",
                "runtime.device",
                f"the settings ask for more GPUs than the {torch.cuda.device_count()} that torch "
                "sees. Change runtime.device or runtime.processes.",
            )
            return
        yield Finding("ok", "runtime.device", f"{self.ranks} × {self.name}, {size(self.memory)}")
        if self.runtime.nodes > 1:
            yield Finding("unchecked", "runtime.nodes", "only this node was checked")
        if self.gpu and self.runtime.sampler == "auto" and not find_spec("triton"):
            advice = "Triton is not installed, so sampling will be slow. Run: make install-gpu"
            yield Finding("warning", "runtime.sampler", advice)


def survey(runtime: Runtime) -> Machine:
    gpus = count_gpus(runtime)
    on_a_cluster = bool(runtime.slurm) and runtime.device != "cpu"
    gpu = runtime.device.startswith("cuda") or on_a_cluster or gpus > 0
    processes, index = runtime.processes or gpus or 1, int(runtime.device.partition(":")[2] or 0)
    if gpu and index + processes > gpus:
        value_bytes = 4 if runtime.dtype == "float32" else 2
        return Machine(runtime, True, processes, value_bytes, None, "")
    if gpu:
        cards = map(torch.cuda.get_device_properties, range(index, index + processes))
        memory, name = min((card.total_memory, card.name) for card in cards)
    else:
        total = psutil.virtual_memory().total + psutil.swap_memory().total
        memory, name = total // processes, "CPU"
    value_bytes = choose_dtype(runtime).itemsize
    return Machine(runtime, gpu, processes, value_bytes, memory, name)
