"""The sampler itself: it owns the cache, and passes rounds between the scheduler and the runner."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from math import inf, prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fgrpo.config.rollout import Sampling
from fgrpo.errors import JobError
from fgrpo.sampling.gpu.pages import PAGE, pages_for
from fgrpo.sampling.gpu.runner import Runner
from fgrpo.sampling.gpu.scheduler import RESERVE, Scheduler
from fgrpo.sampling.sampler import NOT_FINITE, Finished, Sampler, SampleRequest, copy_weights

ROWS = 2048
SHARE_OF_FREE_MEMORY = 0.85
_SMALL_CACHE = 1 / 16
"""Up to this share of the card, a cache comes from and goes back to torch's own free memory."""
_CPU_CACHE_BYTES = 2**30


class TritonSampler(Sampler):
    def __init__(
        self,
        module: Any,
        stop_ids: Collection[int],
        rows: int = ROWS,
        most_pages: int | None = None,
        programs: int | None = None,
    ) -> None:
        """`module` is on its device, in the dtype of the arithmetic, and serves nothing else."""
        self.module, self._stop_ids, self._most_pages = module.eval(), stop_ids, most_pages
        self.batch_rows = self.piece_rows = rows
        weight = next(module.parameters())
        # Triton and graphs use the current GPU, whichever one their tensors are on.
        self._on_its_device = torch.cuda.device_of(weight)
        card = torch.cuda.get_device_properties(module.device) if weight.is_cuda else None
        programs = programs or (2 * card.multi_processor_count if card else 1)
        self._small_bytes = _SMALL_CACHE * card.total_memory if card else inf
        config, size = module.config, module.base_model.layers[0].self_attn.head_dim
        self._page = (config.num_hidden_layers, 2, config.num_key_value_heads, PAGE, size)
        self._page_bytes = prod(self._page) * module.dtype.itemsize
        self._runner = Runner(module, stop_ids, rows, config.max_position_embeddings, programs)
        self._cache: Tensor | None = None
        self._asked_pages = 0

    def stream(self, requests: Sequence[SampleRequest], sampling: Sampling) -> Iterator[Finished]:
        with self._on_its_device:
            cache = self._cache_for(requests, sampling.max_new_tokens)
        scheduler = Scheduler(
            requests, sampling.max_new_tokens, self._stop_ids, self.batch_rows, len(cache)
        )
        finished = None
        while round_ := scheduler.plan():
            with self._on_its_device:
                log = self._runner.start(round_, sampling, cache)
            if finished:  # now, so that the caller works while the device does
                yield finished
            drawn, successors = self._runner.finish(log)
            if not np.isfinite(drawn.logprobs[drawn.samples >= 0]).all():
                raise JobError(NOT_FINITE)
            finished = scheduler.absorb(drawn, successors)
        if finished:
            yield finished

    def describe(self) -> dict[str, object]:
        dtype = str(self.module.dtype).removeprefix("torch.")
        return {"device": str(self.module.device), "dtype": dtype, "sampler": "triton"}

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        copy_weights(self.module, weights)

    def sleep(self) -> None:
        """The weights stay, since the graphs hold their addresses."""
        held = 0 if self._cache is None else self._cache.nbytes
        self._cache, self._asked_pages = None, 0
        if held > self._small_bytes:
            torch.cuda.empty_cache()

    def close(self) -> None:
        self.sleep()

    def _cache_for(self, requests: Sequence[SampleRequest], limit: int) -> Tensor:
        """As many pages as the work can use, or as fit."""
        prompts = np.sort(pages_for(np.array([len(request.prompt) - 1 for request in requests])))
        rows = min(self.batch_rows, sum(len(request.seeds) for request in requests))
        useful = int((prompts[-2 * rows :].sum() + rows * pages_for(limit)) / (1 - RESERVE)) + 1
        if self._cache is None or useful > self._asked_pages:
            self.sleep()
            pages = min(useful, self._most_pages or self._pages_that_fit(useful))
            like = {"dtype": self.module.dtype, "device": self.module.device}
            self._cache, self._asked_pages = torch.empty(pages, *self._page, **like), useful
        if len(self._cache) < (least := prompts[-1] + pages_for(limit)):
            raise JobError(
                f"One prompt and its response need {least * self._page_bytes / 1e9:.2g} GB of "
                "cache, and less is free. Lower max_new_tokens, or free some of the GPU's memory."
            )
        return self._cache

    def _pages_that_fit(self, wanted: int) -> int:
        if self.module.device.type != "cuda":
            return int(_CPU_CACHE_BYTES // self._page_bytes)
        free = torch.cuda.mem_get_info()[0]
        if wanted * self._page_bytes > min(self._small_bytes, SHARE_OF_FREE_MEMORY * free):
            torch.cuda.empty_cache()
            free = torch.cuda.mem_get_info()[0]
        return int(SHARE_OF_FREE_MEMORY * free / self._page_bytes)
