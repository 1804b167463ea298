"""How the torch sampler draws a token."""

import math
from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from fgrpo.config.rollout import Sampling
from fgrpo.errors import JobError
from fgrpo.model.scoring import tempered
from fgrpo.model.sequences import Indices
from fgrpo.sampling.sampler import NOT_FINITE, Samples
from fgrpo.sampling.stopping import StopCheck
from fgrpo.seeds import Seeds, uniforms


class Drawing:
    """A batch of responses in the making."""

    def __init__(
        self,
        seeds: Seeds,
        sampling: Sampling,
        stop_ids: Collection[int],
        strings: StopCheck | None = None,
    ) -> None:
        self._strings = strings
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
            raise JobError(NOT_FINITE)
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
        if self._strings:
            self.stopped[samples] |= self._strings.completed(
                samples, tokens, lambda place: self._tokens[samples[place], : position + 1]
            )
        return tokens

    def finish(self) -> Samples:
        lengths = self._lengths
        drawn = np.nonzero(np.arange(lengths.max()) < lengths[:, None])
        return Samples(
            self._tokens[drawn], self._logprobs[drawn], lengths, self.stopped, self._entropy
        )


def _truncate(logits: Tensor, sampling: Sampling) -> Tensor:
    if sampling.top_k is not None and sampling.top_k < logits.shape[-1]:
        floor = logits.topk(sampling.top_k).values[:, -1:]
        logits = logits.masked_fill(logits < floor, -torch.inf)
    if sampling.top_p < 1:
        p, order = logits.softmax(-1).sort(descending=True)
        beyond = p.cumsum(-1) - p >= sampling.top_p
        logits = logits.masked_fill(beyond.scatter(-1, order, beyond), -torch.inf)
    return logits
