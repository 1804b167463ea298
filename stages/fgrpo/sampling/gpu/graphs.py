"""CUDA graphs of a decoding step, and the sizes in which they come."""

import warnings
from collections.abc import Callable
from typing import Any

import torch

from fgrpo.errors import JobError

_SIZES = (8, 32, 64, 128, 192, 256, 384, 512, 768, 1024, 1280, 1536, 2048)
_LARGE_STEP = 1024


def graph_rows(rows: int) -> int:
    """A graph has a fixed number of rows, of which some may be idle."""
    return next((size for size in _SIZES if size >= rows), -(-rows // _LARGE_STEP) * _LARGE_STEP)


def full_graph_rows(rows: int) -> int:
    """The largest graph within so many rows, or the smallest of all."""
    if rows >= _SIZES[-1]:
        return rows // _LARGE_STEP * _LARGE_STEP
    return max((size for size in _SIZES if size <= rows), default=_SIZES[0])


class Graphs:
    def __init__(self, device: torch.device) -> None:
        # Not torch's shared one: deleting any graph frees the cuBLAS workspace of its stream.
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._pool: Any = None

    def rows(self, busy: int) -> int:
        """The rows of the graph for so many samples. The interpreter is slow even on idle ones."""
        return graph_rows(busy) if self._stream else busy

    def capture(self, step: Callable[[], None]) -> Callable[[], None]:
        """`step` is run. It must keep nothing that it allocates: all graphs share that memory."""
        if self._stream is None:  # Triton's interpreter
            return step
        step()  # builds the kernels, which cannot happen during a capture
        _run_without_waiting(step)
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as NCCL's watchdog, may go on using CUDA meanwhile.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            step()
        self._pool = graph.pool()
        return graph.replay


def _run_without_waiting(step: Callable[[], None]) -> None:
    """A wait would break the capture, and leave torch on its stream, unfit for another sampler."""
    before = torch.cuda.get_sync_debug_mode()
    try:
        with warnings.catch_warnings(action="ignore"):  # torch calls this mode a prototype
            torch.cuda.set_sync_debug_mode("error")
        step()
    except RuntimeError as error:
        if "synchronizing" not in str(error):
            raise
        raise JobError("this model's code waits for the GPU, which a CUDA graph cannot") from error
    finally:
        torch.cuda.set_sync_debug_mode(before)
