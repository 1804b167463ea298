"""One step's optimiser updates, from episodes and their advantages."""

import math
from collections.abc import Callable, Hashable, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fgrpo.config.train import Train
from fgrpo.model.language_model import LanguageModel
from fgrpo.model.scoring import response_logprobs
from fgrpo.model.sequences import Episode, micro_batches
from fgrpo.objective.aggregation import Totals
from fgrpo.ranks import ALONE, Ranks
from fgrpo.train.loss import FIGURES, Reference, Row, needs_every_response, pass_loss
from fgrpo.train.optimizer import Optimizer
from fgrpo.train.own_method import OwnSurrogate

Group = list[tuple[Episode, float]]
"""One prompt's episodes, each with its advantage."""
Retrying = Callable[[Callable[[int], None], Callable[[], None]], None]
"""Calls the first with the tokens of a pass. Before another try, it calls the second."""

_FILLER = [Episode(np.zeros(2, dtype=np.int32), np.zeros(1, dtype=np.int32))]
"""What a rank with no work runs, since FSDP needs as many passes on every rank."""


class StepGroups(NamedTuple):
    groups: Sequence[Group]
    totals: Sequence[Totals] | None = None
    """Each group's, where its episodes with no advantage have been left out already."""


class MiniBatch:
    """The groups of one optimiser update. Every rank holds all of them, and runs its share."""

    def __init__(
        self,
        lm: LanguageModel,
        groups: Sequence[Group],
        train: Train,
        ranks: Ranks = ALONE,
        reference: Reference | None = None,
        totals: Totals | None = None,
        own: OwnSurrogate | None = None,
    ) -> None:
        """Give `totals` if episodes with no advantage have been left out already."""
        self._lm, self._train, self._ranks, self._reference = lm, train, ranks, reference
        self._own = own
        rows = [row for group in groups for row in group]
        self.totals = totals or Totals(sum(len(e.response) for e, _ in rows), len(rows))
        if not needs_every_response(train):
            rows = [row for row in rows if row[1] != 0]
        # Sorting keeps groups together, and puts prompts of like length in one micro-batch.
        self._rows = _distinct(sorted(rows, key=lambda row: len(row[0].prompt)))
        self._episodes = [row.episode for row in self._rows]
        self._starts = np.cumsum([0] + [len(episode.response) for episode in self._episodes])
        self._old_logp: Tensor | None = None
        self.sums = torch.zeros(len(FIGURES), dtype=torch.float64, device=lm.device)

    def record_old_policy(self, tokens: int) -> None:
        """Call before the weights move. Without it, the ratio is taken to start at 1."""
        self._old_logp = torch.zeros(self._starts[-1], device=self._lm.device)
        for part in self._parts(tokens):
            with torch.no_grad():
                logp = response_logprobs(self._lm, self._of(part), self._train.temperature)
            if part:
                self._old_logp[self._span(part)] = logp

    def backward(self, tokens: int) -> None:
        """Accumulates the loss's gradient, in passes of at most so many tokens."""
        self.sums.zero_()
        for part in self._parts(tokens):
            rows = self._rows[part] if part else [Row(_FILLER[0], 0.0, copies=0)]
            old = self._old_logp[self._span(part)] if part and self._old_logp is not None else None
            totals = self.totals if part else Totals(1, 1)
            loss, sums = pass_loss(
                self._lm, rows, old, totals, self._train, self._reference, self._own
            )
            (loss * self._ranks.size).backward()  # FSDP averages the ranks' gradients
            self.sums += sums

    def _parts(self, tokens: int) -> list[slice | None]:
        parts = list(micro_batches(self._episodes, tokens, self._lm.shares_prompt))
        padding = [None] * (-len(parts) % self._ranks.size)
        return [*parts, *padding][self._ranks.rank :: self._ranks.size]

    def _of(self, part: slice | None) -> list[Episode]:
        return self._episodes[part] if part else _FILLER

    def _span(self, part: slice) -> slice:
        return slice(self._starts[part.start], self._starts[part.stop])


def _distinct(rows: Group) -> list[Row]:
    """Short responses often repeat within a group. Each is run once, and weighs as its copies."""
    alike: dict[Hashable, Group] = {}
    for episode, advantage in rows:
        sampled = None if episode.sampled_logp is None else episode.sampled_logp.tobytes()
        key = (id(episode.prompt), episode.response.tobytes(), advantage, sampled)
        alike.setdefault(key, []).append((episode, advantage))
    return [Row(*same[0], len(same)) for same in alike.values()]


def update(
    lm: LanguageModel,
    optimizer: Optimizer,
    groups: Sequence[Group],
    train: Train,
    lr: float,
    passes: int | Retrying,
    ranks: Ranks = ALONE,
    reference: Reference | None = None,
    group_totals: Sequence[Totals] | None = None,
    own: OwnSurrogate | None = None,
) -> dict[str, float]:
    """`passes` is the tokens of a pass, or what chooses them."""
    size, minis = train.mini_batch_prompts, []
    for i in range(0, len(groups), size):
        totals = Totals(*np.sum(group_totals[i : i + size], 0).tolist()) if group_totals else None
        minis.append(MiniBatch(lm, groups[i : i + size], train, ranks, reference, totals, own))

    def run(work: Callable[[int], None]) -> None:
        work(passes) if isinstance(passes, int) else passes(work, lm.module.zero_grad)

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
    } | ({"kl": total["kl"] / tokens} if reference else {})
