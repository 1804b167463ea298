"""Where a model runs, and in what precision."""

import torch

from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError


def choose_device(runtime: Runtime) -> torch.device:
    """Plain `cuda` is the GPU that this rank has made current."""
    if runtime.device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(runtime.device)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"runtime.device is {runtime.device}, but torch sees "
            f"{torch.cuda.device_count()} CUDA devices. Set it to auto or cpu."
        )
    return device


def choose_dtype(runtime: Runtime) -> torch.dtype:
    if runtime.dtype != "auto":
        return torch.bfloat16 if runtime.dtype == "bfloat16" else torch.float32
    # On a CPU without bfloat16 units, bfloat16 is slower by orders of magnitude.
    native = choose_device(runtime).type == "cuda" and torch.cuda.is_bf16_supported(False)
    return torch.bfloat16 if native else torch.float32
