"""The sampler itself: it owns the cache, and passes rounds between the scheduler and the runner."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fgrpo.config.rollout import Sampling
from fgrpo.errors import JobError
from fgrpo.model.devices import free_bytes, free_memory
from fgrpo.model.language_model import LanguageModel
from fgrpo.model.shape import shape_of
from fgrpo.sampling.gpu.budget import ROWS, Budget, fit_sampling, least_pages
from fgrpo.sampling.gpu.pages import PAGE
from fgrpo.sampling.gpu.runner import Runner
from fgrpo.sampling.gpu.scheduler import Scheduler
from fgrpo.sampling.sampler import NOT_FINITE, Finished, Reply, Sampler, SampleRequest, copy_weights

_CPU_BYTES = 2**30
_SHRINK_TO = 0.7
_NO_ROOM = (
    "The GPU has no room for one prompt with its response. Lower max_new_tokens, or free some of "
    "its memory."
)


class TritonSampler(Sampler):
    def __init__(
        self,
        module: Any,
        stop_ids: Collection[int],
        rows: int = ROWS,
        most_pages: int | None = None,
        programs: int | None = None,
    ) -> None:
        """`module` is on its device, in the compute dtype. A trainer may share it."""
        self.module, self._stop_ids, self._most_pages = module.eval(), stop_ids, most_pages
        self.batch_rows = self.piece_rows = rows
        # Triton and graphs use the current GPU, whichever one their tensors are on.
        self._on_its_device = torch.cuda.device_of(next(module.parameters()))
        self._on_gpu, self._shape = module.device.type != "cpu", shape_of(module.config.to_dict())
        card = torch.cuda.get_device_properties(module.device) if self._on_gpu else None
        programs = programs or (2 * card.multi_processor_count if card else 1)
        context = module.config.max_position_embeddings
        self.runner = Runner(module, stop_ids, rows, context, programs)
        self._cache: Tensor | None = None
        self._share = 1.0
        """Of the free memory. It falls whenever memory runs out."""

    def stream(self, requests: Sequence[SampleRequest], sampling: Sampling) -> Iterator[Finished]:
        return self.converse(requests, sampling, None)

    def converse(
        self, requests: Sequence[SampleRequest], sampling: Sampling, reply: Reply | None
    ) -> Iterator[Finished]:
        prompts, limit = np.array([len(r.prompt) for r in requests]), sampling.max_new_tokens
        rows = min(self.batch_rows, sum(len(request.seeds) for request in requests))
        fit = partial(fit_sampling, self._shape, self.module.dtype.itemsize, prompts, limit)
        budget, least = fit(rows, self._share * self._free_bytes()), least_pages(prompts, limit)
        scheduler = Scheduler(requests, limit, self._stop_ids, budget.rows, least, reply)
        while True:
            try:
                yield from self._rounds(scheduler, sampling, budget, least)
                return
            except torch.OutOfMemoryError:
                failed = budget
            self._cache = None
            self.runner.drop_graphs()
            free_memory()
            free = self._free_bytes()
            while (budget := fit(failed.rows, self._share * free)).bytes > 0.9 * failed.bytes:
                if budget == fit(failed.rows, 0):
                    break
                self._share *= _SHRINK_TO
            if budget.bytes >= failed.bytes:
                raise JobError(_NO_ROOM)

    def follows(self, lm: LanguageModel) -> bool:
        return lm.module is self.module

    def describe(self) -> dict[str, object]:
        dtype = str(self.module.dtype).removeprefix("torch.")
        return {"device": str(self.module.device), "dtype": dtype, "sampler": "triton"}

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        copy_weights(self.module, weights)

    def sleep(self) -> None:
        """Frees the cache. The weights stay, since the graphs hold their addresses."""
        if self._cache is not None:
            self._cache = None
            # Left with torch, its block would be split, and one lasting tensor would pin it all.
            torch.cuda.empty_cache()

    def close(self) -> None:
        self.sleep()

    def _rounds(
        self, scheduler: Scheduler, sampling: Sampling, budget: Budget, least: int
    ) -> Iterator[Finished]:
        """Runs the scheduler's remaining rounds. One that runs out of memory has drawn nothing."""
        with self._on_its_device:
            cache = self._cache_of(min(budget.pages, self._most_pages or budget.pages), least)
            self.runner.read_adapters()
        scheduler.use_empty_cache(budget.rows, len(cache))
        finished: list[Finished | None] = []
        while not scheduler.done:
            if round_ := scheduler.plan():
                try:
                    with self._on_its_device:
                        log = self.runner.start(round_, sampling, cache, budget.prefill_tokens)
                except torch.OutOfMemoryError:
                    yield from filter(None, finished)
                    raise
            yield from filter(None, finished)  # now, so that the caller works while the device does
            finished = []
            if round_:
                drawn, successors = self.runner.finish(log)
                if not np.isfinite(drawn.logprobs[drawn.samples >= 0]).all():
                    raise JobError(NOT_FINITE)
                finished.append(scheduler.absorb(drawn, successors))
            finished.append(scheduler.take_replies(idle=not round_))
        yield from filter(None, finished)

    def _cache_of(self, pages: int, least: int) -> Tensor:
        """The cache, which is kept if it has nearly so many pages."""
        if pages < least:
            raise JobError(_NO_ROOM)
        if self._cache is None or len(self._cache) < max(least, 0.9 * pages):
            self._cache, shape = None, self._shape
            torch.cuda.empty_cache()
            size = (pages, shape.layers, 2, shape.kv_heads, PAGE, shape.head_size)
            self._cache = torch.empty(size, dtype=self.module.dtype, device=self.module.device)
        return self._cache

    def _free_bytes(self) -> int:
        """The memory that sampling may use, with that of its present cache."""
        if not self._on_gpu:
            return _CPU_BYTES
        return free_bytes(self.module.device) + (0 if self._cache is None else self._cache.nbytes)
