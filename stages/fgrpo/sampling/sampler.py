"""What a sampler is asked for, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fgrpo.config.rollout import Sampling
from fgrpo.formats.transcripts import Transcript
from fgrpo.model.language_model import LanguageModel
from fgrpo.model.sequences import Episode, Indices, Mask, Tokens, ranges, runs_within
from fgrpo.sampling.stopping import StopCheck, StopStrings
from fgrpo.seeds import Seeds

NOT_FINITE = "The model's logits are not finite. If it was trained, lower train.lr."


class SampleRequest(NamedTuple):
    prompt: Tokens
    seeds: Seeds
    """One a sample."""
    stop: StopStrings | None = None


def stop_check(requests: Sequence[SampleRequest]) -> StopCheck | None:
    """None where no request has stop strings."""
    stops = [request.stop for request in requests]
    return StopCheck(stops, [len(r.seeds) for r in requests]) if any(stops) else None


@dataclass(frozen=True)
class Samples:
    token_ids: Tokens
    """The responses end to end, each with its observations and the token that stopped it."""
    token_logprobs: NDArray[np.float32]
    """Of those tokens, under the distribution that was sampled; 0 for an observation's."""
    lengths: Indices
    """This and the rest have one entry a sample."""
    stopped: NDArray[np.bool_]
    """False where the length limit cut the response off."""
    entropy: NDArray[np.float64]
    """Summed over the response. Where a sampler shows no distribution, minus `logprob`."""
    texts: list[str] | None = None
    """From a sampler whose text is the original, and whose tokens may be made from it."""
    drawn: Mask | None = None
    """For each token, whether the model drew it or an observation holds it. None is all drawn."""
    transcripts: list[Transcript] | None = None
    """The episode loop adds these. `texts` are then the last turns."""

    @property
    def mask(self) -> Mask:
        return np.ones(len(self.token_ids), np.bool_) if self.drawn is None else self.drawn

    @cached_property
    def drawn_lengths(self) -> Indices:
        """How many tokens of each sample are the model's own."""
        if self.drawn is None:
            return self.lengths
        return _sums(self.drawn.astype(np.float32), self.lengths).astype(np.int64)

    def episode(self, row: int, prompt: Tokens) -> Episode:
        span = slice(self.starts[row], self.starts[row] + self.lengths[row])
        response, logp = self.token_ids[span], self.token_logprobs[span]
        if self.drawn is None:
            return Episode(prompt, response, logp)
        return Episode(prompt, response, logp[self.drawn[span]], self.drawn[span])

    @cached_property
    def starts(self) -> Indices:
        starts: Indices = self.lengths.cumsum() - self.lengths
        return starts

    @cached_property
    def tokens(self) -> list[Tokens]:
        spans = zip(self.starts.tolist(), self.lengths.cumsum().tolist(), strict=True)
        return [self.token_ids[start:end] for start, end in spans]

    @cached_property
    def logprob(self) -> NDArray[np.float64]:
        return _sums(self.token_logprobs, self.lengths)

    def take(self, chosen: Indices) -> "Samples":
        lengths = self.lengths[chosen]
        tokens = ranges(self.starts[chosen], lengths)
        return Samples(
            *(self.token_ids[tokens], self.token_logprobs[tokens], lengths),
            *(self.stopped[chosen], self.entropy[chosen]),
            self.texts and [self.texts[i] for i in chosen.tolist()],
            None if self.drawn is None else self.drawn[tokens],
            self.transcripts and [self.transcripts[i] for i in chosen.tolist()],
        )

    @staticmethod
    def of(
        tokens: Sequence[Sequence[int] | Tokens],
        stopped: Sequence[bool],
        logprobs: Sequence[Sequence[float]],
        texts: list[str] | None = None,
    ) -> "Samples":
        lengths = np.array([len(response) for response in tokens])
        ids, flat = np.concatenate(tokens).astype(np.int32), np.concatenate(logprobs, dtype="f4")
        return Samples(ids, flat, lengths, np.array(stopped), -_sums(flat, lengths), texts)

    @staticmethod
    def join(parts: Sequence["Samples"]) -> "Samples":
        names = ("token_ids", "token_logprobs", "lengths", "stopped", "entropy")
        arrays: list[Any] = [np.concatenate([getattr(p, name) for p in parts]) for name in names]
        texts = [text for part in parts for text in part.texts or ()]
        masked = any(part.drawn is not None for part in parts)
        drawn = np.concatenate([part.mask for part in parts]) if masked else None
        told = [transcript for part in parts for transcript in part.transcripts or ()]
        return replace(Samples(*arrays), texts=texts or None, drawn=drawn, transcripts=told or None)


def _sums(values: NDArray[np.float32], lengths: Indices) -> NDArray[np.float64]:
    sums = np.zeros(len(lengths))
    starts = (lengths.cumsum() - lengths)[lengths > 0]
    sums[lengths > 0] = np.add.reduceat(values.astype(np.float64), starts)
    return sums


class Finished(NamedTuple):
    numbers: Indices
    """Each sample's place among all those that were asked for."""
    samples: Samples

    @staticmethod
    def in_order(parts: Sequence["Finished"]) -> "Finished":
        numbers = np.concatenate([part.numbers for part in parts])
        order = numbers.argsort()
        return Finished(numbers[order], Samples.join([part.samples for part in parts]).take(order))


Reply = Callable[[int, Tokens], Future[Tokens | None]]
"""Is told a sample's number and the turn that it has just ended, exactly once. The result is the
ids to append before its next turn, or None where that turn was the last."""


class Sampler(ABC):
    batch_rows: int
    """Samples that it works on at once."""
    piece_rows: int = 1
    """Where `stream` gives a few samples at a time, so many are worth gathering for one file."""
    ranks: int = 1
    """Processes that form one engine."""

    @abstractmethod
    def stream(self, requests: Sequence[SampleRequest], sampling: Sampling) -> Iterator[Finished]:
        """Any number of samples, as they finish."""

    def sample(self, requests: Sequence[SampleRequest], sampling: Sampling) -> Samples:
        """In the order of the requests."""
        return Finished.in_order(list(self.stream(requests, sampling))).samples

    def converse(
        self, requests: Sequence[SampleRequest], sampling: Sampling, reply: Reply
    ) -> Iterator[Finished]:
        """Samples of many turns, as they finish. `max_new_tokens` bounds the whole of each."""
        raise NotImplementedError

    @abstractmethod
    def describe(self) -> dict[str, object]:
        """The device, dtype and sampler that really ran, for the manifest."""

    def follows(self, lm: LanguageModel) -> bool:
        """Whether it samples from this very model, and so needs no new weights."""
        return False

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        """Takes a whole `state_dict`, and wakes the sampler if it sleeps."""
        raise NotImplementedError

    def sleep(self) -> None:
        """Gives up device memory until it gets new weights."""
        return

    def close(self) -> None:
        """Ends any process or thread that it started."""
        return


def split(requests: Sequence[SampleRequest], most: int) -> list[SampleRequest]:
    """The same samples, in requests for at most so many."""
    return [
        request._replace(seeds=request.seeds[start : start + most])
        for request in requests
        for start in range(0, len(request.seeds), most)
    ]


def in_batches(
    requests: Sequence[SampleRequest], rows: int
) -> Iterator[tuple[Indices, list[SampleRequest]]]:
    """With their samples' numbers. A request is split only if it alone is larger than a batch."""
    parts, end = split(requests, rows), 0
    for run in runs_within(rows, sizes := [len(part.seeds) for part in parts]):
        first, end = end, end + sum(sizes[run])
        yield np.arange(first, end), parts[run]


def copy_weights(module: Any, weights: Iterable[tuple[str, Tensor]]) -> None:
    own = module.state_dict()
    for name, weight in weights:
        own[name].copy_(weight)
