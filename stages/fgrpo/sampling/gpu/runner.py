"""Runs rounds on the device. A step decodes, draws, stops and refills, all in one graph."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fgrpo.config.rollout import Sampling
from fgrpo.model.devices import upload
from fgrpo.model.sequences import Indices, runs_within
from fgrpo.model.shape import shape_of
from fgrpo.sampling.gpu.forward import Forward
from fgrpo.sampling.gpu.graphs import Graphs, graph_rows
from fgrpo.sampling.gpu.kernels.attention import MOST_SPLITS, Rows, warps_for
from fgrpo.sampling.gpu.kernels.draw import draw
from fgrpo.sampling.gpu.kernels.truncate import truncate
from fgrpo.sampling.gpu.pages import pages_for
from fgrpo.sampling.gpu.rounds import IDLE, STEPS, Drawn, Round

_IDLE_ROW = np.array([IDLE, 0, 0, 0, 0])[:, None]
"""A row's state: its sample, seed, next token, prompt's length and response's length."""


class Runner:
    def __init__(
        self, module: Any, stop_ids: Collection[int], rows: int, context: int, programs: int
    ) -> None:
        """`programs` is how many the device runs at once."""
        self._forward, self._programs = Forward(module), programs
        self._shape, self._device = shape_of(module.config.to_dict()), module.device
        self.drop_graphs()
        rows = graph_rows(rows)
        # The graphs hold the addresses of these.
        zeros = partial(torch.zeros, device=self._device, dtype=torch.long)
        self._state, self._queue = zeros(len(_IDLE_ROW), rows), zeros(len(_IDLE_ROW), rows + 1)
        self._taken, self._cache_address = zeros(1), zeros(1)
        self._prompt_pages = zeros(2 * rows, pages_for(context), dtype=torch.int32)
        self._row_pages = zeros(rows, pages_for(context), dtype=torch.int32)
        self._drawn = zeros(len(Drawn._fields), rows, dtype=torch.float64)
        self._stops = upload(
            np.isin(np.arange(module.config.vocab_size), [*stop_ids]), self._device
        )

    def drop_graphs(self) -> None:
        """Frees the graphs' memory. They are captured again as they are needed."""
        self._graphs = Graphs(self._device)
        self._steps: dict[tuple[int, Sampling], Callable[[], None]] = {}

    @torch.no_grad()
    def read_adapters(self) -> None:
        self._forward.read_adapters()

    @torch.no_grad()
    def start(self, round_: Round, sampling: Sampling, cache: Tensor, prefill: int) -> Tensor:
        """Queues the round's work, and does not wait. `finish` takes what this returns.

        `prefill` is the most tokens in one forward pass.
        """
        rows = self._graphs.rows(round_.rows)
        own = (round_.seeds, round_.tokens, round_.prompt_lengths, round_.lengths)
        samples = np.stack([np.arange(len(round_.seeds)), *own])
        if (rows, sampling) not in self._steps:
            self._seat(samples[:, :0], 0)  # capturing runs the step, which must find no work
            self._steps[rows, sampling] = self._graphs.capture(partial(self._step, rows, sampling))
        # A token that is read from the cache takes the room of one layer's keys and values.
        read = self._shape.cached_values / self._shape.layers / self._shape.forward_bytes(1)
        costs = [len(one.tokens) + int(read * one.first) for one in round_.prefills]
        for part in runs_within(prefill, costs):
            self._forward.prefill(round_.prefills[part], cache)

        self._seat(samples, round_.rows)
        self._put(self._prompt_pages, round_.prompt_pages)
        self._put(self._row_pages, round_.row_pages)
        self._taken.zero_()
        self._cache_address.fill_(cache.data_ptr())
        log = self._drawn.new_zeros(STEPS + 1, len(self._drawn), round_.rows)
        for step in range(STEPS):
            self._steps[rows, sampling]()
            log[step] = self._drawn[:, : round_.rows]
        log[STEPS, 0] = self._state[0, : round_.rows]
        return log

    def finish(self, log: Tensor) -> tuple[Drawn, Indices]:
        """Waits for the round. Gives what it drew, and the sample that each row holds now."""
        values = log.cpu().numpy()
        samples, positions, tokens = values[:, :3].astype(np.int64).swapaxes(0, 1)
        numbers = (samples, positions, tokens, values[:, 3], values[:, 4])
        return Drawn(*(x[:STEPS] for x in numbers)), samples[STEPS]

    def kernel_variant(self, rows: int) -> tuple[int, bool]:
        """What tells the attention kernel for so many samples from its other builds."""
        rows = self._graphs.rows(rows)
        return warps_for(rows), self._splits(rows) > 1

    def _splits(self, rows: int) -> int:
        programs: int = rows * self._shape.kv_heads
        return min(MOST_SPLITS, max(1, self._programs // programs))

    def _step(self, rows: int, sampling: Sampling) -> None:
        state = self._state[:, :rows]
        samples, seeds, tokens, prompt_lengths, lengths = state
        at = Rows(
            samples,
            prompt_lengths,
            lengths,
            self._prompt_pages,
            self._row_pages,
            self._cache_address,
            layers=self._shape.layers,
            splits=self._splits(rows),
        )
        logits = self._forward.logits(tokens, at)
        truncate(logits, sampling)
        drawn = draw(logits, seeds, lengths, sampling.temperature)
        self._drawn[:, :rows] = torch.cat([torch.stack([samples, lengths]).double(), drawn])

        live = samples != IDLE
        tokens.copy_(drawn[0])
        lengths.add_(live)
        ended = live & (self._stops[tokens] | (lengths == sampling.max_new_tokens))
        # Past the queue's end stand idle rows.
        places = (self._taken + ended.cumsum(0) - 1).clamp_(0, self._queue.shape[1] - 1)
        self._taken.add_(ended.sum())
        state.copy_(torch.where(ended, self._queue[:, places], state))

    def _seat(self, samples: Indices, rows: int) -> None:
        """So many samples get a row, and the others queue. Every other place is idle."""
        for target, own in ((self._state, samples[:, :rows]), (self._queue, samples[:, rows:])):
            self._put(target, np.c_[own, _IDLE_ROW.repeat(target.shape[1] - own.shape[1], 1)])

    def _put(self, target: Tensor, values: np.ndarray[Any, Any]) -> None:
        target[: values.shape[0], : values.shape[1]] = upload(values, self._device)
