"""The training layout: every prompt once, then every response.

A prompt's last token is counted with each response, whose own last token predicts nothing and is
left out. The row's tail then holds exactly one hidden state for each response token.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fgrpo.model.attention import Layout, Ragged, Rule, causal_attention, take
from fgrpo.model.devices import upload
from fgrpo.model.mixers import LEAST_WIDTH, Mixer
from fgrpo.model.sequences import Episode, by_prompt, ranges, runs_within
from fgrpo.model.varlen import Varlen, has_flash

MASK_UP_TO = 256
"""Without flash attention, responses up to this long go through a mask, which is quicker."""


class Packed:
    def __init__(self, episodes: Sequence[Episode], device: torch.device) -> None:
        groups, self._device = by_prompt(episodes), device
        prompts = [group[0].prompt[:-1] for group in groups]
        tails = [part for e in episodes for part in (e.prompt[-1:], e.response[:-1])]
        self.ids = upload(np.concatenate(prompts + tails), device).long()
        self._prompts = np.array([len(prompt) for prompt in prompts])
        self._responses = np.array([len(e.response) for e in episodes])
        self._owners = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        self._prompt_tokens = int(self._prompts.sum())
        self.responses = slice(self._prompt_tokens, None)
        starts = np.r_[np.zeros_like(self._prompts), self._prompts[self._owners]]
        self.positions = upload(ranges(starts, np.r_[self._prompts, self._responses]), device)

    @property
    def layout(self) -> Layout:
        return Layout(self._attend, self._mix)

    def _attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor, rule: Rule) -> Tensor:
        if self._responses.max() <= MASK_UP_TO and not has_flash(q, v, rule):
            return self._masked(q, k, v, rule)
        keys, varlen = self._response_sequences if len(q) < len(k) else self._all_sequences
        return varlen.attend(q, take(k, keys), take(v, keys), rule)

    def _mix(self, mixer: Mixer, x: Tensor) -> Tensor:
        prompts, batches, back = self._mixer_batches
        out, state = mixer.start(x, prompts)
        outs = [
            rows.unpad(mixer.go_on(take(x, places), mixer.fork(state, owners, once=True)))
            for rows, places, owners in batches
        ]
        return torch.cat([out, take(torch.cat(outs), back)])

    @cached_property
    def _mixer_batches(self) -> tuple[Ragged, list[tuple[Ragged, Tensor, Tensor]], Tensor]:
        """The prompts; batches of responses of like length; and the way back to their order."""
        lengths, device = self._responses, self._device
        starts, sizes = lengths.cumsum() - lengths, np.log2(lengths.max() / lengths).astype(int)
        batches, order = [], []
        for own in (sizes == size for size in np.unique(sizes)):
            order.append(tokens := ranges(starts[own], lengths[own]))
            rows = Ragged(lengths[own], device, LEAST_WIDTH)
            places = rows.pad(upload(tokens + self._prompt_tokens, device))
            batches.append((rows, places, upload(self._owners[own], device)))
        back = upload(np.concatenate(order).argsort(), device)
        return Ragged(self._prompts, device, LEAST_WIDTH, pad_left=True), batches, back

    @cached_property
    def _all_sequences(self) -> tuple[Tensor, Varlen]:
        return self._sequences(self._prompts[self._prompts > 0].tolist())

    @cached_property
    def _response_sequences(self) -> tuple[Tensor, Varlen]:
        return self._sequences([])

    def _sequences(self, prompts: list[int]) -> tuple[Tensor, Varlen]:
        """The tokens that give the keys: a prompt's own; a response's prompt's, then its own."""
        lengths = np.r_[self._prompts, self._responses]
        pieces = np.c_[self._owners, len(self._prompts) + np.arange(len(self._owners))]
        read = ranges((lengths.cumsum() - lengths)[pieces.ravel()], lengths[pieces.ravel()])
        queries, keys = self._responses.tolist(), lengths[pieces].sum(1).tolist()
        return (
            upload(np.r_[np.arange(sum(prompts)), read], self._device),
            Varlen(prompts + queries, prompts + keys, self._device),
        )

    @cached_property
    def _padded(self) -> tuple[Ragged, Ragged, Tensor, Tensor]:
        """Prompts and responses as rows; each row's readable tokens; and who may read which.

        Short responses to one prompt share a row, so that its keys are copied less often.
        """
        groups = np.split(self._responses, np.flatnonzero(np.diff(self._owners)) + 1)
        room = max(self._prompts.max(), self._responses.max())
        owners, lengths = np.array(
            [
                (owner, group[run].sum())
                for owner, group in enumerate(groups)
                for run in runs_within(room // 2, group.tolist())
            ]
        ).T
        prompts, rows = (Ragged(n, self._device) for n in (self._prompts, lengths))
        owner = upload(owners, self._device)
        visible = torch.cat([prompts.source[owner], rows.source + self._prompt_tokens], 1)
        response = rows.pad(
            upload(np.arange(len(self._responses)).repeat(self._responses), self._device)
        )
        own = (response[:, :, None] == response[:, None]).tril()
        prompt = prompts.real[owner].unsqueeze(1).expand(-1, own.shape[1], -1)
        return prompts, rows, visible, torch.cat([prompt, own], 2).unsqueeze(1)

    def _masked(self, q: Tensor, k: Tensor, v: Tensor, rule: Rule) -> Tensor:
        """One call for all prompts and one for all responses."""
        prompts, responses, visible, mask = self._padded
        if rule.window:
            positions = self.positions[visible][:, None, None]
            mask = rule.within_window(positions[..., -mask.shape[2] :].mT - positions, mask)
        queries = responses.pad(q[len(q) - len(k) + self._prompt_tokens :])
        keys, values = take(k, visible), take(v, visible)
        tail = responses.unpad(causal_attention(queries, keys, values, rule, mask))
        if len(q) < len(k) or not self._prompt_tokens:
            return tail
        q, k, v = map(prompts.pad, (q, k, v))
        return torch.cat([prompts.unpad(causal_attention(q, k, v, rule)), tail])
