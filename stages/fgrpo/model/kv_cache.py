"""The decoding layout: one copy of each prompt's keys and values, read by all of its rows.

A row is a distinct unfinished response. Samples that have drawn the same tokens share one.
A row whose turn has ended is parked. The next turn starts from the parked rows, padded on the left
so that all of them end in the same column again.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fgrpo.model.attention import (
    HIDDEN,
    PADDING,
    Layout,
    Ragged,
    Rule,
    causal_attention,
    take,
    trailing_attention,
)
from fgrpo.model.mixers import Mixer
from fgrpo.model.sequences import Indices, ranges

_KEYS_AT_ONCE = 2**15
"""New turns read copies of their rows' keys, and no more than these are copied at a time."""


class Parked(NamedTuple):
    """A row that waits for its next turn."""

    place: int
    """Its place among the parked rows."""
    start: int
    """That of its first token among theirs."""
    length: int
    owner: int


class _Alike(NamedTuple):
    """Neighbouring rows that have equally many new tokens."""

    rows: slice
    tokens: slice
    each: int


class SharedCache:
    def __init__(
        self, prompt_lengths: Sequence[int], most_rows: int, limit: int, device: torch.device
    ) -> None:
        """Starts with one row a prompt. A row grows to at most `limit` tokens."""
        self._device = device
        self._limit, self._lengths = limit, np.array(prompt_lengths)
        self.most_rows = most_rows
        """The unfinished samples, which the rows can never outnumber; the sampler lowers it."""
        self._layout = Ragged(prompt_lengths, device)
        self.prompt_positions = self._layout.positions
        alike = len(set(prompt_lengths)) == 1
        self._padding = None if alike else ~self._layout.real[:, None, None]
        self._prompts: dict[int, list[Tensor]] = {}  # k and v, [prompts, heads, tokens, size]
        self._rows: dict[int, list[Tensor]] = {}  # k and v, [rows, heads, capacity, size]
        self._states: dict[Mixer, Any] = {}
        self._parked: list[Parked] = []
        self._parked_tokens = defaultdict[tuple[int, int], list[Tensor]](list)  # by layer, k or v
        self._parked_states = defaultdict[Mixer, list[Any]](list)
        self.length = 0
        """Columns that each row fills, with its padding; the sampler advances it."""
        self._seat(np.arange(len(prompt_lengths)), np.zeros_like(self._lengths))

    @property
    def positions(self) -> Indices:
        """The position of each row's next token."""
        positions: Indices = self._lengths[self.owners] + self.length - self._blanks
        return positions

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
        blanks, own_hidden = self._blanks_on_device, None
        if rule.window and rule.window <= self._lengths.max() + self.length:
            keys, values = keys[:, :, -rule.window :], values[:, :, -rule.window :]
            real = self._layout.real[:, None, None]
            distances = real.flip(-1).cumsum(-1).flip(-1) + self.length
            if blanks is not None:
                seated_blanks = blanks[self._seats].repeat_interleave(q.shape[2], 1)
                distances = distances - seated_blanks[:, None, :, None]
            hidden = ~rule.within_window(distances, real)
        if blanks is not None:
            columns = torch.arange(self.length + 1, device=self._device)[-keys.shape[2] :]
            own_hidden = columns < blanks[:, None, None, None]
        own, own_mass = _partial_attention(q, keys, values, rule, own_hidden)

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
            target, source = self._tensor(rows[moves]), self._tensor(parents[moves])
            for pair in self._rows.values():
                for store in pair:
                    store[target, :, : self.length] = store[source, :, : self.length]
        parents = parents[np.argsort(rows)]
        for mixer, state in self._states.items():
            self._states[mixer] = mixer.fork(state, self._tensor(parents))
        self._seat(self.owners[parents], self._blanks[parents])
        return rows

    def park(self, samples: Indices, rows: Indices) -> dict[int, Parked]:
        """Keeps a copy of each sample's row until `resume`."""
        distinct, parked = np.unique(rows), dict[int, Parked]()
        lengths = self.length - self._blanks[distinct]
        for row, length in zip(distinct.tolist(), lengths.tolist(), strict=True):
            start = self._parked[-1].start + self._parked[-1].length if self._parked else 0
            parked[row] = Parked(len(self._parked), start, length, self.owners[row])
            self._parked.append(parked[row])
        places = distinct.repeat(lengths), ranges(self._blanks[distinct], lengths)
        own, columns = map(self._tensor, places)
        for layer, pair in self._rows.items():
            for i, store in enumerate(pair):
                self._parked_tokens[layer, i].append(store[own, :, columns])
        for mixer, state in self._states.items():
            self._parked_states[mixer].append(mixer.fork(state, self._tensor(distinct)))
        return {s: parked[row] for s, row in zip(samples.tolist(), rows.tolist(), strict=True)}

    def resume(self, parents: Sequence[Parked], counts: Indices) -> tuple[Tensor, Layout]:
        """Replaces all rows by `parents`, each with so many new tokens. `counts` is sorted.

        Gives the positions and the layout of the new tokens, end to end, which must be run next.
        """
        places, starts, held, owners = np.array(parents).T
        self.length, firsts = int((held + counts).max()), counts.cumsum() - counts
        self._seat(owners, self.length - held - counts)
        # Each row's tokens, among the parked ones and then the new ones.
        spans = np.c_[starts, sum(row.length for row in self._parked) + firsts], np.c_[held, counts]
        rows = Ragged(held + counts, self._device, pad_left=True)
        sources = rows.pad(self._tensor(ranges(*(span.ravel() for span in spans))))
        self._rows, self._states, self._parked = {}, {}, []

        real = torch.cat([self._layout.real[self._tensor(owners)], rows.real], 1)
        key_positions = (real.cumsum(1) - 1).masked_fill_(~real, PADDING)
        most = max(1, _KEYS_AT_ONCE // real.shape[1])
        cuts = sorted({*np.unique(counts, return_index=True)[1], *range(0, len(counts), most)})
        groups = [
            _Alike(slice(a, b), slice(firsts[a], firsts[b - 1] + counts[a]), counts[a])
            for a, b in zip(cuts, [*cuts[1:], len(counts)], strict=True)
        ]
        attend = partial(self._attend_resumed, groups, sources, key_positions)
        mix = partial(self._mix_resumed, groups, self._tensor(places))
        return self._tensor(ranges(self.positions - counts, counts)), Layout(attend, mix)

    def _attend_resumed(
        self,
        groups: Sequence[_Alike],
        sources: Tensor,
        positions: Tensor,
        layer: int,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        rule: Rule,
    ) -> Tensor:
        own = [
            take(torch.cat([*self._parked_tokens.pop((layer, i), ()), new]), sources).transpose(
                1, 2
            )
            for i, new in enumerate((k, v))
        ]
        self._rows[layer], owners, outs = (
            [self._grown(x) for x in own],
            self._tensor(self.owners),
            [],
        )
        for rows, tokens, each in groups:
            keys, values = (
                torch.cat([prompts[owners[rows]], x[rows]], 2).transpose(1, 2)
                for prompts, x in zip(self._prompts[layer], own, strict=True)
            )
            queries = q[rows, None] if len(q) < len(k) else q[tokens].unflatten(0, (-1, each))
            outs.append(trailing_attention(queries, keys, values, rule, positions[rows]))
        return torch.cat([out.flatten(0, 1) for out in outs])

    def _mix_resumed(
        self, groups: Sequence[_Alike], places: Tensor, mixer: Mixer, x: Tensor
    ) -> Tensor:
        """Rows of one length run together, because padding would enter a mixer's state."""
        parked = mixer.join(self._parked_states.pop(mixer))
        states = [mixer.fork(parked, places[group.rows]) for group in groups]
        outs = [
            mixer.go_on(x[group.tokens].unflatten(0, (-1, group.each)), state).flatten(0, 1)
            for group, state in zip(groups, states, strict=True)
        ]
        self._states[mixer] = mixer.join(states)
        return torch.cat(outs)

    def _seat(self, owners: Indices, blanks: Indices) -> None:
        """Give each row a seat at its prompt, so that one product serves all of its rows."""
        self.owners, self._blanks = owners, blanks
        self._blanks_on_device = self._tensor(blanks) if blanks.any() else None
        counts = np.bincount(owners, minlength=len(self._layout.real))
        order = np.argsort(owners, kind="stable")
        seat_of = np.empty_like(order)
        seat_of[order] = np.flatnonzero(np.arange(counts.max()) < counts[:, None])
        seats = np.zeros((len(counts), counts.max()), dtype=np.int64)
        seats.flat[seat_of] = np.arange(len(owners))
        self._seats, self._seat_of = self._tensor(seats), self._tensor(seat_of)

    def _append(self, layer: int, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        rows, length = len(k), self.length
        stores = self._rows.setdefault(layer, [x.unsqueeze(2)[:, :, :0] for x in (k, v)])
        for i, new in enumerate((k, v)):
            if stores[i].shape[2] == length:
                stores[i] = self._grown(stores[i][:rows])
            stores[i][:rows, :, length] = new
        return stores[0][:rows, :, : length + 1], stores[1][:rows, :, : length + 1]

    def _grown(self, filled: Tensor) -> Tensor:
        """A copy with twice the room, because most responses end long before the limit."""
        rows, heads, length, size = filled.shape
        capacity = min(self._limit + self._blanks.max(), max(16, 2 * length))
        grown = filled.new_empty(self.most_rows, heads, capacity, size)
        grown[:rows, :, :length] = filled
        return grown

    def _tensor(self, values: Indices) -> Tensor:
        return torch.as_tensor(values, device=self._device)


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
