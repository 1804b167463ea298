"""A process that does one job after another, so that torch is imported once.

It reads a spec's path a line, and answers with that job's events.
"""

import faulthandler
import gc
import json
import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path
from select import select

import psutil

from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError, JobError
from fgrpo.jobs.run.events import Event, Relay, failure_event
from fgrpo.jobs.run.execute import execute, logged
from fgrpo.jobs.specs import read_spec
from fgrpo.processes import end_with
from fgrpo.startup import tune_process

_IDLE_SECONDS = 1


def attempt(name: str, spec: Path, runtime: Runtime, post: Callable[[Event], None]) -> Event:
    """Does a job of the workspace in the current folder, and returns its last event."""
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        with logged(Path(), name):
            execute(spec, Path(), runtime, Relay(post))
    except (InputError, JobError) as error:
        return failure_event(error)
    # vLLM leaves process groups and device memory behind, so a second engine needs a new process.
    return ["done", "vllm" in sys.modules]


def serve(runtime: Runtime, preload: bool) -> None:
    requests, events = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # libraries print

    def post(event: Event) -> None:
        events.write(json.dumps(event) + "\n")

    with ExitStack() as engines:
        held = None
        for name, path in map(json.loads, requests):
            with suppress(InputError):  # `attempt` reports it
                spec = read_spec(Path(path))
                policy = getattr(spec, "policy", None)
                if spec.uses_model and not (policy and policy == held):
                    engines.close()
                    _free_memory()
                    if held := policy:
                        from fgrpo.sampling.registry import keeping_engines

                        engines.enter_context(keeping_engines())
            post(attempt(name, Path(path), runtime, post))
            if preload and not select([requests], [], [], _IDLE_SECONDS)[0]:
                import_module("fgrpo.train.stage")


def _free_memory() -> None:
    """What is left after this is modules, which later collections need not search."""
    if torch := sys.modules.get("torch"):
        if "torch._dynamo" in sys.modules:  # it compiles a function only so many times
            torch.compiler.reset()
        gc.collect()
        gc.freeze()
        torch.cuda.empty_cache()


if __name__ == "__main__":
    tune_process()
    faulthandler.enable()
    # The scheduler alone hears Ctrl-C, and then ends its workers.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt, BrokenPipeError, psutil.NoSuchProcess):
        end_with([psutil.Process(int(sys.argv[1]))])
        serve(Runtime.model_validate_json(sys.argv[2]), "--preload" in sys.argv)
    gc.freeze()
