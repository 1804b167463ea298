"""When the sampler in `gpu/` suits, and starting it. Triton is imported only then."""

import os
from importlib.util import find_spec

import torch

from fgrpo.errors import InputError, JobError
from fgrpo.model.codec import Codec, load_config
from fgrpo.model.devices import choose_device
from fgrpo.model.loading import load_module
from fgrpo.sampling.gpu.budget import ROWS
from fgrpo.sampling.sampler import Sampler
from fgrpo.sampling.workload import Demand, Fit, SamplerError, Workload


def fit(demand: Demand) -> Fit:
    return Fit.GOOD if demand.on_gpu and not _obstacle(demand) else Fit.NONE


def start(work: Workload, codec: Codec) -> Sampler:
    if obstacle := _obstacle(work.demand):
        raise InputError(f"runtime.sampler is triton, but {obstacle}. Set it to auto.")
    runtime = work.runtime
    if work.trained and not work.trained.mixed:  # its weights are in the compute dtype already
        module = work.trained.module
    else:
        module = load_module(work.folder, runtime).requires_grad_(False).to(choose_device(runtime))
    work.report.phase("Building and checking the kernels")
    try:
        from fgrpo.sampling.gpu import self_check
        from fgrpo.sampling.gpu.sampler import TritonSampler

        sampler = TritonSampler(module, codec.stop_ids, runtime.sample_batch or ROWS)
        self_check.check(sampler, codec.encode([self_check.TEXT])[0], work.sampling)
    except torch.OutOfMemoryError:
        raise
    except JobError as error:
        raise SamplerError(f"{str(error).rstrip('.')}.") from error
    except Exception as error:  # a kernel that does not build can raise anything
        raise SamplerError(f"a kernel did not build. {type(error).__name__}: {error}") from error
    return sampler


def _obstacle(demand: Demand) -> str | None:
    if not find_spec("triton"):
        return "Triton is not installed"
    if not demand.on_gpu and os.environ.get("TRITON_INTERPRET") != "1":
        return "it needs a GPU, or TRITON_INTERPRET=1"
    if not demand.folder:
        return None
    # A decoding step must have fixed shapes, and keep nothing but keys and values.
    config = load_config(demand.folder, demand.runtime.trust_remote_code).get_text_config()
    if any("experts" in name and value for name, value in config.to_dict().items()):
        return "this model is a mixture of experts"
    if set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}:
        return "this model has layers other than attention"
    return None
