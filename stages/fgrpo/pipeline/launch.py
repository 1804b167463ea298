"""Running a stage in this process, or in several through torchrun.

The process that holds the job stays in charge. It describes the job in a launch file, which the
ranks and the other nodes read, and it passes on what they report. When that file goes, they end.
"""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import IO, Any, Self

import psutil
from filelock import FileLock

from fgrpo.config.base import Settings
from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError, JobError, explained
from fgrpo.files import write_text
from fgrpo.pipeline import layout
from fgrpo.pipeline.job import Details, Job
from fgrpo.progress import Reporter

SHARED_STAGES = ("train", "validate", "rollout")
_MODULES = {
    "overlap": "prepare.overlap",
    "start": "train.start",
    "validate": "train.validate",
    "select": "train.selection",
    "eval": "evaluate.stage",
    "rare": "analysis.rare",
    "drift": "analysis.drift",
    "simulate": "analysis.simulate",
}
_POLL_SECONDS, _HEARTBEAT_SECONDS = 0.1, 1
SILENCE_SECONDS = 300
"""After which a node is taken to be lost. torchrun watches only its own node's processes."""


class Launch(Settings):
    token: str
    spec: str
    work: str
    """Relative to the workspace, which each node may mount elsewhere."""
    checksums: dict[str, str]
    runtime: Runtime
    port: int

    @classmethod
    def current(cls, root: Path) -> Self | None:
        try:
            return cls.model_validate_json((root / layout.LAUNCH).read_bytes())
        except FileNotFoundError:
            return None

    def events(self, root: Path) -> Path:
        return root / self.work / "scratch" / f"events-{self.token}"

    def post(self, root: Path, sender: str, kind: str, *values: object) -> None:
        """One file a sender, since appends from two machines can overwrite each other."""
        with (self.events(root) / sender).open("a") as file:
            file.write(json.dumps([kind, *values]) + "\n")


def run_here(job: Job) -> Details:
    # Imported here, so that a stage without a model loads no torch.
    stage = import_module("fgrpo." + _MODULES.get(job.spec.stage, f"{job.spec.stage}.stage"))
    with explained():
        details: Details = stage.run(job.spec, job)
    return details


def run_stage(job: Job) -> Details:
    runtime = job.runtime
    served = getattr(job.spec, "policy", None) in runtime.servers
    if job.spec.stage not in SHARED_STAGES or served:
        return run_here(job)
    processes = runtime.processes or _gpus(runtime) or 1
    if processes * runtime.nodes == 1:
        return run_here(job)
    address = runtime.address or (socket.gethostname() if runtime.nodes > 1 else "127.0.0.1")
    # There is one launch file, as there is one set of devices.
    with FileLock(job.root / f"{layout.LAUNCH}.lock"):
        launch = Launch(
            token=secrets.token_hex(8),
            spec=job.spec.text(),
            work=os.path.relpath(job.work, job.root),
            checksums=job.checksums,
            runtime=runtime.model_copy(update={"processes": processes, "address": address}),
            port=_free_port(),
        )
        launch.events(job.root).mkdir(parents=True)
        write_text(job.root / layout.LAUNCH, launch.model_dump_json())
        if runtime.nodes > 1:
            job.report.note(f"Needs `fgrpo join --node N` on nodes 1 to {runtime.nodes - 1}.")
        try:
            with _torchrun(launch, job.root, node=0) as process:
                return _follow(launch.events(job.root), process, job.report)
        finally:
            (job.root / layout.LAUNCH).unlink()


def join(root: Path, node: int, report: Reporter) -> None:
    """Lends this machine to every job that the first node launches, until it is interrupted."""
    last = None
    while True:
        launch = Launch.current(root)
        if launch and launch != last and node < launch.runtime.nodes:
            last = launch
            report.note(f"Joining {Path(launch.work).parent.relative_to(layout.WORK)}.")
            with _torchrun(launch, root, node) as process, suppress(OSError):
                while process.poll() is None and Launch.current(root) == launch:
                    launch.post(root, f"node{node}", "alive")
                    time.sleep(_HEARTBEAT_SECONDS)
                if process.poll():
                    launch.post(root, f"node{node}", "failure", f"A process on node {node} died.")
        time.sleep(5 * _POLL_SECONDS)


@contextmanager
def _torchrun(launch: Launch, root: Path, node: int) -> Iterator[subprocess.Popen[bytes]]:
    runtime = launch.runtime
    options = {
        "nnodes": runtime.nodes,
        "node-rank": node,
        "nproc-per-node": runtime.processes,
        "master-addr": runtime.address,
        "master-port": launch.port,
    }
    command = [sys.executable, "-P", "-m", "fgrpo.pipeline.torchrun"]
    command += [f"--{name}={value}" for name, value in options.items()]
    command += ["--no-python", sys.executable, "-P", "-m", "fgrpo.pipeline.rank"]
    threads = runtime.threads or max(1, (os.cpu_count() or 1) // runtime.processes)
    env = {"OMP_NUM_THREADS": str(threads)} | os.environ
    process = subprocess.Popen([*command, root.resolve(), launch.token, str(os.getpid())], env=env)
    try:
        yield process
    finally:
        if process.poll() is None:
            parent = psutil.Process(process.pid)
            for one in (parent, *parent.children(recursive=True)):
                with suppress(psutil.Error):
                    one.kill()
        process.wait()


def _follow(events: Path, process: subprocess.Popen[bytes], report: Reporter) -> Details:
    read: dict[Path, int] = {}
    heard: dict[str, float] = {}
    while True:
        ended = process.poll() is not None
        for path in sorted(events.iterdir()):
            with path.open("rb") as file:
                file.seek(read.get(path, 0))
                for kind, *values in _whole_lines(file):
                    read[path] = file.tell()
                    if kind == "done":
                        return dict(values[0])
                    if kind in ("refusal", "failure"):
                        raise (InputError if kind == "refusal" else JobError)(values[0])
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


def _whole_lines(file: IO[bytes]) -> Iterator[list[Any]]:
    while (line := file.readline()).endswith(b"\n"):
        yield json.loads(line)


def _gpus(runtime: Runtime) -> int:
    import torch

    return 0 if runtime.device == "cpu" else torch.cuda.device_count()


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
