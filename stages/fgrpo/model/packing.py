"""The training layout: every prompt once, then every response.

A prompt's last token is counted with each response, whose own last token predicts nothing and is
left out. The row's tail then holds exactly one hidden state for each response token.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fgrpo.model.attention import Ragged, causal_attention, take
from fgrpo.model.sequences import Episode, by_prompt

MASK_UP_TO = 256
"""The longest response that attends through a mask, which so stays linear in the tokens."""


class Packed:
    def __init__(self, episodes: Sequence[Episode], device: torch.device) -> None:
        groups = by_prompt(episodes)
        prompts = [group[0].prompt[:-1] for group in groups]
        tails = [part for e in episodes for part in (e.prompt[-1:], e.response[:-1])]
        self.ids = torch.as_tensor(np.concatenate(prompts + tails), device=device).long()
        self._prompt_lengths = [len(prompt) for prompt in prompts]
        self._response_lengths = [len(e.response) for e in episodes]
        self._owners = [i for i, group in enumerate(groups) for _ in group]
        self._prompt_tokens = sum(self._prompt_lengths)
        self.responses = slice(self._prompt_tokens, None)

        self._prompts = Ragged(self._prompt_lengths, device)
        self._responses = Ragged(self._response_lengths, device)
        offsets = np.repeat([len(e.prompt) - 1 for e in episodes], self._response_lengths)
        self.positions = torch.cat(
            [
                self._prompts.positions,
                self._responses.positions + torch.as_tensor(offsets, device=device),
            ]
        )
        self._masked = max(self._response_lengths) <= MASK_UP_TO
        if self._masked:
            self._visible, self._mask = self._response_view(device)

    def attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        return (self._together if self._masked else self._one_by_one)(q, k, v, scale)

    def _response_view(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """For each response, the tokens that it may read, and which query may read which."""
        rows, longest = self._responses.real.shape
        visible = torch.cat(
            [self._prompts.source[self._owners], self._responses.source + self._prompt_tokens], 1
        )
        earlier = torch.ones(longest, longest, dtype=torch.bool, device=device).tril()
        prompt = self._prompts.real[self._owners].unsqueeze(1)
        mask = torch.cat([prompt.expand(-1, longest, -1), earlier.expand(rows, -1, -1)], 2)
        return visible, mask.unsqueeze(1)

    def _together(self, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        """Short responses: one call for all prompts and one for all responses."""
        queries = self._responses.pad(q[len(q) - len(k) + self._prompt_tokens :])
        keys, values = take(k, self._visible), take(v, self._visible)
        responses = self._responses.unpad(
            causal_attention(queries, keys, values, scale, self._mask)
        )
        if len(q) < len(k):
            return responses
        q, k, v = map(self._prompts.pad, (q, k, v))
        prompts = causal_attention(q, k, v, scale)
        return torch.cat([self._prompts.unpad(prompts), responses])

    def _one_by_one(self, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        """Long responses: no mask and no padding, at the price of redoing the prompt's scores."""
        unwanted = len(k) - len(q)
        q = torch.cat([q.new_zeros(unwanted, *q.shape[1:]), q]) if unwanted else q
        pieces = [x.split(self._prompt_lengths + self._response_lengths) for x in (q, k, v)]
        prompts: dict[int, Tensor] = {}
        responses = []
        for place, owner in enumerate(self._owners, len(self._prompt_lengths)):
            q1, k1, v1 = (torch.cat([x[owner], x[place]]).unsqueeze(0) for x in pieces)
            out = causal_attention(q1, k1, v1, scale).squeeze(0)
            prompts.setdefault(owner, out[: self._prompt_lengths[owner]])
            responses.append(out[self._prompt_lengths[owner] :])
        return torch.cat(responses if unwanted else [*prompts.values(), *responses])
