"""The samplers, and which one a job gets."""

import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import torch

from fgrpo.errors import JobError
from fgrpo.files import files_under
from fgrpo.model.codec import Codec, load_codec
from fgrpo.sampling import server_sampler, torch_sampler, vllm_sampler
from fgrpo.sampling.engine import Engine
from fgrpo.sampling.gpu import opening as gpu
from fgrpo.sampling.sampler import Sampler
from fgrpo.sampling.workload import SamplerError, Workload


class Entry(NamedTuple):
    suits: Callable[[Workload], bool]
    """Whether `auto` tries it."""
    start: Callable[[Workload, Codec], Sampler]
    """Raises `SamplerError` if it cannot do the work."""
    is_faster: Callable[[Workload], bool] = lambda work: False
    """Whether it goes before the entries above it."""


SAMPLERS = {
    "server": Entry(lambda work: work.server is not None, server_sampler.start),
    "triton": Entry(gpu.suits, gpu.start),
    "vllm": Entry(vllm_sampler.suits, vllm_sampler.start, vllm_sampler.is_faster),
    "torch": Entry(lambda work: True, torch_sampler.start),
}

_kept: dict[Hashable, Engine] | None = None


def candidates(work: Workload) -> list[str]:
    """In the order in which they are tried."""
    if work.server or work.runtime.sampler != "auto":
        return ["server" if work.server else work.runtime.sampler]
    suited = [name for name, entry in SAMPLERS.items() if entry.suits(work)]
    return sorted(suited, key=lambda name: not SAMPLERS[name].is_faster(work))


def open_sampler(work: Workload) -> Engine:
    if _kept is None or work.reloading or work.server:
        release_engines()
        return _open(work)
    files = tuple((file, file.stat().st_mtime_ns) for file in files_under(work.folder.resolve()))
    key = (files, work.runtime.model_dump_json(), work.sampling, *candidates(work))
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
        _free_memory()


def _open(work: Workload) -> Engine:
    codec, names = load_codec(work.folder, work.runtime.trust_remote_code), candidates(work)
    for name, following in zip(names, [*names[1:], None], strict=True):
        work.report.phase(f"Starting the {name} sampler")
        try:
            return Engine(codec, SAMPLERS[name].start(work, codec), report=work.report)
        except SamplerError as error:
            failure = f"The {name} sampler cannot run: {error}"
            if following is None:
                raise JobError(f"{failure}\nSet runtime.sampler to auto or torch.") from error
            work.report.note(f"{failure}\nUsing the {following} sampler.")
        _free_memory()
    raise AssertionError


def _free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
