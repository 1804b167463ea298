"""How much each job samples. Tokens are counted at the limit, which few responses reach."""

from collections.abc import Iterable
from typing import NamedTuple

from fgrpo.config.train import Train
from fgrpo.pipeline.specs import RareSpec, RolloutSpec, Spec, TrainSpec, ValidateSpec
from fgrpo.preflight.facts import Facts, data_of
from fgrpo.train.schedule import kept_checkpoints

LONG = 1e14
"""Parameters times tokens: about an hour of a processor core."""


class Workload(NamedTuple):
    samples: int | None = 0
    """None where the size of a data set is unknown."""
    max_new_tokens: int = 0

    @property
    def tokens(self) -> int | None:
        return self.samples and self.samples * self.max_new_tokens


def workload(job: Spec, facts: Facts) -> Workload:
    if not isinstance(job, TrainSpec | ValidateSpec | RolloutSpec | RareSpec):
        return Workload()
    problems = facts.count(data_of(job)[0])
    if isinstance(job, TrainSpec):
        return Workload(_training_samples(job.train, facts), job.train.max_new_tokens)
    if isinstance(job, RareSpec):
        prompts = min(job.drift.prompts, problems or job.drift.prompts)
        return Workload(prompts * job.drift.samples, job.sampling.max_new_tokens)
    rounds = 1
    if isinstance(job, ValidateSpec):
        (run,) = (up for up in facts.plan.upstream(job) if isinstance(up, TrainSpec))
        rounds = len(checkpoints(run.train, facts))
    samples = rounds * job.rollout.n * (problems or 0)
    return Workload(samples or None, job.rollout.max_new_tokens)


def checkpoints(train: Train, facts: Facts) -> list[int]:
    """Empty where they are unknown."""
    if problems := facts.count(train.data):
        return kept_checkpoints(train, problems)
    return [train.steps] if train.steps else []


def effort(jobs: Iterable[Spec], facts: Facts) -> int:
    """Parameters times tokens, summed over the jobs."""
    return sum(
        shape.parameters * (workload(job, facts).tokens or 0)
        for job in jobs
        if (model := facts.model_of(job)) and (shape := facts.shape(model))
    )


def _training_samples(train: Train, facts: Facts) -> int | None:
    if not (kept := checkpoints(train, facts)):
        return None
    batches = kept[-1] * (1 + (train.dynamic_sampling or 0))
    tested = sum(facts.count(name) or 0 for name in train.eval_data) * train.eval_samples
    return batches * train.prompts * train.group_size + kept[-1] // train.eval_steps * tested
