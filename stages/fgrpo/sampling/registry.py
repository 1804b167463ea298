"""Choosing among the samplers: a server, vLLM, or this package's own."""

from importlib.util import find_spec
from pathlib import Path

from fgrpo.config.runtime import Runtime, Server
from fgrpo.model.codec import load_codec
from fgrpo.model.devices import choose_device
from fgrpo.progress import Reporter
from fgrpo.ranks import ALONE, Ranks
from fgrpo.sampling.engine import Engine
from fgrpo.sampling.local import load_local_engine
from fgrpo.sampling.server_sampler import ServerSampler
from fgrpo.sampling.vllm_sampler import VllmSampler


def uses_vllm(runtime: Runtime) -> bool:
    if runtime.sampler != "auto":
        return runtime.sampler == "vllm"
    return choose_device(runtime).type == "cuda" and find_spec("vllm") is not None


def open_sampler(
    folder: Path,
    runtime: Runtime,
    report: Reporter,
    ranks: Ranks = ALONE,
    *,
    reloading: bool = False,
    server: Server | None = None,
) -> Engine:
    """`reloading` says that it will be given other weights."""
    if not server and not uses_vllm(runtime):
        return load_local_engine(folder, runtime, report)
    codec = load_codec(folder, runtime.trust_remote_code)
    if server:
        return Engine(codec, ServerSampler(server, codec, runtime.sample_batch, report))
    return Engine(codec, VllmSampler(folder, codec.stop_ids, runtime, ranks, reloading))
