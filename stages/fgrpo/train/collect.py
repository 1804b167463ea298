"""One step's on-policy groups from one data set, graded."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fgrpo.config.train import Train
from fgrpo.formats.problems import Problem
from fgrpo.formats.transcripts import mean_counts
from fgrpo.grading.verdict import Verdict, detail_means
from fgrpo.model.sequences import Tokens
from fgrpo.objective.advantages import differential_smoothing, focal_advantages, success_rate
from fgrpo.objective.aggregation import Totals
from fgrpo.objective.focal import focal_weight
from fgrpo.objective.methods import METHODS, further_arguments
from fgrpo.sampling.sampler import Samples
from fgrpo.seeds import derive_seed, group_seeds
from fgrpo.train.graded_sampler import GradedSampler, GradedSamples
from fgrpo.train.loss import needs_every_response
from fgrpo.train.own_method import OwnEstimator
from fgrpo.train.schedule import problems_at
from fgrpo.train.update import Group, StepGroups


@dataclass(frozen=True)
class Batch:
    """`problems` and `prompts` have one entry a group; the others have one a rollout."""

    train: Train
    problems: list[Problem]
    prompts: list[Tokens]
    samples: Samples
    texts: list[str]
    verdicts: list[Verdict]
    reward_range: tuple[float, float]
    shaping_weights: Mapping[str, float] = field(default_factory=dict)
    step: int = 1

    @cached_property
    def rewards(self) -> Tensor:
        """For correctness alone."""
        rewards = torch.tensor([verdict.reward for verdict in self.verdicts], dtype=torch.float64)
        return rewards.view(len(self.problems), -1)

    @cached_property
    def shaping(self) -> dict[str, Tensor]:
        """Each named reward, unweighted."""
        if not self.shaping_weights:
            return {}
        table = torch.tensor([verdict.shaping for verdict in self.verdicts], dtype=torch.float64)
        return dict(
            zip(self.shaping_weights, table.T.reshape(-1, *self.rewards.shape), strict=True)
        )

    @cached_property
    def total_rewards(self) -> Tensor:
        weighted = (self.shaping_weights[name] * part for name, part in self.shaping.items())
        return sum(weighted, self.rewards)

    @cached_property
    def active(self) -> list[bool]:
        """For each group, whether its total rewards differ."""
        return (self.total_rewards.amax(-1) > self.total_rewards.amin(-1)).tolist()

    @property
    def correct(self) -> Tensor:
        return torch.tensor([verdict.correct for verdict in self.verdicts]).view_as(self.rewards)

    @property
    def lengths(self) -> Tensor:
        return torch.as_tensor(self.samples.drawn_lengths).view_as(self.rewards)

    @property
    def mean_logp(self) -> Tensor:
        return torch.as_tensor(self.samples.logprob).view_as(self.rewards) / self.lengths

    @property
    def tokens(self) -> int:
        return int(self.samples.drawn_lengths.sum())

    def groups(self, own: OwnEstimator | None = None) -> StepGroups:
        train, samples, advantages = self.train, self.samples, self._advantages(own).numpy()
        counted = (samples.stopped | (train.cut_off != "mask")).reshape(advantages.shape)
        tokens = (samples.drawn_lengths.reshape(advantages.shape) * counted).sum(1)
        groups: list[Group] = [[] for _ in self.prompts]
        for row in np.flatnonzero(
            counted & (needs_every_response(train) | (advantages != 0))
        ).tolist():
            group = row // train.group_size
            groups[group].append((samples.episode(row, self.prompts[group]), advantages.item(row)))
        totals = list(map(Totals, tokens.tolist(), counted.sum(1).tolist()))
        if train.dynamic_sampling:
            kept = np.flatnonzero(self.active)[: train.prompts]
            return StepGroups([groups[i] for i in kept], [totals[i] for i in kept])
        return StepGroups(groups, totals)

    def _advantages(self, own: OwnEstimator | None) -> Tensor:
        train = self.train
        estimator = own or METHODS[train.estimator].estimator
        names = own.offered if own else further_arguments(estimator, 1)
        named = {
            name: getattr(train if name in Train.model_fields else self, name) for name in names
        }
        advantages = estimator(self.total_rewards, **named)
        if train.ds_positive or train.ds_negative:
            advantages = advantages + differential_smoothing(
                self.mean_logp, self.correct, train.ds_positive, train.ds_negative
            )
        return focal_advantages(self.rewards, train.gamma, *self.reward_range, advantages)

    def metrics(self) -> dict[str, float]:
        rewards, tokens = self.rewards, self.tokens
        mu = success_rate(rewards, *self.reward_range)
        statuses = [verdict.status for verdict in self.verdicts]
        parts = {f"shaping_{name}": part.mean().item() for name, part in self.shaping.items()}
        parts |= mean_counts(self.samples.transcripts)
        parts |= detail_means(verdict.details for verdict in self.verdicts)
        return {
            "reward": rewards.mean().item(),
            "entropy": float(self.samples.entropy.sum() / tokens),
            "active_groups": sum(self.active) / len(self.active),
            "focal_weight": focal_weight(mu, self.train.gamma).mean().item(),
            "response_length": tokens / len(self.texts),
            "cut_off_rate": float(np.mean(~self.samples.stopped)),
            "grader_timeouts": statuses.count("timeout"),
            "grader_errors": statuses.count("error"),
        } | parts


def collect(graded: GradedSampler, train: Train, seed: int, step: int, due: range) -> Batch:
    """Samples and grades the problems at these places of the data's order. Every rank gets all."""
    chosen: list[int] = []
    parts: list[GradedSamples] = []
    for refill in range((train.dynamic_sampling or 0) + 1):
        order = derive_seed("refill", seed, refill) if refill else seed
        places = range(len(chosen), len(chosen) + train.prompts)
        chosen += problems_at(due, len(graded.problems), order)
        # By place and not by problem, since a small data set repeats within a batch.
        seeds = group_seeds(train.group_size, ("train", seed, step), places)
        parts.append(graded.answer([chosen[i] for i in places], seeds))
        wrong, correct = graded.grader.settings.reward_range
        batch = Batch(
            train,
            [graded.problems[i] for i in chosen],
            [graded.prompts[i] for i in chosen],
            Samples.join([part.samples for part in parts]),
            [text for part in parts for text in part.texts],
            [verdict for part in parts for verdict in part.verdicts],
            (wrong, correct),
            {name: entry.weight for name, entry in graded.grader.shaping.items()},
            step,
        )
        if sum(batch.active) >= train.prompts:
            break
    return batch
