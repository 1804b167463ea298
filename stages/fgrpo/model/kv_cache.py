"""The decoding layout: one copy of each prompt's keys and values, read by all of its rows.

A row is a distinct unfinished response. Samples that have drawn the same tokens share one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fgrpo.model.attention import HIDDEN, Layout, Ragged, Rule, causal_attention, take
from fgrpo.model.mixers import Mixer
from fgrpo.model.sequences import Indices


class SharedCache:
    def __init__(
        self, prompt_lengths: Sequence[int], most_rows: int, limit: int, device: torch.device
    ) -> None:
        """Starts with one row a prompt. A row grows to at most `limit` tokens."""
        self._device = device
        self._limit, self._lengths = limit, prompt_lengths
        self.most_rows = most_rows
        """The unfinished samples, which the rows can never outnumber; the sampler lowers it."""
        self._layout = Ragged(prompt_lengths, device)
        self.prompt_positions = self._layout.positions
        alike = len(set(prompt_lengths)) == 1
        self._padding = None if alike else ~self._layout.real[:, None, None]
        self._prompts: dict[int, list[Tensor]] = {}  # k and v, [prompts, heads, tokens, size]
        self._rows: dict[int, list[Tensor]] = {}  # k and v, [rows, heads, capacity, size]
        self._states: dict[Mixer, Any] = {}
        self.length = 0
        """Tokens cached for each row; the sampler advances it."""
        self._seat(np.arange(len(prompt_lengths)))

    @property
    def prefilling(self) -> Layout:
        """The layout of the prompts, end to end."""
        return Layout(self.prefill, self._start_mixer)

    @property
    def decoding(self) -> Layout:
        """The layout of one new token for each row."""
        return Layout(
            self.decode, lambda mixer, x: mixer.go_on(x[:, None], self._states[mixer])[:, 0]
        )

    def prefill(self, layer: int, q: Tensor, k: Tensor, v: Tensor, rule: Rule) -> Tensor:
        only_last = len(q) < len(k)
        k, v = map(self._layout.pad, (k, v))
        self._prompts[layer] = [x.transpose(1, 2).contiguous() for x in (k, v)]
        if only_last:
            return causal_attention(q[:, None], k, v, rule, self._layout.real[:, None, None])[:, 0]
        return self._layout.unpad(causal_attention(self._layout.pad(q), k, v, rule))

    def decode(self, layer: int, q: Tensor, k: Tensor, v: Tensor, rule: Rule) -> Tensor:
        """One new token a row attends to its prompt and to itself; the two softmaxes merge."""
        q = (q.float() * rule.scale).unflatten(
            1, (k.shape[1], -1)
        )  # [rows, kv heads, copies, size]
        (keys, values), hidden = self._append(layer, k, v), self._padding
        if rule.window and rule.window <= max(self._lengths) + self.length:
            keys, values = keys[:, :, -rule.window :], values[:, :, -rule.window :]
            real = self._layout.real[:, None, None]
            hidden = ~rule.within_window(real.flip(-1).cumsum(-1).flip(-1) + self.length, real)
        own, own_mass = _partial_attention(q, keys, values, rule)

        seated = take(q, self._seats).transpose(1, 2)  # [prompts, kv heads, seats, copies, size]
        keys, values = self._prompts[layer]
        shared, shared_mass = (
            take(x.unflatten(2, seated.shape[2:4]).transpose(1, 2).flatten(0, 1), self._seat_of)
            for x in _partial_attention(seated.flatten(2, 3), keys, values, rule, hidden)
        )
        merged = torch.lerp(own, shared, torch.sigmoid(shared_mass - own_mass)).flatten(1, 2)
        if rule.sinks is not None:
            mass = torch.logaddexp(own_mass, shared_mass).flatten(1, 2)
            merged = merged * torch.sigmoid(mass - rule.sinks[:, None])
        return merged.to(v.dtype)

    def _start_mixer(self, mixer: Mixer, x: Tensor) -> Tensor:
        out, self._states[mixer] = mixer.start(x, Ragged(self._lengths, x.device, pad_left=True))
        return out

    def branch(self, parents: Indices) -> Indices:
        """Replace the rows by their continuations, one for each of the sorted `parents`.

        Returns the row of each. A first continuation stays in place, so little is copied.
        """
        count = len(parents)
        moves = (np.diff(parents, prepend=-1) == 0) | (parents >= count)
        rows = parents.copy()
        if count == len(self.owners) and not moves.any():
            return rows
        rows[moves] = np.flatnonzero(np.bincount(parents[~moves], minlength=count) == 0)
        if moves.any():
            target, source = (
                torch.as_tensor(x[moves], device=self._device) for x in (rows, parents)
            )
            for pair in self._rows.values():
                for store in pair:
                    store[target, :, : self.length] = store[source, :, : self.length]
        parents = parents[np.argsort(rows)]
        for mixer, state in self._states.items():
            self._states[mixer] = mixer.fork(state, torch.as_tensor(parents, device=self._device))
        self._seat(self.owners[parents])
        return rows

    def _seat(self, owners: Indices) -> None:
        """Give each row a seat at its prompt, so that one product serves all of its rows."""
        self.owners = owners
        counts = np.bincount(owners, minlength=len(self._layout.real))
        order = np.argsort(owners, kind="stable")
        seat_of = np.empty_like(order)
        seat_of[order] = np.flatnonzero(np.arange(counts.max()) < counts[:, None])
        seats = np.zeros((len(counts), counts.max()), dtype=np.int64)
        seats.flat[seat_of] = np.arange(len(owners))
        self._seats = torch.as_tensor(seats, device=self._device)
        self._seat_of = torch.as_tensor(seat_of, device=self._device)

    def _append(self, layer: int, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        rows, length = len(k), self.length
        stores = self._rows.setdefault(layer, [x.unsqueeze(2)[:, :, :0] for x in (k, v)])
        for i, new in enumerate((k, v)):
            if stores[i].shape[2] == length:
                # Doubling, because most responses end long before the limit.
                capacity = min(self._limit, max(16, 2 * length))
                grown = new.new_empty(self.most_rows, new.shape[1], capacity, new.shape[2])
                grown[:rows, :, :length] = stores[i][:rows]
                stores[i] = grown
            stores[i][:rows, :, length] = new
        return stores[0][:rows, :, : length + 1], stores[1][:rows, :, : length + 1]


def _partial_attention(
    q: Tensor, k: Tensor, v: Tensor, rule: Rule, hidden: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Attention over some of the keys, and the log of the softmax mass that they hold."""
    if k.dtype == torch.float32 and not torch.is_autocast_enabled(q.device.type):
        scores = q @ k.mT
    else:  # Qwen2's scores reach the thousands, where bfloat16 has steps of 8
        with torch.autocast(q.device.type, enabled=False):
            scores = q @ k.float().mT
    scores = rule.capped(scores)
    if hidden is not None:
        scores.masked_fill_(hidden, HIDDEN)
    peak = scores.amax(-1, keepdim=True)
    weights = scores.sub_(peak).exp_()
    mass = weights.sum(-1, keepdim=True)
    return (weights.to(v.dtype) @ v) / mass, peak + mass.log()
