"""torch.compile for functions of a row of tokens, whose length changes at every call."""

from collections.abc import Callable
from functools import cache
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

P = ParamSpec("P")
T = TypeVar("T")

BACKEND = "inductor"


@cache
def compiled(function: Callable[P, T]) -> Callable[P, T]:
    """Its tensor arguments have the tokens first, and one kernel serves any number of them."""
    fast = torch.compile(function, backend=BACKEND)

    def call(*args: P.args, **options: P.kwargs) -> T:
        tensors: list[Any] = [x for x in args if isinstance(x, Tensor)]
        if len(tensors[0]) < 2:  # torch would compile this length apart
            return function(*args, **options)
        for tensor in tensors:
            torch._dynamo.maybe_mark_dynamic(tensor, 0)
        return fast(*args, **options)

    return call
