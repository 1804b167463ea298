"""Where a model runs, in what precision, and how much memory is left there."""

import gc
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError


def count_gpus(runtime: Runtime) -> int:
    """Those that the settings allow. A GPU that torch cannot use is an error, not a CPU run."""
    if runtime.device == "cpu":
        return 0
    # The count comes from the driver, and so includes cards that this torch cannot start.
    if (count := torch.cuda.device_count()) and not torch.cuda.is_available():
        raise InputError(
            f"This machine has a GPU, but torch cannot use it. Its NVIDIA driver is probably too "
            f"old for CUDA {torch.version.cuda}, which this torch needs. Update the driver, "
            "install a torch built for the CUDA version that `nvidia-smi` shows, or set "
            "runtime.device to cpu."
        )
    return count


def choose_device(runtime: Runtime) -> torch.device:
    """Plain `cuda` is the GPU that this rank has made current."""
    gpus = count_gpus(runtime)
    if runtime.device == "auto":
        return torch.device("cuda" if gpus else "cpu")
    device = torch.device(runtime.device)
    if device.type == "cuda" and (device.index or 0) >= gpus:
        raise InputError(
            f"runtime.device is {runtime.device}, but torch sees {gpus} CUDA devices. "
            "Set it to auto or cpu."
        )
    return device


def choose_dtype(runtime: Runtime) -> torch.dtype:
    if runtime.dtype != "auto":
        return torch.bfloat16 if runtime.dtype == "bfloat16" else torch.float32
    # On a CPU without bfloat16 units, bfloat16 is slower by orders of magnitude.
    native = choose_device(runtime).type != "cpu" and torch.cuda.is_bf16_supported(False)
    return torch.bfloat16 if native else torch.float32


def upload(values: NDArray[Any], device: torch.device) -> Tensor:
    """From pinned memory, since any other copy to a GPU waits for all its queued work."""
    tensor = torch.as_tensor(values)
    pin = device.type == "cuda" and torch.cuda.is_initialized()
    return (tensor.pin_memory() if pin else tensor).to(device, non_blocking=True)


def free_bytes(gpu: torch.device) -> int:
    """The memory that torch can still allocate, counting what it has cached."""
    unused = torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)
    return torch.cuda.mem_get_info(gpu)[0] + unused


def free_memory() -> None:
    """Gives back to the GPU what nothing uses, with what hangs on cycles and tracebacks."""
    gc.collect()
    torch.cuda.empty_cache()
