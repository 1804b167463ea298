"""Fake CUDA tensors under CUDA's autocast: they show a GPU's dtypes and operators, with no data."""

from contextlib import contextmanager

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

_GUARDED = {"__getitem__", "__setitem__", "__invert__", "contiguous", "to", "copy_"}


class _WithoutDeviceGuards(TorchFunctionMode):
    """A CPU build of torch refuses these methods on CUDA tensors. None is subject to autocast."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if getattr(function, "__name__", "") not in _GUARDED:
            return function(*args, **kwargs or {})
        twins = tree_map_only(torch.Tensor, lambda x: _empty(x, "meta"), args)
        twins = tree_map_only(torch.device, lambda _: torch.device("meta"), twins)
        result = function(*twins, **kwargs or {})
        return None if result is None else _empty(result, "cuda")


def _empty(like, device):
    return torch.empty(like.shape, dtype=like.dtype, device=device)


@contextmanager
def absent_gpu():
    with FakeTensorMode(allow_non_fake_inputs=True), _WithoutDeviceGuards(), torch.no_grad():
        torch.set_autocast_enabled("cuda", True)
        torch.set_autocast_dtype("cuda", torch.bfloat16)
        try:
            yield
        finally:
            torch.set_autocast_enabled("cuda", False)


class Calls(TorchDispatchMode):
    """By operator, the floating-point dtypes of each call's arguments."""

    def __init__(self):
        super().__init__()
        self.dtypes = {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [x.dtype for x in args if isinstance(x, torch.Tensor) and x.is_floating_point()]
        self.dtypes.setdefault(function.__name__.partition(".")[0], []).append(set(tensors))
        return function(*args, **kwargs or {})
