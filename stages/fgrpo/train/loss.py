"""The loss of one pass. Nothing here waits for a GPU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fgrpo.config.train import Train
from fgrpo.model.devices import upload
from fgrpo.model.language_model import LanguageModel
from fgrpo.model.scoring import response_logprobs
from fgrpo.model.sequences import Episode
from fgrpo.objective.aggregation import AGGREGATIONS, Totals
from fgrpo.objective.methods import METHODS, further_arguments
from fgrpo.objective.regularisers import kl_k3
from fgrpo.objective.surrogates import dual_clip, truncated_importance
from fgrpo.train.own_method import OwnSurrogate

Reference = Callable[[Sequence[Episode]], Tensor]
"""The start model's log-probabilities."""
FIGURES = ("clipped", "kl", "gap", "scored")
"""What a pass sums for the log."""


class Row(NamedTuple):
    episode: Episode
    advantage: float
    copies: int


def needs_every_response(train: Train) -> bool:
    """Otherwise one with no advantage has no gradient: it counts in the totals, and that is all."""
    return bool(train.entropy_bonus or train.kl_penalty or train.surrogate)


@dataclass(frozen=True)
class Loss:
    lm: LanguageModel
    train: Train
    reference: Reference | None = None
    own: OwnSurrogate | None = None

    def __call__(
        self, rows: Sequence[Row], old_logp: Tensor | None, totals: Totals
    ) -> tuple[Tensor, Tensor]:
        """These rows' share of the mini-batch's loss, and their `FIGURES`."""
        lm, train, episodes = self.lm, self.train, [row.episode for row in rows]
        lengths = np.array([len(episode.targets) for episode in episodes])
        columns = np.array([(row.advantage, row.copies) for row in rows], dtype=np.float32)
        advantages, copies = upload(columns.T.repeat(lengths, 1), lm.device)
        on_device = upload(lengths, lm.device)
        with torch.no_grad():
            start_logp = self.reference(episodes) if self.reference else None
        scored = response_logprobs(lm, episodes, train.temperature, bool(train.entropy_bonus))
        logp = scored[:, 0] if train.entropy_bonus else scored
        old_logp = logp.detach() if old_logp is None else old_logp

        surrogate, (low, high) = self.own or METHODS[train.method].surrogate, train.clip_range
        offered = {
            "clip_low": low,
            "clip_high": high,
            "lengths": on_device,
            "sizes": lengths.tolist(),
        }
        named: dict[str, Any] = {name: offered[name] for name in further_arguments(surrogate, 3)}
        objective = surrogate(logp, old_logp, advantages, **named)
        if train.dual_clip:
            objective = dual_clip(objective, advantages, train.dual_clip)
        value, figures = objective.value, dict.fromkeys(FIGURES, logp.new_zeros(()))
        figures["clipped"] = (copies * objective.clipped).sum()
        if known := [e.sampled_logp for e in episodes if e.sampled_logp is not None]:
            sampled = upload(np.concatenate(known), lm.device)
            figures["gap"] = (old_logp - sampled).abs().sum()
            figures["scored"] = logp.new_full((), len(sampled))
            if train.importance_cap:
                value = value * truncated_importance(old_logp, sampled, train.importance_cap)
        if train.entropy_bonus:
            value = value + train.entropy_bonus * scored[:, 1]
        if start_logp is not None:
            kl = kl_k3(logp, start_logp)
            value, figures["kl"] = value - train.kl_penalty * kl, (copies * kl.detach()).sum()
        aggregate = AGGREGATIONS[train.aggregation or METHODS[train.method].aggregation]
        return -aggregate(copies * value, on_device, totals), torch.stack(list(figures.values()))
