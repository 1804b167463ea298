"""Sampling in plain torch, on any device and with any causal model."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList

from fgrpo.config.rollout import Sampling
from fgrpo.model.codec import Codec
from fgrpo.model.devices import free_memory
from fgrpo.model.kv_cache import SharedCache
from fgrpo.model.language_model import LanguageModel
from fgrpo.model.loading import load_model
from fgrpo.sampling.drawing import Drawing
from fgrpo.sampling.sampler import (
    Finished,
    Sampler,
    SampleRequest,
    Samples,
    copy_weights,
    in_batches,
    stop_check,
)
from fgrpo.sampling.workload import Demand, Fit, Workload

BATCH_ROWS = 64


def fit(demand: Demand) -> Fit:
    return Fit.FALLBACK


def start(work: Workload, codec: Codec) -> Sampler:
    lm = work.trained or load_model(work.folder, work.runtime, work.report)
    return TorchSampler(lm, codec.stop_ids, work.runtime.sample_batch or BATCH_ROWS)


class TorchSampler(Sampler):
    def __init__(self, lm: LanguageModel, stop_ids: Collection[int], batch_rows: int) -> None:
        self._lm, self._stop_ids, self.batch_rows = lm, sorted(stop_ids), batch_rows

    def stream(self, requests: Sequence[SampleRequest], sampling: Sampling) -> Iterator[Finished]:
        for numbers, batch in in_batches(requests, self.batch_rows):
            yield Finished(numbers, self._within_memory(batch, sampling))

    def follows(self, lm: LanguageModel) -> bool:
        return lm is self._lm

    def describe(self) -> dict[str, object]:
        return self._lm.describe()

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        copy_weights(self._lm.module, weights)

    def _within_memory(self, batch: Sequence[SampleRequest], sampling: Sampling) -> Samples:
        """A batch that runs out of memory is drawn in halves, and so are all later ones."""
        lm, rows = self._lm, sum(len(request.seeds) for request in batch)
        try:
            if rows <= self.batch_rows:
                # Inference mode is quicker, but autocast would cast each weight at each token.
                with torch.no_grad() if lm.mixed else torch.inference_mode(), lm.autocast():
                    if lm.shares_prompt:
                        return self._shared(batch, sampling)
                    return Samples.join([self._plain(request, sampling) for request in batch])
        except torch.OutOfMemoryError:
            if rows == 1:
                raise
            self.batch_rows = rows // 2
        free_memory()
        return self.sample(batch, sampling)

    def _shared(self, requests: Sequence[SampleRequest], sampling: Sampling) -> Samples:
        lm = self._lm
        seeds = np.concatenate([r.seeds for r in requests])
        drawing = Drawing(seeds, sampling, self._stop_ids, stop_check(requests))
        lengths = np.array([len(r.prompt) for r in requests])
        rows = np.repeat(np.arange(len(requests)), [len(r.seeds) for r in requests])
        live = np.arange(len(rows))
        cache = SharedCache(lengths.tolist(), len(live), sampling.max_new_tokens, lm.device)

        ids = self._tensor(np.concatenate([r.prompt for r in requests]))
        ends = self._tensor(lengths.cumsum() - 1)
        hidden = lm.hidden_states(ids, cache.prompt_positions, cache.prefilling, ends)
        while True:
            tokens = drawing.extend(live, lm.head(hidden), rows)
            going = ~drawing.stopped[live]
            if not going.any() or cache.length + 1 == sampling.max_new_tokens:
                return drawing.finish()
            live, tokens = live[going], tokens[going]
            pairs, pair_of = np.unique(rows[going] * lm.vocab_size + tokens, return_inverse=True)
            parents, next_ids = np.divmod(pairs, lm.vocab_size)
            places = cache.branch(parents)
            rows, cache.most_rows = places[pair_of], len(live)
            ids = self._tensor(next_ids[np.argsort(places)])
            positions = self._tensor(lengths[cache.owners] + cache.length)
            hidden = lm.hidden_states(ids, positions, cache.decoding)
            cache.length += 1

    def _plain(self, request: SampleRequest, sampling: Sampling) -> Samples:
        """`generate` knows every architecture's cache; the tokens are still drawn here."""
        drawing = Drawing(request.seeds, sampling, self._stop_ids, stop_check([request]))

        def force_drawn_tokens(_: Tensor, logits: Tensor) -> Tensor:
            live = np.flatnonzero(~drawing.stopped)
            forced = torch.zeros_like(logits)
            forced[:, self._stop_ids[0]] = 0.5  # for the rows that a stop string has ended
            if len(live):
                forced[self._tensor(live), self._tensor(drawing.extend(live, logits, live))] = 1.0
            return forced

        module: Any = self._lm.module
        ids = self._tensor(request.prompt).repeat(len(request.seeds), 1)
        # The model's own settings, such as a repetition penalty, would fill any left unset here.
        own, module.generation_config = module.generation_config, GenerationConfig()
        try:
            module.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                logits_processor=LogitsProcessorList([force_drawn_tokens]),
                do_sample=False,
                use_cache=True,
                max_new_tokens=sampling.max_new_tokens,
                eos_token_id=self._stop_ids,
                pad_token_id=self._stop_ids[0],
            )
        finally:
            module.generation_config = own
        return drawing.finish()

    def _tensor(self, values: np.ndarray[Any, Any]) -> Tensor:
        return torch.as_tensor(values, device=self._lm.device).long()
