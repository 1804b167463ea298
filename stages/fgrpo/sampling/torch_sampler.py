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
from fgrpo.model.kv_cache import Parked, SharedCache
from fgrpo.model.language_model import LanguageModel
from fgrpo.model.loading import load_model
from fgrpo.model.sequences import Indices, Tokens
from fgrpo.sampling.drawing import Drawing
from fgrpo.sampling.sampler import (
    Finished,
    Reply,
    Sampler,
    SampleRequest,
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
        return self.converse(requests, sampling, None)

    def converse(
        self, requests: Sequence[SampleRequest], sampling: Sampling, reply: Reply | None
    ) -> Iterator[Finished]:
        """A batch takes each turn together, so no result depends on when a reply comes."""
        for numbers, batch in in_batches(requests, self.batch_rows):
            seeds = np.concatenate([request.seeds for request in batch])
            drawing = Drawing(seeds, sampling, self._stop_ids, stop_check(batch), reply)
            drawing.numbers = numbers
            self._within_memory(drawing, batch)
            yield Finished(numbers, drawing.take(np.arange(len(numbers))))

    def follows(self, lm: LanguageModel) -> bool:
        return lm is self._lm

    def describe(self) -> dict[str, object]:
        return self._lm.describe()

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        copy_weights(self._lm.module, weights)

    def _within_memory(self, drawing: Drawing, batch: Sequence[SampleRequest]) -> None:
        """A batch that runs out of memory goes on in halves, and so do all later ones."""
        lm, owners = self._lm, np.repeat(np.arange(len(batch)), [len(r.seeds) for r in batch])
        draw = self._shared if lm.shares_prompt else self._plain
        while len(going := drawing.going_on(np.arange(len(owners)))):
            begun = drawing.lengths[going] > 0
            live = going[begun == begun[0]][: self.batch_rows]
            asked, rows = np.unique(owners[live], return_inverse=True)
            try:
                # Inference mode is quicker, but autocast would cast each weight at each token.
                with torch.no_grad() if lm.mixed else torch.inference_mode(), lm.autocast():
                    draw(drawing, [batch[i].prompt for i in asked], live, rows)
                continue
            except torch.OutOfMemoryError:
                if len(live) == 1:
                    raise
                self.batch_rows = len(live) // 2
            free_memory()
            # Decoding again needs less memory than a prefill, but a turn with a reply must stand.
            if not drawing.many_turns:
                drawing.take(live)
                drawing.going[live] = True

    def _shared(
        self, drawing: Drawing, prompts: Sequence[Tokens], live: Indices, rows: Indices
    ) -> None:
        """Draws the `live` samples to their ends. `rows` has each one's place in `prompts`."""
        lm, lengths = self._lm, np.array([len(prompt) for prompt in prompts])
        cache = SharedCache(lengths.tolist(), len(live), drawing.limit, lm.device)
        ids, ends = self._tensor(np.concatenate(prompts)), self._tensor(lengths.cumsum() - 1)
        hidden = lm.hidden_states(ids, cache.prompt_positions, cache.prefilling, ends)
        if drawing.lengths[live[0]]:  # their tokens were drawn before memory ran out
            parked = cache.park(live, rows)
        else:
            parked = self._turn(drawing, cache, hidden, live, rows)
        while len(live := drawing.going_on(live)):
            cache.most_rows = len(live)
            hidden, rows = self._resume(drawing, cache, {s: parked[s] for s in live.tolist()})
            parked = self._turn(drawing, cache, hidden, live, rows)

    def _turn(
        self, drawing: Drawing, cache: SharedCache, hidden: Tensor, live: Indices, rows: Indices
    ) -> dict[int, Parked]:
        """Draws a turn of each sample. Gives the parked rows of those that wait for a reply."""
        lm, parked = self._lm, dict[int, Parked]()
        while True:
            tokens = drawing.extend(live, lm.head(hidden), rows)
            if drawing.many_turns and (stopped := drawing.stopped[live]).any():
                parked |= cache.park(live[stopped], rows[stopped])
            if not (going := drawing.going[live]).any():
                return parked
            live, tokens = live[going], tokens[going]
            pairs, pair_of = np.unique(rows[going] * lm.vocab_size + tokens, return_inverse=True)
            parents, next_ids = np.divmod(pairs, lm.vocab_size)
            places = cache.branch(parents)
            rows, cache.most_rows = places[pair_of], len(live)
            ids = self._tensor(next_ids[np.argsort(places)])
            hidden = lm.hidden_states(ids, self._tensor(cache.positions), cache.decoding)
            cache.length += 1

    def _resume(
        self, drawing: Drawing, cache: SharedCache, parked: dict[int, Parked]
    ) -> tuple[Tensor, Indices]:
        """Runs all that the cache lacks in one pass. Gives the last states, and each sample's row.

        Samples that are still alike share a row.
        """
        news = {s: drawing.tokens[s, p.length : drawing.lengths[s]] for s, p in parked.items()}
        keys = [(len(new), parked[s], new.tobytes()) for s, new in news.items()]
        row_of = {key: row for row, key in enumerate(sorted(set(keys)))}
        counts, parents, tokens = zip(*row_of, strict=True)
        ids = self._tensor(np.frombuffer(bytearray().join(tokens), np.int32))
        positions, layout = cache.resume(parents, np.array(counts))
        hidden = self._lm.hidden_states(ids, positions, layout, self._tensor(np.cumsum(counts) - 1))
        return hidden, np.array([row_of[key] for key in keys])

    def _plain(
        self, drawing: Drawing, prompts: Sequence[Tokens], live: Indices, rows: Indices
    ) -> None:
        """Draws a turn of each sample from its whole context, in batches that need no padding."""
        kinds = np.c_[rows, drawing.lengths[live]]
        for row, length in np.unique(kinds, axis=0).tolist():
            samples = live[(kinds == (row, length)).all(1)]
            ids = np.c_[np.tile(prompts[row], (len(samples), 1)), drawing.tokens[samples, :length]]
            self._generate(drawing, samples, self._tensor(ids), drawing.limit - length)

    def _generate(self, drawing: Drawing, samples: Indices, ids: Tensor, room: int) -> None:
        """`generate` knows every architecture's cache; the tokens are still drawn here."""

        def force_drawn_tokens(_: Tensor, logits: Tensor) -> Tensor:
            live = np.flatnonzero(drawing.going[samples])
            forced = torch.zeros_like(logits)
            forced[:, self._stop_ids[0]] = 0.5  # for the rows that a stop string has ended
            if len(live):
                tokens = drawing.extend(samples[live], logits, live)
                forced[self._tensor(live), self._tensor(tokens)] = 1.0
            return forced

        module: Any = self._lm.module
        # The model's own settings, such as a repetition penalty, would fill any left unset here.
        own, module.generation_config = module.generation_config, GenerationConfig()
        try:
            module.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                logits_processor=LogitsProcessorList([force_drawn_tokens]),
                do_sample=False,
                use_cache=True,
                max_new_tokens=room,
                eos_token_id=self._stop_ids,
                pad_token_id=self._stop_ids[0],
            )
        finally:
            module.generation_config = own

    def _tensor(self, values: np.ndarray[Any, Any]) -> Tensor:
        return torch.as_tensor(values, device=self._lm.device).long()
