"""Which sampler a job gets.

A sampler is a name in `Runtime.sampler` and a module, `NAME_sampler`, with two functions:
`fit(demand)`, and `start(work, codec)`, which raises `SamplerError` if it cannot do the work.
"""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from types import ModuleType
from typing import get_args

from fgrpo.config.runtime import Runtime
from fgrpo.errors import JobError
from fgrpo.files import files_under
from fgrpo.model.codec import load_codec
from fgrpo.model.devices import free_memory
from fgrpo.sampling.engine import Engine
from fgrpo.sampling.workload import Demand, SamplerError, Workload

_NAMES = [name for name in get_args(Runtime.model_fields["sampler"].annotation) if name != "auto"]
_kept: dict[Hashable, Engine] | None = None


def candidates(demand: Demand) -> list[str]:
    """The samplers that suit a job, in the order in which they are tried."""
    if demand.runtime.sampler != "auto":
        return [demand.runtime.sampler]
    fits = {name: _module(name).fit(demand) for name in _NAMES}
    return sorted((name for name in fits if fits[name]), key=lambda name: -fits[name])


def open_sampler(work: Workload) -> Engine:
    if _kept is None or work.reloading or work.server:
        release_engines()
        return _open(work)
    files = tuple((file, file.stat().st_mtime_ns) for file in files_under(work.folder.resolve()))
    key = (files, work.runtime.model_dump_json(), work.sampling, *candidates(work.demand))
    if key not in _kept:
        release_engines()
        _kept[key] = _open(work)
    return replace(_kept[key], owned=False, report=work.report)


@contextmanager
def keeping_engines() -> Iterator[None]:
    """Within this, a job takes over the last job's engine if it would open the same."""
    global _kept
    _kept = {}
    try:
        yield
    finally:
        release_engines()
        _kept = None


def release_engines() -> None:
    if _kept:
        _kept.popitem()[1].sampler.close()
        free_memory()


def _open(work: Workload) -> Engine:
    """All ranks take the same sampler, since starting one can need them all."""
    codec = load_codec(work.folder, work.runtime.trust_remote_code)
    offered = work.ranks.gather(["server"] if work.server else candidates(work.demand))
    names = [name for name in offered[0] if all(name in own for own in offered)]
    while True:
        name, sampler, cause = names.pop(0), None, None
        work.report.phase(f"Starting the {name} sampler")
        try:
            sampler = _module(name).start(work, codec)
        except SamplerError as error:
            cause = f"The {name} sampler cannot run: {error}"
            if not names:
                raise JobError(f"{cause}\nSet runtime.sampler to auto or torch.") from error
        if causes := list(filter(None, work.ranks.gather(cause))):
            work.report.note(f"{causes[0]}\nUsing the {names[0]} sampler.")
        elif sampler:
            return Engine(codec, sampler, work.report)
        if sampler:
            sampler.close()
            del sampler
        free_memory()


def _module(name: str) -> ModuleType:
    return import_module(f"fgrpo.sampling.{name}_sampler")
