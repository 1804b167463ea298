"""CUDA graphs of one function, each captured when it is first needed."""

from collections.abc import Callable, Hashable
from typing import Any

import torch

_SIZES = (8, 32, 64, 128, 192, 256, 384, 512, 768, 1024, 1280, 1536, 2048)
_LARGE_STEP = 1024


def graph_rows(rows: int) -> int:
    """A graph has a fixed number of rows, of which some may be idle."""
    return next((size for size in _SIZES if size >= rows), -(-rows // _LARGE_STEP) * _LARGE_STEP)


class Graphs:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._replays: dict[Hashable, Callable[[], None]] = {}
        self._pool: Any = None

    def __contains__(self, key: Hashable) -> bool:
        return key in self._replays

    def __getitem__(self, key: Hashable) -> Callable[[], None]:
        return self._replays[key]

    def capture(self, key: Hashable, step: Callable[[], None]) -> None:
        """`step` is run. It must keep nothing that it allocates: all graphs share that memory."""
        if self._device.type != "cuda":  # Triton's interpreter
            self._replays[key] = step
            return
        step()  # builds the kernels, which cannot happen during a capture
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as NCCL's watchdog, may go on using CUDA meanwhile.
        with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
            step()
        self._replays[key], self._pool = graph.replay, graph.pool()
