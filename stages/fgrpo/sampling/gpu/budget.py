"""How the sampler divides a GPU's free memory among its graph, its prefill and its cache."""

from typing import NamedTuple

import numpy as np

from fgrpo.model.sequences import Indices
from fgrpo.model.shape import Shape
from fgrpo.sampling.gpu.graphs import full_graph_rows, graph_rows
from fgrpo.sampling.gpu.pages import PAGE, pages_for
from fgrpo.sampling.gpu.scheduler import RESERVE

ROWS = 2048
"""The most samples that decode at once, by default."""
_FULL_PREFILL_VALUES = 2**25
"""Tokens times width. A larger prefill is no faster."""
_SHARE_OF_FREE_MEMORY, _WORKING_SHARE = 0.9, 1 / 16
"""What sampling takes in all, and the most that the graph or the prefill gets."""


class Budget(NamedTuple):
    rows: int
    prefill_tokens: int
    pages: int
    bytes: int
    """All three together, at their peak."""


def fit_sampling(
    shape: Shape, value_bytes: int, prompts: Indices, limit: int, rows: int, free: float
) -> Budget:
    """As much as the work can use, or as fits, but never less than one sample needs.

    `prompts` are the prompts' lengths, and `limit` is the longest response's.
    """
    token = shape.forward_bytes(value_bytes)
    row, page = token + shape.vocabulary * value_bytes, PAGE * shape.cached_values * value_bytes
    rows = min(rows, full_graph_rows(int(_WORKING_SHARE * free / row)))
    graph, live = graph_rows(rows) * row, np.sort(prompts)[-2 * rows :]
    prefill = max(1, min(_FULL_PREFILL_VALUES // shape.width, int(_WORKING_SHARE * free / token)))
    # A sample that had to give up its pages is prefilled again, in one piece.
    largest_prefill = max(prefill, int(live[-1]) + limit)
    fitting = int(_SHARE_OF_FREE_MEMORY * free - graph - largest_prefill * token) // max(1, page)
    useful = int((pages_for(live - 1).sum() + rows * pages_for(limit)) / (1 - RESERVE)) + 1
    pages = min(useful, max(fitting, least_pages(prompts, limit)))
    if pages == useful:
        largest_prefill = max(min(prefill, int(live.sum())), int(live[-1]))
    return Budget(rows, prefill, pages, graph + largest_prefill * token + pages * page)


def least_pages(prompts: Indices, limit: int) -> int:
    """The pages of the longest prompt with one response."""
    return int(pages_for(prompts.max() - 1) + pages_for(limit))
