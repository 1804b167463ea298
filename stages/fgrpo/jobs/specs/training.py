"""The jobs that lead to a policy's weights."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple, Self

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
    served: bool = False
    """Only a chat server is asked for this model, so `source` is a mere name."""

    @classmethod
    def planned(cls, params: Params, sources: UserFiles) -> Iterator[Self]:
        for name, model in params.models.items():
            inputs = {}
            if (start := model.warm_start) and isinstance(params.data[start.data], MazeData):
                inputs = layout.problem_files(start.data)
            elif start:
                inputs = {"demonstrations": layout.demonstrations(start.data, start.column or "")}
            needed = start or params.drift or any(p.model == name for p in params.trained)
            served = not needed and bool(params.runtime.chat_server(job_key(BASE, name)))
            yield cls(
                key=name,
                model=model.origin,
                served=served,
                turn_end=bool(model.source) and f"start@{name}" in sources.upgrade.corrected,
                sources={} if served else sources.model_folder(name),
                inputs=inputs,
                outputs={"weights": layout.weights(job_key(BASE, name))},
            )

    @property
    def distributed(self) -> bool:  # type: ignore[override]
        """A new Llama is too small to gain from ranks."""
        return bool(self.model.source and self.model.warm_start)


class TrainingSet(NamedTuple):
    suffix: str
    """It follows `prompts` and `golds` in the roles of its inputs."""
    judging: GraderSettings | None
    shaping: dict[str, Shaping]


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
    mixture_judging: dict[str, GraderSettings | None] = Field(default_factory=dict)
    mixture_shaping: dict[str, dict[str, Shaping]] = Field(default_factory=dict)
    """By data set. In a mixture, these two take the place of `judging` and `shaping`."""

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
        alone, mixed = str(train.data), [] if isinstance(train.data, str) else list(train.data)
        code: dict[str, str] = {}
        for data in train.shares:
            suffix = f":{data}" if mixed else ""
            inputs |= {role + suffix: path for role, path in layout.problem_files(data).items()}
            code |= sources.checker_code(data)
            for name, part in params.data[data].shaping.items():
                code |= sources.checksum(f"data.{data}.shaping.{name}", part.reward_file)
            code |= sources.reward_inputs(data)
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
            judging=None if mixed else params.judging(alone),
            eval_judging={data: params.judging(data) for data in train.eval_data},
            shaping={} if mixed else params.data[alone].shaping,
            mixture_judging={data: params.judging(data) for data in mixed},
            mixture_shaping={data: params.data[data].shaping for data in mixed},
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

    @property
    def training_sets(self) -> dict[str, TrainingSet]:
        """The data sets of a mixture by name, or else the only one, whose name is empty here."""
        return {
            data: TrainingSet(f":{data}", judging, self.mixture_shaping[data])
            for data, judging in self.mixture_judging.items()
        } or {"": TrainingSet("", self.judging, self.shaping)}

    def effective(self) -> Self:
        spec, judgings = super().effective(), {}
        for data, (_, judging, shaping) in spec.training_sets.items():
            unused = [] if self.train.reads_correctness or shaping else ["threshold"]
            judgings[data] = judging and judging.with_defaults(*unused)
        changed = {"judging": judgings.pop("", None), "mixture_judging": judgings}
        return spec.model_copy(update={"train": self.train.effective()} | changed)

    def recipe(self) -> str:
        """Every step depends on a mixture's shares, and on the length if the rate falls."""
        recipe, train = super().recipe(), self.train
        if train.lr_schedule != "constant":
            recipe = digest(f"{recipe} {train.steps} {train.epochs}")
        return digest(f"{recipe} {train.data}") if self.mixture_judging else recipe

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
