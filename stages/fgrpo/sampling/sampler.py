"""What a sampler is asked for and gives back, and how one token is drawn."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fgrpo.config.rollout import Sampling
from fgrpo.errors import JobError
from fgrpo.model.scoring import tempered
from fgrpo.model.sequences import Indices, Tokens
from fgrpo.seeds import Seeds, uniforms


class SampleRequest(NamedTuple):
    prompt: Tokens
    seeds: Seeds
    """One a sample."""


@dataclass(frozen=True)
class Samples:
    """One entry a sample, in the order of the requests."""

    tokens: list[Tokens]
    """The stop token is included."""
    stopped: NDArray[np.bool_]
    """False where the length limit cut the response off."""
    logprob: NDArray[np.float64]
    """Summed over the response, under the distribution that was sampled."""
    entropy: NDArray[np.float64]
    """Summed over the response. Where a sampler shows no distribution, minus `logprob`."""
    token_logprobs: NDArray[np.float32]
    """The terms of `logprob`, with the responses end to end."""
    texts: list[str] | None = None
    """From a sampler whose text is the original, and whose tokens may be made from it."""

    @staticmethod
    def of(
        tokens: list[Tokens], stopped: Sequence[bool], logprobs: Sequence[Sequence[float]]
    ) -> "Samples":
        sums = np.array([sum(values) for values in logprobs], dtype=np.float64)
        flat = np.concatenate(logprobs, dtype=np.float32)
        return Samples(tokens, np.array(stopped, dtype=np.bool_), sums, -sums, flat)

    @staticmethod
    def join(parts: Sequence["Samples"]) -> "Samples":
        return Samples(
            [tokens for part in parts for tokens in part.tokens],
            np.concatenate([part.stopped for part in parts]),
            np.concatenate([part.logprob for part in parts]),
            np.concatenate([part.entropy for part in parts]),
            np.concatenate([part.token_logprobs for part in parts]),
        )


class Sampler(ABC):
    batch_rows: int
    """Samples that it is best asked for at once."""
    ranks: int = 1
    """Processes that form one engine."""

    @abstractmethod
    def sample(self, requests: Sequence[SampleRequest], sampling: Sampling) -> Samples: ...

    @abstractmethod
    def describe(self) -> dict[str, object]:
        """The device, dtype and sampler that really ran, for the manifest."""

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        """Takes a whole `state_dict`, and wakes the sampler if it sleeps."""
        raise NotImplementedError

    def sleep(self) -> None:
        """Gives up its device memory until it gets new weights."""
        return

    def close(self) -> None:
        """Ends any process or thread that it started."""
        return


class Drawing:
    """A batch of responses in the making."""

    def __init__(self, seeds: Seeds, sampling: Sampling, stop_ids: Collection[int]) -> None:
        self._seeds, self._sampling, self._stop_ids = seeds, sampling, np.array([*stop_ids])
        self._tokens = np.zeros((len(seeds), sampling.max_new_tokens), dtype=np.int32)
        self._lengths = np.zeros(len(seeds), dtype=np.int64)
        self._logprobs = np.zeros(self._tokens.shape, dtype=np.float32)
        self._entropy = np.zeros(len(seeds))
        self.stopped = np.zeros(len(seeds), dtype=np.bool_)

    def extend(self, samples: Indices, logits: Tensor, rows: Indices) -> Indices:
        """Draw a token for `samples`, which are equally long, from their `rows` of `logits`."""
        position, sampling = int(self._lengths[samples[0]]), self._sampling
        logp = _truncate(tempered(logits, sampling.temperature), sampling).log_softmax(-1)
        p = logp.exp()
        # Inverse CDF, in float64 so that the rarest tokens keep their share.
        cumulative = p.cumsum(-1, dtype=torch.float64)
        entropy = (p.mul_(logp)).nansum(-1).cpu().numpy()
        if not math.isfinite(cumulative[:, -1].sum()):
            raise JobError("The model's logits are not finite. If it was trained, lower train.lr.")
        index = torch.as_tensor(rows, device=logits.device)
        u = torch.as_tensor(uniforms(self._seeds[samples], position), device=logits.device)
        cumulative = cumulative[index]
        drawn = torch.searchsorted(cumulative, u[:, None] * cumulative[:, -1:], right=True)[:, 0]

        tokens = drawn.cpu().numpy()
        self._tokens[samples, position] = tokens
        self._lengths[samples] += 1
        self._logprobs[samples, position] = logp[index, drawn].cpu().numpy()
        self._entropy[samples] -= entropy[rows]
        self.stopped[samples] = (tokens[:, None] == self._stop_ids).any(1)
        return tokens

    def finish(self) -> Samples:
        tokens = [row[:n] for row, n in zip(self._tokens, self._lengths.tolist(), strict=True)]
        logprobs = self._logprobs[:, : self._lengths.max()]
        drawn = np.arange(logprobs.shape[1]) < self._lengths[:, None]
        flat = logprobs[drawn]
        sums = np.add.reduceat(flat.astype(np.float64), self._lengths.cumsum() - self._lengths)
        return Samples(tokens, self.stopped, sums, self._entropy, flat)


def _truncate(logits: Tensor, sampling: Sampling) -> Tensor:
    if sampling.top_k is not None and sampling.top_k < logits.shape[-1]:
        floor = logits.topk(sampling.top_k).values[:, -1:]
        logits = logits.masked_fill(logits < floor, -torch.inf)
    if sampling.top_p < 1:
        p, order = logits.softmax(-1).sort(descending=True)
        beyond = p.cumsum(-1) - p >= sampling.top_p
        logits = logits.masked_fill(beyond.scatter(-1, order, beyond), -torch.inf)
    return logits
