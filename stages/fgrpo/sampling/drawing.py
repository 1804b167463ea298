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
from fgrpo.sampling.sampler import NOT_FINITE, Reply
from fgrpo.sampling.stopping import StopCheck
from fgrpo.sampling.streams import Streams
from fgrpo.seeds import Seeds, uniforms


class Drawing(Streams):
    """A batch of samples, whose tokens are drawn from logits."""

    def __init__(
        self,
        seeds: Seeds,
        sampling: Sampling,
        stop_ids: Collection[int],
        strings: StopCheck | None = None,
        reply: Reply | None = None,
    ) -> None:
        super().__init__(len(seeds), sampling.max_new_tokens, reply)
        self._strings = strings
        self._seeds, self._sampling, self._stop_ids = seeds, sampling, np.array([*stop_ids])
        self.going = np.ones(len(seeds), dtype=np.bool_)
        """Whether a sample is within a turn."""

    def extend(self, samples: Indices, logits: Tensor, rows: Indices) -> Indices:
        """Draws a token for each of `samples`, from its entry in `rows` of `logits`."""
        positions, sampling = self.lengths[samples], self._sampling
        logp = _truncate(tempered(logits, sampling.temperature), sampling).log_softmax(-1)
        p = logp.exp()
        # Inverse CDF, in float64 so that the rarest tokens keep their share.
        cumulative = p.cumsum(-1, dtype=torch.float64)
        entropy = (p.mul_(logp)).nansum(-1).cpu().numpy()
        if not math.isfinite(cumulative[:, -1].sum()):
            raise JobError(NOT_FINITE)
        index = torch.as_tensor(rows, device=logits.device)
        u = torch.as_tensor(uniforms(self._seeds[samples], positions), device=logits.device)
        cumulative = cumulative[index]
        drawn = torch.searchsorted(cumulative, u[:, None] * cumulative[:, -1:], right=True)[:, 0]

        # Nothing is written until the device is done, since it may run out of memory.
        tokens, logprobs = drawn.cpu().numpy(), logp[index, drawn].cpu().numpy()
        self.tokens[samples, positions], self.logprobs[samples, positions] = tokens, logprobs
        self.lengths[samples] = ends = positions + 1
        self.entropy[samples] -= entropy[rows]
        stopped = (tokens[:, None] == self._stop_ids).any(1)
        if self._strings:
            stopped |= self._strings.completed(
                samples, tokens, lambda place: self.turn(samples[place], ends[place])
            )
        self.stopped[samples], self.going[samples] = stopped, ~stopped & (ends < self.limit)
        self.ask(samples[stopped])
        return tokens

    def going_on(self, samples: Indices) -> Indices:
        """Waits for every reply that is due, and gives those of `samples` that have not ended."""
        for sample in list(self.replies):
            self.going[sample] = self.hear(sample)
        return samples[self.going[samples]]


def _truncate(logits: Tensor, sampling: Sampling) -> Tensor:
    if sampling.top_k is not None and sampling.top_k < logits.shape[-1]:
        floor = logits.topk(sampling.top_k).values[:, -1:]
        logits = logits.masked_fill(logits < floor, -torch.inf)
    if sampling.top_p < 1:
        p, order = logits.softmax(-1).sort(descending=True)
        beyond = p.cumsum(-1) - p >= sampling.top_p
        logits = logits.masked_fill(beyond.scatter(-1, order, beyond), -torch.inf)
    return logits
