"""When the sampler in `gpu/` suits, and starting it. Triton is imported only then."""

import os
from importlib.util import find_spec

import torch

from fgrpo.errors import InputError, JobError
from fgrpo.model.codec import Codec, load_config
from fgrpo.model.decoder import obstacle_to_sharing
from fgrpo.model.devices import choose_device
from fgrpo.model.loading import load_module
from fgrpo.sampling.sampler import Sampler
from fgrpo.sampling.workload import Fit, SamplerError, Workload


def fit(work: Workload) -> Fit:
    return Fit.GOOD if work.on_gpu and not _obstacle(work) else Fit.NONE


def start(work: Workload, codec: Codec) -> Sampler:
    if obstacle := _obstacle(work):
        raise InputError(f"runtime.sampler is triton, but {obstacle}. Set it to auto.")
    runtime = work.runtime
    module = load_module(work.folder, runtime).requires_grad_(False).to(choose_device(runtime))
    work.report.phase("Building and checking the kernels")
    try:
        from fgrpo.sampling.gpu import self_check
        from fgrpo.sampling.gpu.sampler import ROWS, TritonSampler

        sampler = TritonSampler(module, codec.stop_ids, runtime.sample_batch or ROWS)
        self_check.check(sampler, codec.encode([self_check.TEXT])[0], work.sampling)
    except torch.OutOfMemoryError:
        raise
    except JobError as error:
        raise SamplerError(f"{str(error).rstrip('.')}.") from error
    except Exception as error:  # a kernel that does not build can raise anything
        raise SamplerError(f"a kernel did not build. {type(error).__name__}: {error}") from error
    return sampler


def _obstacle(work: Workload) -> str | None:
    if not find_spec("triton"):
        return "Triton is not installed"
    if not work.on_gpu and os.environ.get("TRITON_INTERPRET") != "1":
        return "it needs a GPU, or TRITON_INTERPRET=1"
    return obstacle_to_sharing(load_config(work.folder, work.runtime.trust_remote_code))
