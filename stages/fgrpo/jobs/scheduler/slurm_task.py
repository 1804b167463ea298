"""What a job asks Slurm for, and what then runs on each of its nodes."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fgrpo.config.runtime import Runtime
from fgrpo.errors import import_extra
from fgrpo.jobs.run.events import ENDINGS, EventFile, Relay
from fgrpo.jobs.run.launch import DEVICES_VARIABLE, join
from fgrpo.jobs.scheduler.devices import gpus_a_node, loads_model
from fgrpo.jobs.scheduler.worker import attempt
from fgrpo.jobs.specs import Spec


def resources(job: Spec, runtime: Runtime) -> dict[str, Any]:
    """A job's request, as submitit's parameters. Each node has one task, which starts its ranks."""
    slurm = runtime.slurm
    assert slurm
    model = loads_model(job, runtime)
    nodes, ranks = (runtime.nodes, runtime.processes) if model and job.distributed else (1, 1)
    gpu = model and runtime.device != "cpu"
    gpus = gpus_a_node(job, runtime)
    processes = gpus if gpu else ranks
    cpus = processes * _cpus(runtime)
    options = {name: value for name, value in slurm.options.items() if value is not False}
    return {
        "job_name": job.name,
        "partition": slurm.partition if gpu else slurm.cpu_partition or slurm.partition,
        "time": slurm.minutes,
        "nodes": nodes,
        "ntasks_per_node": 1,
        "cpus_per_task": cpus,
        "gres": ":".join(filter(None, ["gpu", slurm.gpu, str(gpus)])) if gpu else None,
        "mem": slurm.memory_gb and f"{processes * slurm.memory_gb}G",
        "stderr_to_stdout": True,
        "srun_args": ["--kill-on-bad-exit=1", f"--cpus-per-task={cpus}"],
        "additional_parameters": {"requeue": True} | options,
    }


@dataclass(frozen=True)
class NodeTask:
    root: Path
    name: str
    spec: str
    runtime: Runtime
    events: Path

    def __call__(self) -> None:
        os.chdir(self.root)
        os.environ[DEVICES_VARIABLE] = f"slurm-{os.environ['SLURM_JOB_ID']}"
        events = EventFile(self.events)
        if node := int(os.environ["SLURM_NODEID"]):
            silent = Relay(lambda _: None)
            join(self.root, node, silent, lambda: any(e[0] in ENDINGS for e in events.news()))
            return
        unset = (name for name in ("threads", "grading_workers") if not getattr(self.runtime, name))
        runtime = self.runtime.model_copy(update=dict.fromkeys(unset, _cpus(self.runtime)))
        events.post(["phase", f"Starting on {os.environ.get('SLURMD_NODENAME', 'its node')}"])
        events.post(ending := attempt(self.name, Path(self.spec), runtime, events.post))
        if ending[0] != "done":
            sys.exit(1)

    def checkpoint(self) -> Any:
        """submitit calls this before a preemption or the time limit. Every job resumes as it is."""
        return import_extra("submitit", "slurm").helpers.DelayedSubmission(self)


def _cpus(runtime: Runtime) -> int:
    assert runtime.slurm
    return runtime.slurm.cpus or runtime.threads or 4
