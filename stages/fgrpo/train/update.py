"""One step's optimiser updates, from episodes and their advantages."""

import math
from collections.abc import Callable, Hashable, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fgrpo.model.devices import upload
from fgrpo.model.language_model import LanguageModel
from fgrpo.model.scoring import response_logprobs
from fgrpo.model.sequences import Episode, Indices, ranges
from fgrpo.objective.aggregation import Totals
from fgrpo.ranks import ALONE, Ranks
from fgrpo.train.balance import balanced_passes
from fgrpo.train.loss import FIGURES, Loss, Row, needs_every_response
from fgrpo.train.optimizer import Optimizer

Group = list[tuple[Episode, float]]
"""One prompt's episodes, each with its advantage."""
Retrying = Callable[[Callable[[int], None]], None]
"""Calls its argument with the tokens of a pass, until that gets through."""

FILLER = Episode(np.zeros(2, dtype=np.int32), np.zeros(1, dtype=np.int32))
"""What a rank with no work runs, since FSDP needs as many passes on every rank."""


class StepGroups(NamedTuple):
    groups: Sequence[Group]
    totals: Sequence[Totals] | None = None
    """Each group's, where its episodes with no advantage have been left out already."""


class MiniBatch:
    """The groups of one optimiser update. Every rank holds all of them, and runs its share."""

    def __init__(
        self,
        loss: Loss,
        groups: Sequence[Group],
        totals: Totals | None = None,
        ranks: Ranks = ALONE,
    ) -> None:
        """Give `totals` if episodes with no advantage have been left out already."""
        self._loss, self._lm, self._ranks = loss, loss.lm, ranks
        rows = [row for group in groups for row in group]
        self.totals = totals or Totals(sum(len(e.targets) for e, _ in rows), len(rows))
        if not needs_every_response(loss.train):
            rows = [row for row in rows if row[1] != 0]
        # Sorting keeps groups together, and puts prompts of like length in one micro-batch.
        self._rows = _distinct(sorted(rows, key=lambda row: len(row[0].prompt)))
        self._episodes = [row.episode for row in self._rows]
        self._lengths = np.array([len(e.targets) for e in self._episodes], dtype=np.int64)
        self._old_logp: Tensor | None = None
        self.sums = torch.zeros(len(FIGURES), dtype=torch.float64, device=loss.lm.device)

    def record_old_policy(self, tokens: int) -> None:
        """Call before the weights move. Without it, the ratio is taken to start at 1."""
        self._old_logp = torch.zeros(int(self._lengths.sum()), device=self._lm.device)
        for part in self._parts(tokens):
            episodes = [self._episodes[i] for i in part] or [FILLER]
            with torch.no_grad():
                logp = response_logprobs(self._lm, episodes, self._loss.train.temperature)
            if part:
                self._old_logp[self._places(part)] = logp

    def backward(self, tokens: int) -> None:
        """Accumulates the loss's gradient, in passes of at most so many tokens."""
        self.sums.zero_()
        for part in self._parts(tokens):
            rows, known = [self._rows[i] for i in part], self._old_logp
            old = known[self._places(part)] if part and known is not None else None
            totals = self.totals if part else Totals(1, 1)
            loss, sums = self._loss(rows or [Row(FILLER, 0.0, copies=0)], old, totals)
            (loss * self._ranks.size).backward()  # the ranks' gradients are averaged
            self.sums += sums

    def _parts(self, tokens: int) -> list[list[int]]:
        return own_passes(self._episodes, tokens, self._lm, self._ranks)

    def _places(self, part: list[int]) -> Tensor:
        """Where these rows' tokens lie among those of all rows."""
        starts: Indices = self._lengths.cumsum() - self._lengths
        return upload(ranges(starts[part], self._lengths[part]), self._lm.device)


def own_passes(
    episodes: Sequence[Episode], tokens: int, lm: LanguageModel, ranks: Ranks
) -> list[list[int]]:
    """The rows of each of this rank's passes."""
    passes = balanced_passes(episodes, tokens, lm.shares_prompt, lm.shape, ranks.size)
    return passes[ranks.rank :: ranks.size]


def _distinct(rows: Group) -> list[Row]:
    """Short responses often repeat within a group. Each is run once, and weighs as its copies."""
    alike: dict[Hashable, Group] = {}
    for episode, advantage in rows:
        parts = (None if part is None else part.tobytes() for part in episode[1:])
        key = (id(episode.prompt), advantage, *parts)
        alike.setdefault(key, []).append((episode, advantage))
    return [Row(*same[0], len(same)) for same in alike.values()]


def update(
    loss: Loss,
    optimizer: Optimizer,
    step: StepGroups,
    lr: float,
    run: Retrying,
    ranks: Ranks = ALONE,
) -> dict[str, float]:
    size, minis = loss.train.mini_batch_prompts, []
    for i in range(0, len(step.groups), size):
        totals = Totals(*np.sum(step.totals[i : i + size], 0).tolist()) if step.totals else None
        minis.append(MiniBatch(loss, step.groups[i : i + size], totals, ranks))
    for mini in minis[1:]:  # the first meets the weights that sampled it
        run(mini.record_old_policy)
    norms = []
    for mini in minis:
        run(mini.backward)
        norms.append(optimizer.step(lr))
    applied = [norm for norm in norms if math.isfinite(norm)]
    sums = [one for part in ranks.gather([mini.sums.tolist() for mini in minis]) for one in part]
    total = {name: sum(one[i] for one in sums) for i, name in enumerate(FIGURES)}
    tokens = max(1, sum(mini.totals.tokens for mini in minis))
    return {
        "clip_fraction": total["clipped"] / tokens,
        "grad_norm": fmean(applied or [0.0]),
        "skipped_updates": len(norms) - len(applied),
        "lr": lr,
        "logprob_gap": total["gap"] / max(1, total["scored"]),
    } | ({"kl": total["kl"] / tokens} if loss.reference else {})
