"""The whole of params.yaml: its sections, and the rules that connect them."""

from collections.abc import Collection
from typing import Annotated, Any, NamedTuple, Self, TypeVar

from pydantic import Field, model_validator

from fgrpo.config.base import Distinct, PositiveInt, Seed, Settings
from fgrpo.config.catalogue import with_known_settings
from fgrpo.config.compare import Compare
from fgrpo.config.data import Data, Dataset, MazeData
from fgrpo.config.grading import NEEDS_VERIFIERS, GraderSettings, Grading
from fgrpo.config.models import Model
from fgrpo.config.names import BASE, Name, job_key, step_key
from fgrpo.config.rollout import Eval, Rollout, Sampling
from fgrpo.config.runtime import Runtime
from fgrpo.config.theory import Drift, Simulation
from fgrpo.config.train import Select, Train
from fgrpo.errors import InputError, suggest

MAX_TRAINED = 10_000
Limited = TypeVar("Limited", Train, Rollout, Sampling)


class ExtraSeed(Settings):
    run: Name
    """The run."""
    seed: Seed
    """A seed that `seeds` does not give it."""


class ExtraRollout(Settings):
    policy: str
    """As `grpo-0`, `grpo-0-s200` or `base-<model>`."""
    data: Name
    """A data set that is not a benchmark."""


class ExtraStep(Settings):
    policy: str
    """A run and its seed, as `grpo-0`."""
    step: PositiveInt
    """The step of the checkpoint."""


class Extra(Settings):
    """Jobs outside runs × seeds × benchmarks. Commands write this; DVC reads its keys."""

    runs: dict[Name, Train] = Field(default_factory=dict)
    """Runs that are trained only with the seeds listed here."""
    seeds: dict[str, ExtraSeed] = Field(default_factory=dict)
    """One run's own seeds, from `fgrpo train --seed`, as `grpo-7: {run: grpo, seed: 7}`."""
    steps: dict[str, ExtraStep] = Field(default_factory=dict)
    """Checkpoints named as `run:step`, as `grpo-0-s200: {policy: grpo-0, step: 200}`."""
    rollouts: dict[str, ExtraRollout] = Field(default_factory=dict)
    """Rollouts on other data sets, from `--data`, as `grpo-0-few: {policy: grpo-0, data: few}`."""


class PolicyId(NamedTuple):
    """One set of weights: a start model, a seed of a run, or one of that seed's checkpoints."""

    key: str
    run: str
    """As users name it: `base`, `grpo` or `grpo:200`."""
    seed: int | None
    model: str
    step: int | None = None

    @property
    def trained(self) -> bool:
        return self.seed is not None and self.step is None


class Params(Settings):
    data: Annotated[dict[Name, Data], Field(min_length=1)]
    """Named data sets."""
    models: Annotated[dict[Name, Model], Field(min_length=1)]
    """Named start models. As a run, one is called `base`, and each of several `base_<name>`."""
    train: Train | None = None
    """The training settings that every run inherits."""
    runs: dict[Name, Train] = Field(default_factory=dict)
    """Named runs, each with the `train` settings in which it differs. With none, the start models
    alone are evaluated."""
    seeds: Annotated[list[Seed], Field(min_length=1, max_length=1000), Distinct] = Field([0])
    """The training seeds of every run."""
    benchmarks: Annotated[list[Name], Field(min_length=1), Distinct]
    """The data sets on which every run and start model is evaluated."""
    select: Select = Select()
    """Which of a run's checkpoints is evaluated."""
    rollout: Rollout = Rollout()
    """How responses are sampled for evaluation."""
    eval: Eval = Eval()
    """How those responses are counted."""
    grading: Grading = Grading()
    """The graders' limits. Changing them grades stored samples again, and trains nothing."""
    compare: Compare = Compare()
    """Which runs are compared, and how."""
    drift: dict[Name, Drift] = Field(default_factory=dict)
    """By data set: measure how much less likely the start model's rare solutions become."""
    simulate: dict[Name, Simulation] = Field(default_factory=dict)
    """Named sweeps of the categorical simulation."""
    runtime: Runtime = Runtime()
    """How the work is done. Changing it reruns nothing."""
    extra: Extra = Extra()
    """Jobs outside runs × seeds × benchmarks, which commands list. Delete an entry to drop it."""

    @property
    def all_runs(self) -> dict[str, Train]:
        return self.runs | self.extra.runs

    @property
    def default_model(self) -> str:
        return self.train.model if self.train else next(iter(self.models))

    @property
    def trained(self) -> list[PolicyId]:
        runs = self.all_runs
        pairs = [(run, seed) for run in self.runs for seed in self.seeds]
        pairs += [(extra.run, extra.seed) for extra in self.extra.seeds.values()]
        return [PolicyId(job_key(run, seed), run, seed, runs[run].model) for run, seed in pairs]

    @property
    def policies(self) -> list[PolicyId]:
        several = len(self.models) > 1
        starts = [
            PolicyId(job_key(BASE, model), f"{BASE}_{model}" if several else BASE, None, model)
            for model in self.models
        ]
        trained = {policy.key: policy for policy in self.trained}
        steps = [
            policy._replace(key=key, run=f"{policy.run}:{kept.step}", step=kept.step)
            for key, kept in self.extra.steps.items()
            for policy in [trained[kept.policy]]
        ]
        return [*starts, *trained.values(), *steps]

    @property
    def run_names(self) -> list[str]:
        """What is sampled and compared unless a command says: the start models, then the runs."""
        return list(dict.fromkeys(policy.run for policy in self.policies if policy.step is None))

    @property
    def evaluated(self) -> list[tuple[PolicyId, str]]:
        """Each policy with each data set that it is sampled on."""
        policies = {policy.key: policy for policy in self.policies}
        pairs = [(policy, data) for policy in policies.values() for data in self.benchmarks]
        return pairs + [(policies[r.policy], r.data) for r in self.extra.rollouts.values()]

    def judging(self, name: str) -> GraderSettings | None:
        return self.data[name].judging(self.grading)

    def capped(self, settings: Limited, model: str) -> Limited:
        cap = self.models[model].max_new_tokens or settings.max_new_tokens
        return settings.model_copy(update={"max_new_tokens": min(cap, settings.max_new_tokens)})

    def start_of(self, policy: PolicyId) -> tuple[str, int]:
        """For a run with `start_from`, that policy and its step; 0 if it is not known."""
        name, _, step = str(self.all_runs[policy.run].start_from).partition(":")
        last = self.all_runs[name].resolved().steps
        return job_key(name, str(policy.seed)), int(step or last or 0)

    def policies_of(self, run: str) -> list[PolicyId]:
        require("run", run, dict.fromkeys(policy.run for policy in self.policies))
        return [policy for policy in self.policies if policy.run == run]

    @model_validator(mode="before")
    @classmethod
    def _inherit(cls, raw: Any) -> Any:
        """A run states only where it differs from `train`, and a known data set from its entry."""
        if not isinstance(raw, dict):
            return raw
        if isinstance(data := raw.get("data"), dict):
            raw = raw | {"data": {name: with_known_settings(name, data[name]) for name in data}}
        defaults = raw["train"] if isinstance(raw.get("train"), dict) else {}

        def fill(section: Any) -> Any:
            if not isinstance(section, dict) or not isinstance(section.get("runs"), dict):
                return section
            runs = {
                name: inherited(defaults, own or {}) if isinstance(own, dict | None) else own
                for name, own in section["runs"].items()
            }
            return section | {"runs": runs}

        return fill(raw) | ({"extra": fill(raw["extra"])} if "extra" in raw else {})

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_training()
        self._check_extra()
        self._check_starts()
        self._check_selection()
        self._check_comparison()
        self._check_data()
        return self

    def _check_training(self) -> None:
        for name, model in self.models.items():
            if model.warm_start:
                where = f"models.{name}.warm_start.data"
                self._check_training_data(where, model.warm_start.data)
                if not isinstance(self.data[model.warm_start.data], MazeData):
                    raise ValueError(f"{where}: a warm start needs maze data")
        if len(self.runs) * len(self.seeds) > MAX_TRAINED:
            raise ValueError(f"runs × seeds is over the limit of {MAX_TRAINED:,}")
        sections = {"train": self.train} if self.train else {}
        sections |= {f"runs.{name}": run for name, run in self.all_runs.items()}
        for where, run in sections.items():
            require("model", run.model, self.models, f"{where}.model")
            self._check_training_data(f"{where}.data", run.data)
            for name in run.eval_data:
                require("data set", name, self.data, f"{where}.eval_data")
        for name in self.all_runs:
            if name in (BASE, *(f"{BASE}_{model}" for model in self.models)):
                raise ValueError(f"runs.{name}: this name stands for a start model")

    def _check_training_data(self, where: str, name: str) -> None:
        require("data set", name, self.data, where)
        if self.data[name].count and self.data[name].split == "test":
            kind = "mazes" if isinstance(self.data[name], MazeData) else "problems"
            raise ValueError(f"{where}: '{name}' holds test {kind}, which are kept out of training")

    def _check_data(self) -> None:
        for name in self.drift:
            require("data set", name, self.data, "drift")
        graded = {*self.benchmarks, *self.select.best_on, *self.drift}
        graded |= {name for run in self.all_runs.values() for name in (run.data, *run.eval_data)}
        for name, data in self.data.items():
            if not isinstance(data, Dataset):
                continue
            if data.problem_settings.task == "synlogic" and name in graded and not data.verifiers:
                raise ValueError(f"data.{name}.verifiers: {NEEDS_VERIFIERS}")
            if data.max_prompt_tokens:
                model = data.tokenizer or self.default_model
                require("model", model, self.models, f"data.{name}.tokenizer")
                if self.models[model].warm_start:
                    raise ValueError(
                        f"data.{name}.tokenizer: name a pretrained model to count tokens with, "
                        "or set max_prompt_tokens to null"
                    )

    def _check_extra(self) -> None:
        for name in self.extra.runs:
            if name in self.runs:
                raise ValueError(f"extra.runs.{name}: also under runs; delete one of the two")
        for key, seed in self.extra.seeds.items():
            where = f"extra.seeds.{key}"
            require("run", seed.run, self.all_runs, where)
            planned = seed.run in self.runs and seed.seed in self.seeds
            _check_extra_key(where, key, job_key(seed.run, seed.seed), planned)
        for key, kept in self.extra.steps.items():
            where = f"extra.steps.{key}"
            require("policy", kept.policy, [p.key for p in self.trained], where)
            _check_extra_key(where, key, step_key(kept.policy, kept.step), planned=False)
        for key in self.runtime.servers:
            require("policy", key, [p.key for p in self.policies], "runtime.servers")
        for key, rollout in self.extra.rollouts.items():
            where = f"extra.rollouts.{key}"
            require("policy", rollout.policy, [p.key for p in self.policies], where)
            require("data set", rollout.data, self.data, where)
            planned = rollout.data in self.benchmarks
            _check_extra_key(where, key, job_key(rollout.policy, rollout.data), planned)

    def _check_starts(self) -> None:
        earlier: set[str] = set()
        for policy in self.trained:
            if start := self.all_runs[policy.run].start_from:
                where, name = f"runs.{policy.run}.start_from", start.partition(":")[0]
                require("run", name, self.all_runs, where)
                run, (parent, step) = self.all_runs[name].resolved(), self.start_of(policy)
                if parent not in earlier:  # `dvc repro` trains in this order
                    raise ValueError(f"{where}: list {name} before it, with seed {policy.seed}")
                if run.model != policy.model:
                    raise ValueError(f"{where}: {name} has the model {run.model}; give this one it")
                if not step or (start == name and self.select.best_on):
                    raise ValueError(f"{where}: name one of its steps, as in {name}:200")
            earlier.add(policy.key)

    def _check_selection(self) -> None:
        for name in self.select.best_on:
            require("data set", name, self.data, "select.best_on")
        for run, baseline in self.select.not_after.items():
            for name in (run, baseline):
                require("run", name, self.all_runs, "select.not_after")
            if baseline in self.select.not_after:
                raise ValueError(f"select.not_after: {baseline} has a limit, and so cannot be one")
            keys = {policy.key for policy in self.trained}
            for p in self.trained:
                if p.run == run and job_key(baseline, str(p.seed)) not in keys:
                    raise ValueError(f"select.not_after: {baseline} lacks {run}'s seed {p.seed}")

    def _check_comparison(self) -> None:
        for name in self.benchmarks:
            require("data set", name, self.data, "benchmarks")
        if self.compare.baseline:
            require("run", self.compare.baseline, self.run_names, "compare.baseline")
        for name in self.compare.runs or []:
            require("run", name, self.run_names, "compare.runs")
        for name in (*self.compare.pairs, *self.compare.pairs.values()):
            require("run", name, self.run_names, "compare.pairs")
        for average, names in self.compare.averages.items():
            for name in names:
                require("benchmark", name, self.benchmarks, f"compare.averages.{average}")
        for key, value in (("k", max(self.compare.k or [1])), ("m", self.compare.m or 1)):
            if value > self.rollout.n:
                raise ValueError(f"compare.{key}: {value} exceeds rollout.n, {self.rollout.n}")


def inherited(defaults: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """`steps` overrides `epochs`, so a run that sets its epochs does not inherit steps."""
    return defaults | ({"steps": None} if own.get("epochs") else {}) | own


def require(kind: str, name: str, known: Collection[str], where: str = "") -> None:
    if name not in known:
        place = f"{where}: " if where else ""
        raise InputError(f"{place}there is no {kind} called '{name}'. {suggest(name, known)}")


def _check_extra_key(where: str, key: str, expected: str, planned: bool) -> None:
    if key != expected:
        raise ValueError(f"{where}: this entry's key must be '{expected}'")
    if planned:
        raise ValueError(f"{where}: runs, seeds and benchmarks cover this job; delete the entry")
