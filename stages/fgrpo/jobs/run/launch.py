"""Running a stage in this process, or in several, which are its ranks.

The process that holds the job stays in charge. It describes the job in a launch file, which the
other nodes read, and it passes on what the ranks report. When that file goes, they end.
"""

import os
import secrets
import socket
import subprocess
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Self

import psutil
from filelock import FileLock

from fgrpo import layout
from fgrpo.config.base import Settings
from fgrpo.config.runtime import Runtime
from fgrpo.errors import JobError, RestartRanks, explained
from fgrpo.files import write_text
from fgrpo.jobs.run.events import FAILURES, EventFile, failure_from, patiently
from fgrpo.jobs.specs.job import Details, Job
from fgrpo.progress import Reporter
from fgrpo.user_inputs.record import LOG_VARIABLE

_TO_SAVE_MEMORY = {
    "start": "Lower runtime.micro_batch_tokens, or set the model's warm_start.lora_rank.",
    "train": "Lower runtime.micro_batch_tokens or runtime.sample_batch, or set "
    "runtime.activation_checkpointing or train.lora_rank.",
    "drift": "Lower runtime.micro_batch_tokens.",
}
_POLL_SECONDS, _HEARTBEAT_SECONDS = 0.1, 1
LOOPBACK = "127.0.0.1"
DEVICES_VARIABLE = "FGRPO_DEVICES"
"""Names the devices that a job was given, where others run beside it on theirs."""
SILENCE_SECONDS = 300
"""The silence after which another node is taken to be lost."""


class Launch(Settings):
    """All that a rank needs to know of its job."""

    token: str
    spec: str
    work: str
    """The job's folder, relative to the workspace, which each node may mount elsewhere."""
    checksums: dict[str, str]
    runtime: Runtime
    port: int
    input_log: str = ""
    """Where the ranks record what the user's code reads."""

    @classmethod
    def current(cls, root: Path) -> Self | None:
        try:
            return cls.model_validate_json(patiently(_launch_file(root).read_bytes))
        except FileNotFoundError:
            return None

    def events(self, root: Path) -> Path:
        return root / self.work / "scratch" / f"events-{self.token}"

    def events_of(self, root: Path, sender: str) -> EventFile:
        return EventFile(self.events(root) / sender)


def run_here(job: Job) -> Details:
    advice = "Lower runtime.sample_batch." if job.spec.samples else "Use a machine with more."
    with explained(_TO_SAVE_MEMORY.get(job.spec.stage, advice)):
        # Imported here, so that a stage without a model loads no torch.
        details: Details = import_module(job.spec.module).run(job.spec, job)
    return details


def count_ranks(job: Job) -> int:
    """The processes that do a job, on all nodes."""
    runtime = job.runtime
    if not job.spec.distributed or getattr(job.spec, "policy", None) in runtime.servers:
        return 1
    return (runtime.processes or _gpus(runtime) or 1) * runtime.nodes


def count_devices(job: Job) -> int:
    """Each rank has a GPU, or counts as one CPU. A lone one may spread vLLM over several GPUs."""
    runtime = job.runtime
    local = job.spec.samples and getattr(job.spec, "policy", None) not in runtime.servers
    spreads = local and runtime.sampler in ("auto", "vllm")
    return max(count_ranks(job), runtime.vllm_gpus if spreads else 1)


def run_stage(job: Job) -> Details:
    if (ranks := count_ranks(job)) == 1:
        return run_here(job)
    while True:
        try:
            return _run_ranks(job, ranks // job.runtime.nodes)
        except RestartRanks as advice:
            job.report.note(str(advice))


def _run_ranks(job: Job, processes: int) -> Details:
    runtime = job.runtime
    address = (runtime.address or socket.gethostname()) if runtime.nodes > 1 else LOOPBACK
    with FileLock(f"{_launch_file(job.root)}.lock"):
        launch = Launch(
            token=secrets.token_hex(8),
            spec=job.spec.text(),
            work=os.path.relpath(job.work, job.root),
            checksums=job.checksums,
            runtime=runtime.model_copy(update={"processes": processes, "address": address}),
            port=_free_port(),
            input_log=os.environ.get(LOG_VARIABLE, ""),
        )
        launch.events(job.root).mkdir(parents=True)
        write_text(_launch_file(job.root), launch.model_dump_json())
        if runtime.nodes > 1 and DEVICES_VARIABLE not in os.environ:
            job.report.note(f"Needs `fgrpo join --node N` on nodes 1 to {runtime.nodes - 1}.")
        job.report.phase(f"Starting {processes * runtime.nodes} ranks")
        try:
            with _ranks(launch, job.root.resolve(), node=0) as died:
                return _follow(launch.events(job.root), died, job.report)
        finally:
            _launch_file(job.root).unlink()


def join(
    root: Path, node: int, report: Reporter, until: Callable[[], bool] = lambda: False
) -> None:
    """Lends this machine to every job that the first node launches."""
    last = None
    while not until():
        launch = Launch.current(root)
        if launch and launch != last and node < launch.runtime.nodes:
            last = launch
            report.note(f"Joining {Path(launch.work).parent.relative_to(layout.WORK)}.")
            post = launch.events_of(root, f"node{node}").post
            with _ranks(launch, root.resolve(), node) as died, suppress(FileNotFoundError):
                while not died() and Launch.current(root) == launch:
                    post(["alive"])
                    time.sleep(_HEARTBEAT_SECONDS)
                if died():
                    post(["failure", f"A process on node {node} died."])
        time.sleep(5 * _POLL_SECONDS)


@contextmanager
def _ranks(launch: Launch, root: Path, node: int) -> Iterator[Callable[[], bool]]:
    """Starts this node's ranks, and yields a function that says whether one has died."""
    runtime, each = launch.runtime, launch.runtime.processes
    threads = runtime.threads or max(1, (os.cpu_count() or 1) // each)
    env = {"OMP_NUM_THREADS": str(threads)} | os.environ
    env |= {"FGRPO_LAUNCH": launch.model_dump_json(), LOG_VARIABLE: launch.input_log}
    # torchrun's variables, which vLLM and users' code read too.
    env |= {"MASTER_ADDR": str(runtime.address), "MASTER_PORT": str(launch.port)}
    env |= {"WORLD_SIZE": str(each * runtime.nodes), "LOCAL_WORLD_SIZE": str(each)}
    if runtime.nodes == 1:  # torch.distributed has no authentication
        env["VLLM_HOST_IP"] = LOOPBACK
        env["GLOO_SOCKET_IFNAME"] = env["NCCL_SOCKET_IFNAME"] = socket.if_indextoname(1)
    command = [sys.executable, "-P", "-m", "fgrpo.jobs.run.rank", str(root), str(os.getpid())]
    ranks = []
    try:
        for local in range(each):
            own = {"LOCAL_RANK": str(local), "RANK": str(node * each + local)}
            ranks.append(subprocess.Popen(command, env=env | own, start_new_session=True))
        yield lambda: any(rank.poll() is not None for rank in ranks)
    finally:
        living = [psutil.Process(rank.pid) for rank in ranks if rank.poll() is None]
        for one in [*living, *(child for p in living for child in p.children(recursive=True))]:
            with suppress(psutil.Error):
                one.kill()
        for rank in ranks:
            rank.wait()


def _follow(events: Path, died: Callable[[], bool], report: Reporter) -> Details:
    senders: dict[Path, EventFile] = {}
    heard: dict[str, float] = {}
    while True:
        ended = died()
        for path in patiently(lambda: sorted(events.iterdir())):
            for kind, *values in senders.setdefault(path, EventFile(path)).news():
                if kind == "done":
                    return dict(values[0])
                if kind in FAILURES:
                    raise failure_from(kind, *values)
                if kind == "alive":
                    heard[path.name] = time.monotonic()
                else:
                    getattr(report, kind)(*values)
        for node, last in heard.items():
            if time.monotonic() - last > SILENCE_SECONDS:
                raise JobError(f"There is no word from {node}. The same command resumes the job.")
        if ended:
            raise JobError("One of the job's processes died. The same command resumes the job.")
        time.sleep(_POLL_SECONDS)


def _launch_file(root: Path) -> Path:
    """Each set of devices has its own launch file, so jobs on the same set take turns."""
    path, devices = root / layout.LAUNCH, os.environ.get(DEVICES_VARIABLE, "").encode()
    return path.with_stem(f"{path.stem}-{zlib.crc32(devices):x}") if devices else path


def _gpus(runtime: Runtime) -> int:
    from fgrpo.model.devices import count_gpus  # loads torch

    return count_gpus(runtime)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])
