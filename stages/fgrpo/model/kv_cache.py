"""The decoding layout: one copy of each prompt's keys and values, read by all of its rows.

A row is a distinct unfinished response. Samples that have drawn the same tokens share one.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fgrpo.model.attention import Ragged, causal_attention, take
from fgrpo.model.sequences import Indices


class SharedCache:
    def __init__(
        self, prompt_lengths: Sequence[int], most_rows: int, limit: int, device: torch.device
    ) -> None:
        """Starts with one row a prompt. A row grows to at most `limit` tokens."""
        self._device = device
        self._limit = limit
        self.most_rows = most_rows
        """The unfinished samples, which the rows can never outnumber; the sampler lowers it."""
        self._layout = Ragged(prompt_lengths, device)
        self.prompt_positions = self._layout.positions
        alike = len(set(prompt_lengths)) == 1
        self._padding = None if alike else ~self._layout.real[:, None, None]
        self._prompts: dict[int, list[Tensor]] = {}  # k and v, [prompts, heads, tokens, size]
        self._rows: dict[int, list[Tensor]] = {}  # k and v, [rows, heads, capacity, size]
        self.length = 0
        """Tokens cached for each row; the sampler advances it."""
        self._seat(np.arange(len(prompt_lengths)))

    def prefill(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        only_last = len(q) < len(k)
        k, v = map(self._layout.pad, (k, v))
        self._prompts[layer] = [x.transpose(1, 2).contiguous() for x in (k, v)]
        if only_last:
            return causal_attention(q[:, None], k, v, scale, self._layout.real[:, None, None])[:, 0]
        return self._layout.unpad(causal_attention(self._layout.pad(q), k, v, scale))

    def decode(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        """One new token a row attends to its prompt and to itself; the two softmaxes merge."""
        q = (q.float() * scale).unflatten(1, (k.shape[1], -1))  # [rows, kv heads, copies, size]
        own, own_mass = _partial_attention(q, *self._append(layer, k, v))

        seated = take(q, self._seats).transpose(1, 2)  # [prompts, kv heads, seats, copies, size]
        keys, values = self._prompts[layer]
        shared, shared_mass = (
            take(x.unflatten(2, seated.shape[2:4]).transpose(1, 2).flatten(0, 1), self._seat_of)
            for x in _partial_attention(seated.flatten(2, 3), keys, values, self._padding)
        )
        merged = torch.lerp(own, shared, torch.sigmoid(shared_mass - own_mass))
        return merged.flatten(1, 2).to(v.dtype)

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
        self._seat(self.owners[parents[np.argsort(rows)]])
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
    q: Tensor, k: Tensor, v: Tensor, hidden: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Attention over some of the keys, and the log of the softmax mass that they hold."""
    if k.dtype == torch.float32 and not torch.is_autocast_enabled(q.device.type):
        scores = q @ k.mT
    else:  # Qwen2's scores reach the thousands, where bfloat16 has steps of 8
        with torch.autocast(q.device.type, enabled=False):
            scores = q @ k.float().mT
    if hidden is not None:
        scores.masked_fill_(hidden, -torch.inf)
    peak = scores.amax(-1, keepdim=True)
    weights = scores.sub_(peak).exp_()
    mass = weights.sum(-1, keepdim=True)
    return (weights.to(v.dtype) @ v) / mass, peak + mass.log()
