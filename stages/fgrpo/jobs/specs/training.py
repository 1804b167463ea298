"""The jobs that lead to a policy's weights."""

from collections.abc import Iterator
from itertools import product
from typing import Self

from pydantic import Field

from fgrpo import layout
from fgrpo.config.data import MazeData
from fgrpo.config.grading import GraderSettings, Shaping
from fgrpo.config.models import Model
from fgrpo.config.names import BASE, job_key, step_key
from fgrpo.config.params import Params, PolicyId
from fgrpo.config.rollout import Eval, Rollout
from fgrpo.config.train import Train
from fgrpo.files import digest
from fgrpo.jobs.specs.base import PARENT, Checkpoint, KnownSizes, SampleCount, Spec
from fgrpo.jobs.specs.sources import UserFiles
from fgrpo.user_code import file_of


class StartSpec(Spec):
    module, command, key_form = "fgrpo.train.start", "train", "{model}"
    listed_under = "models"
    preparing = indirect = uses_model = True

    stage: str = "start"
    model: Model
    turn_end: bool = False
    """Set by the migration, so that this job and all that sample the model run again."""

    @classmethod
    def planned(cls, params: Params, sources: UserFiles) -> Iterator[Self]:
        for name, model in params.models.items():
            inputs = {}
            if (start := model.warm_start) and isinstance(params.data[start.data], MazeData):
                inputs = layout.problem_files(start.data)
            elif start:
                inputs = {"demonstrations": layout.demonstrations(start.data, start.column or "")}
            yield cls(
                key=name,
                model=model.origin,
                turn_end=bool(model.source) and f"start@{name}" in sources.upgrade.corrected,
                sources=sources.model_folder(name),
                inputs=inputs,
                outputs={"weights": layout.weights(job_key(BASE, name))},
            )

    @property
    def distributed(self) -> bool:  # type: ignore[override]
        """A new Llama is too small to gain from ranks."""
        return bool(self.model.source and self.model.warm_start)


class TrainSpec(Spec):
    module, command, key_form = "fgrpo.train.stage", "train", "{policy}"
    indirect = uses_model = distributed = samples = grades = True
    length_settings = (
        *("steps", "epochs", "model", "data", "start_from"),
        *("checkpoint_steps", "checkpoint_dtype", "keep_checkpoints", "keep_optimizer"),
    )

    stage: str = "train"
    train: Train
    seed: int
    judging: GraderSettings | None
    eval_judging: dict[str, GraderSettings | None] = Field(default_factory=dict)
    """For each of `train.eval_data`, whose inputs are `prompts/<data>` and `golds/<data>`."""
    shaping: dict[str, Shaping] = Field(default_factory=dict)

    @classmethod
    def planned(cls, params: Params, sources: UserFiles) -> Iterator[Self]:
        return (cls.of(policy, params, sources) for policy in params.trained)

    @classmethod
    def of(cls, policy: PolicyId, params: Params, sources: UserFiles) -> Self:
        select, key = params.select, policy.key
        train = params.capped(params.all_runs[policy.run].resolved(), policy.model)
        train = train.model_copy(update={"model": policy.model})
        if select.best_on or policy.run in select.not_after:  # every checkpoint is a candidate
            train = train.model_copy(update={"keep_checkpoints": None})
        inputs = {"weights": layout.weights(job_key(BASE, policy.model))}
        inputs |= layout.problem_files(train.data)
        code, shaping = sources.checker_code(train.data), params.data[train.data].shaping
        for name, part in shaping.items():
            code |= sources.checksum(f"data.{train.data}.shaping.{name}", part.reward_file)
        code |= sources.reward_inputs(train.data)
        for setting, function in train.own_functions.items():
            code |= sources.checksum(f"train.{setting}", file_of(function))
        for data in train.eval_data:
            inputs |= {f"{role}/{data}": path for role, path in layout.problem_files(data).items()}
            code |= sources.checker_code(data)
        checkpoint = None
        if train.start_from:
            parent, step = params.start_of(policy)
            run = cls.of(next(p for p in params.trained if p.key == parent), params, sources)
            checkpoint, behind = run.at(step)
            inputs |= behind
        assert policy.seed is not None
        return cls(
            key=key,
            train=train,
            seed=policy.seed,
            judging=params.judging(train.data),
            eval_judging={data: params.judging(data) for data in train.eval_data},
            shaping=shaping,
            checkpoint=checkpoint,
            sources=code,
            inputs=inputs,
            outputs={
                "checkpoints": layout.checkpoints(key),
                "run": layout.run(key),
                "steps": layout.steps(key),
                "metrics": layout.metrics("train", key),
            },
        )

    def effective(self) -> Self:
        spec = super().effective()
        judging = spec.judging
        if judging and not (self.train.reads_correctness or self.shaping):
            judging = judging.with_defaults("threshold")
        return spec.model_copy(update={"train": self.train.effective(), "judging": judging})

    def recipe(self) -> str:
        """Where the learning rate falls, every step depends on the run's length."""
        recipe, train = super().recipe(), self.train
        fixed = train.lr_schedule == "constant"
        return recipe if fixed else digest(f"{recipe} {train.steps} {train.epochs}")

    def at(self, step: int) -> tuple[Checkpoint, dict[str, str]]:
        """One of this run's checkpoints, and the inputs that a job which reads it takes on."""
        inputs = {PARENT + role: path for role, path in self.inputs.items()}
        recipe, dtype = self.recipe(), self.train.checkpoint_dtype
        return Checkpoint(policy=self.key, course=recipe, step=step, dtype=dtype), inputs

    def sample_count(self, sizes: KnownSizes) -> SampleCount:
        train = self.train
        steps = max(sizes.checkpoints(train), default=0)
        trained = steps * (1 + (train.dynamic_sampling or 0)) * train.prompts * train.group_size
        tested = sum(sizes.count(name) or 0 for name in train.eval_data) * train.eval_samples
        return SampleCount(
            trained + steps // train.eval_steps * tested or None, train.max_new_tokens
        )


class ValidateSpec(Spec):
    module, command, key_form = "fgrpo.train.validate", "train", "{policy}-{data}"
    listed_under = "select.best_on"
    uses_model = distributed = samples = grades = True

    stage: str = "validate"
    rollout: Rollout
    eval: Eval
    judging: GraderSettings | None

    @classmethod
    def planned(cls, params: Params, sources: UserFiles) -> Iterator[Self]:
        for policy, (data, n) in product(params.trained, params.select.best_on.items()):
            yield cls(
                key=(key := job_key(policy.key, data)),
                rollout=params.capped(
                    params.rollout.model_copy(update={"n": n, "stop_after_correct": None}),
                    policy.model,
                ),
                eval=params.eval,
                judging=params.judging(data),
                sources=sources.checker_code(data),
                inputs={"checkpoints": layout.checkpoints(policy.key)} | layout.problem_files(data),
                outputs={"scores": layout.scores(key)},
            )

    def sample_count(self, sizes: KnownSizes) -> SampleCount:
        train = sizes.params.all_runs[self.parts.run].resolved()
        rounds = len(sizes.checkpoints(train.model_copy(update={"keep_checkpoints": None})))
        samples = rounds * self.rollout.n * (sizes.count(self.parts.data) or 0)
        return SampleCount(samples or None, self.rollout.max_new_tokens)


class SelectSpec(Spec):
    module, command, key_form = "fgrpo.train.selection", "train", "{policy}"
    indirect = True

    stage: str = "select"
    step: int | None = None
    """The checkpoint to take, whatever its score."""
    scores: list[str] = Field(default_factory=list)
    limit_scores: list[str] = Field(default_factory=list)
    """Keys of `inputs`: for `checkpoints`, and for `limit`, the run that caps the step."""

    @classmethod
    def planned(cls, params: Params, sources: UserFiles) -> Iterator[Self]:
        select = params.select
        for policy in params.trained:
            inputs = {"checkpoints": layout.checkpoints(policy.key)}
            scores = [layout.scores(job_key(policy.key, data)) for data in select.best_on]
            limit_scores = []
            if baseline := select.not_after.get(policy.run):
                limit = job_key(baseline, str(policy.seed))
                inputs["limit"] = layout.checkpoints(limit)
                limit_scores = [layout.scores(job_key(limit, data)) for data in select.best_on]
            yield cls(
                key=policy.key,
                scores=scores,
                limit_scores=limit_scores,
                inputs=inputs | {path: path for path in scores + limit_scores},
                outputs={"weights": layout.weights(policy.key)},
            )
        trained = {policy.key: policy for policy in params.trained}
        for kept in params.extra.steps.values():
            yield cls.of_step(TrainSpec.of(trained[kept.policy], params, sources), kept.step)

    @classmethod
    def of_step(cls, run: TrainSpec, step: int) -> Self:
        (checkpoint, inputs), key = run.at(step), step_key(run.key, step)
        outputs = {"weights": layout.weights(key)}
        return cls(key=key, step=step, checkpoint=checkpoint, inputs=inputs, outputs=outputs)
