"""One step's optimiser updates, from episodes and their advantages."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from fgrpo.config.train import Train
from fgrpo.model.language_model import LanguageModel
from fgrpo.model.scoring import response_logprobs, response_logprobs_and_entropy
from fgrpo.model.sequences import Episode, micro_batches
from fgrpo.objective.aggregation import AGGREGATIONS, Totals
from fgrpo.objective.regularisers import kl_k3
from fgrpo.objective.surrogates import Surrogate, cispo, dual_clip, ppo_clip, truncated_importance
from fgrpo.ranks import ALONE, Ranks
from fgrpo.train.optimizer import Optimizer

Group = list[tuple[Episode, float]]
"""One prompt's episodes, each with its advantage."""
Reference = Callable[[Sequence[Episode]], Tensor]
"""The start model's log-probabilities."""

_FILLER = [Episode(np.zeros(2, dtype=np.int32), np.zeros(1, dtype=np.int32))]
"""What a rank with no work runs, since FSDP needs as many passes on every rank."""


class MiniBatch:
    """The groups of one optimiser update. Every rank holds all of them, and runs its share."""

    def __init__(
        self,
        lm: LanguageModel,
        groups: Sequence[Group],
        train: Train,
        budget: int,
        ranks: Ranks = ALONE,
        reference: Reference | None = None,
    ) -> None:
        self._lm, self._train, self._ranks, self._reference = lm, train, ranks, reference
        rows = [row for group in groups for row in group]
        self.totals = Totals(sum(len(episode.response) for episode, _ in rows), len(rows))
        self.sums: Counter[str] = Counter()
        if not train.entropy_bonus and not train.kl_penalty:
            # With no advantage there is no gradient: it counts in the totals, and that is all.
            rows = [row for row in rows if row[1] != 0]
        # Sorting keeps groups together, and puts prompts of like length in one micro-batch.
        rows.sort(key=lambda row: len(row[0].prompt))
        rows, copies = _distinct(rows)
        self._copies = torch.tensor(copies, device=lm.device)
        self._episodes = [episode for episode, _ in rows]
        self._advantages = torch.tensor([advantage for _, advantage in rows], device=lm.device)
        parts = list(micro_batches(self._episodes, budget, lm.shares_prompt))
        padding = [None] * (-len(parts) % ranks.size)
        self._parts = [*parts, *padding][ranks.rank :: ranks.size]
        self._old_logp: list[Tensor] | None = None

    def record_old_policy(self) -> None:
        """Call before the weights move. Without it, the ratio is taken to start at 1."""
        with torch.no_grad():
            self._old_logp = [
                response_logprobs(self._lm, self._of(part), self._train.temperature)
                for part in self._parts
            ]

    def backward(self) -> int:
        """Accumulate the loss's gradient. Returns how many tokens were clipped."""
        aggregate = AGGREGATIONS[self._train.aggregation]
        for i, part in enumerate(self._parts):
            episodes = self._of(part)
            with torch.no_grad():
                start_logp = self._reference(episodes) if self._reference else None
            logp, bonus = self._forward(episodes)
            if part is None:
                (0 * logp.sum()).backward()
                continue
            old_logp = logp.detach() if self._old_logp is None else self._old_logp[i]
            lengths = torch.tensor([len(e.response) for e in episodes]).to(logp.device)
            advantages, copies = (
                values[part].repeat_interleave(lengths)
                for values in (self._advantages, self._copies)
            )
            objective = self._surrogate(logp, old_logp, advantages)
            value = objective.value * self._correction(episodes, old_logp) + bonus
            self.sums.update(clipped=int(copies[objective.clipped].sum()))
            if start_logp is not None:
                kl = kl_k3(logp, start_logp)
                value = value - self._train.kl_penalty * kl
                self.sums.update({"kl": (copies * kl.detach()).sum().item()})
            loss = -aggregate(copies * value, lengths, self.totals)
            (loss * self._ranks.size).backward()  # FSDP averages the ranks' gradients
        return self.sums["clipped"]

    def _of(self, part: slice | None) -> list[Episode]:
        return _FILLER if part is None else self._episodes[part]

    def _forward(self, episodes: list[Episode]) -> tuple[Tensor, Tensor | float]:
        """Each token's log-probability and entropy bonus."""
        train = self._train
        if not train.entropy_bonus:
            return response_logprobs(self._lm, episodes, train.temperature), 0.0
        logp, entropy = response_logprobs_and_entropy(self._lm, episodes, train.temperature)
        return logp, train.entropy_bonus * entropy

    def _surrogate(self, logp: Tensor, old_logp: Tensor, advantages: Tensor) -> Surrogate:
        train = self._train
        surrogate = cispo if train.method == "cispo" else ppo_clip
        objective = surrogate(logp, old_logp, advantages, *train.clip_range)
        return dual_clip(objective, advantages, train.dual_clip) if train.dual_clip else objective

    def _correction(self, episodes: list[Episode], old_logp: Tensor) -> Tensor | float:
        """Measures the sampler's gap to the trainer, and gives the weights that correct for it."""
        if not (known := [e.sampled_logp for e in episodes if e.sampled_logp is not None]):
            return 1.0
        sampled = torch.as_tensor(np.concatenate(known), device=old_logp.device)
        self.sums.update({"gap": (old_logp - sampled).abs().sum().item(), "scored": len(sampled)})
        cap = self._train.importance_cap
        return truncated_importance(old_logp, sampled, cap) if cap else 1.0


def _distinct(rows: Group) -> tuple[Group, list[int]]:
    """Short responses often repeat within a group. Each is run once, and weighs as its copies."""
    alike: dict[Hashable, Group] = {}
    for episode, advantage in rows:
        sampled = None if episode.sampled_logp is None else episode.sampled_logp.tobytes()
        key = (id(episode.prompt), episode.response.tobytes(), advantage, sampled)
        alike.setdefault(key, []).append((episode, advantage))
    return [same[0] for same in alike.values()], [len(same) for same in alike.values()]


def update(
    lm: LanguageModel,
    optimizer: Optimizer,
    groups: Sequence[Group],
    train: Train,
    lr: float,
    budget: int,
    ranks: Ranks = ALONE,
    reference: Reference | None = None,
) -> dict[str, float]:
    size = train.mini_batch_prompts
    minis = [
        MiniBatch(lm, groups[i : i + size], train, budget, ranks, reference)
        for i in range(0, len(groups), size)
    ]
    for mini in minis[1:]:  # the first meets the weights that sampled it
        mini.record_old_policy()
    norms = []
    for mini in minis:
        mini.backward()
        norms.append(optimizer.step(lr))
    applied = [norm for norm in norms if math.isfinite(norm)]
    sums = [one for part in ranks.gather([mini.sums for mini in minis]) for one in part]
    total = {name: sum(one[name] for one in sums) for name in ("clipped", "kl", "gap", "scored")}
    tokens = max(1, sum(mini.totals.tokens for mini in minis))
    return {
        "clip_fraction": total["clipped"] / tokens,
        "grad_norm": fmean(applied or [0.0]),
        "skipped_updates": len(norms) - len(applied),
        "lr": lr,
        "logprob_gap": total["gap"] / max(1, total["scored"]),
    } | ({"kl": total["kl"] / tokens} if reference else {})
