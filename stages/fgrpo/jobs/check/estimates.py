"""One job's samples, tokens, memory and disk."""

from math import log2
from typing import NamedTuple

from fgrpo.config.data import Dataset
from fgrpo.config.train import Train
from fgrpo.jobs.check.facts import Facts, data_of
from fgrpo.jobs.check.machine import Machine
from fgrpo.jobs.check.memory import ModelJob
from fgrpo.jobs.specs import RolloutSpec, Spec, StartSpec, TrainSpec
from fgrpo.model.shape import Shape, missing_weights

COPIES = 2
"""An output, and its copy in DVC's cache."""
_SAMPLE_BYTES, _VERDICT_BYTES, _PROBLEM_BYTES, _PLAIN_BYTES = 12, 4, 200, 50


class Estimate(NamedTuple):
    """None stands for what cannot be known yet."""

    job: str
    samples: int | None
    tokens: int | None
    memory: int | None
    disk: int | None
    least_memory: int = 0
    least_disk: int = 0
    passing_disk: int = 0
    """Beyond `disk`, and free again when the job is done."""
    sampler: str | None = None
    remedy: str | None = None
    """For a job that cannot fit its device, a setting with which it would."""


def estimate(job: Spec, facts: Facts, machine: Machine) -> Estimate:
    work = job.sample_count(facts)
    row = Estimate(job.name, work.samples, work.tokens, memory=0, disk=0)
    if not (model := facts.model_of(job)):
        return row._replace(disk=_bytes_without_model(job, facts, machine))
    if not (shape := facts.shape(model)):
        return row._replace(memory=None, disk=None)
    if isinstance(job, StartSpec):
        return row._replace(disk=_start_bytes(job, shape, facts))
    if isinstance(job, TrainSpec):
        return _training(row, job.train, _trainer(job.train, shape, facts, machine), facts)
    if isinstance(job, RolloutSpec):
        # A compressed token takes at most its share of the vocabulary's bits, as id and as text.
        each = _SAMPLE_BYTES + work.max_new_tokens * 2 * log2(max(2, shape.vocabulary)) / 8
        row = row._replace(disk=work.samples and round(COPIES * work.samples * each))
        if job.policy in machine.runtime.servers:
            return row
    data = data_of(job)[0]
    problems = facts.count(data) or 1
    sizes = (
        facts.prompt_tokens(data),
        work.max_new_tokens,
        problems,
        -(-(work.samples or 1) // problems),
    )
    return _with_memory(row, ModelJob(shape, facts.folder(model), machine, *sizes))


def _trainer(train: Train, shape: Shape, facts: Facts, machine: Machine) -> ModelJob:
    sizes = facts.prompt_tokens(train.data), train.max_new_tokens, train.prompts, train.group_size
    steps = max(facts.checkpoints(train), default=1)
    return ModelJob(shape, facts.folder(train.model), machine, *sizes, train, steps)


def _with_memory(row: Estimate, job: ModelJob) -> Estimate:
    least, expected = job.memory()
    remedy = job.remedy() if least > (job.machine.memory or least) else None
    return row._replace(memory=expected, least_memory=least, sampler=job.sampler, remedy=remedy)


def _training(row: Estimate, train: Train, trainer: ModelJob, facts: Facts) -> Estimate:
    row = _with_memory(row, trainer)
    if not (kept := facts.checkpoints(train)):
        return row._replace(disk=None)
    trained = trainer.trained_parameters
    checkpoint = _checkpoint_bytes(train, trainer)
    checkpoint += 4 * trained if train.lora_rank else 0
    state = 12 * trained
    outputs = len(kept) * checkpoint + state * train.keep_optimizer
    # The work folder holds two states while it trains, and the outputs until DVC has copied them.
    passing = max(2 * state - outputs, outputs)
    return row._replace(disk=COPIES * outputs, least_disk=outputs, passing_disk=passing)


def _checkpoint_bytes(train: Train, trainer: ModelJob) -> int:
    each = 2 if train.checkpoint_dtype == "bfloat16" else trainer.weight_bytes
    return each * trainer.shape.parameters


def _start_bytes(job: StartSpec, shape: Shape, facts: Facts) -> int:
    if job.model.warm_start:
        return COPIES * 4 * shape.parameters
    folder = facts.folder(job.key)
    return 0 if folder and not missing_weights(folder) else 2 * shape.parameters  # the download


def _bytes_without_model(job: Spec, facts: Facts, machine: Machine) -> int | None:
    if job.stage == "select":  # the cache has these weights already
        train = facts.params.all_runs[job.parts.run]
        shape = facts.shape(train.model)
        return _checkpoint_bytes(train, _trainer(train, shape, facts, machine)) if shape else None
    if job.stage == "prepare":
        each = _PROBLEM_BYTES if isinstance(facts.params.data[job.key], Dataset) else _PLAIN_BYTES
        return (problems := facts.count(job.key)) and COPIES * each * problems
    if job.stage == "eval":
        samples = facts.plan.job("rollout", job.key).sample_count(facts).samples
        return samples and COPIES * _VERDICT_BYTES * samples
    return 0
