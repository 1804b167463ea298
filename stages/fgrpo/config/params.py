"""The whole of params.yaml: its sections, and the policies that they stand for."""

from typing import Annotated, Any, NamedTuple, Self, TypeVar

from pydantic import Field, model_validator

from fgrpo.config.base import Distinct, PositiveInt, Seed, Settings
from fgrpo.config.catalogue import with_known_settings
from fgrpo.config.compare import Compare
from fgrpo.config.consistency import check
from fgrpo.config.consistency import require as require
from fgrpo.config.data import Data
from fgrpo.config.grading import GraderSettings, Grading
from fgrpo.config.models import Model
from fgrpo.config.names import BASE, Name, job_key
from fgrpo.config.rollout import Eval, Rollout, Sampling
from fgrpo.config.runtime import Runtime
from fgrpo.config.theory import Drift, Simulation
from fgrpo.config.train import Select, Train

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
    """A start model has one only if it is in a list with a start model for each seed."""
    model: str
    step: int | None = None


class Params(Settings):
    data: Annotated[dict[Name, Data], Field(min_length=1)]
    """Named data sets."""
    models: Annotated[dict[Name, Model], Field(min_length=1)]
    """Named start models. In tables, one is called `base`, or `base_<name>` if there are several.
    Those in a `train.model` list count as one, with a seed each."""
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
    """How the work is done. Only a `dtype` other than `auto` can rerun a job."""
    extra: Extra = Extra()
    """Jobs that commands add beyond runs × seeds × benchmarks. Delete an entry to drop it."""

    @property
    def all_runs(self) -> dict[str, Train]:
        return self.runs | self.extra.runs

    @property
    def default_model(self) -> str:
        return self.train.models[0] if self.train else next(iter(self.models))

    @property
    def run_seeds(self) -> list[tuple[str, int]]:
        pairs = [(run, seed) for run in self.runs for seed in self.seeds]
        return pairs + [(extra.run, extra.seed) for extra in self.extra.seeds.values()]

    @property
    def graded(self) -> set[str]:
        """The data sets whose problems some job answers."""
        names = {*self.benchmarks, *self.select.best_on, *self.drift}
        names |= {rollout.data for rollout in self.extra.rollouts.values()}
        return names.union(*((*run.shares, *run.eval_data) for run in self.all_runs.values()))

    @property
    def trained(self) -> list[PolicyId]:
        runs = self.all_runs
        return [
            PolicyId(job_key(run, seed), run, seed, runs[run].model_of(seed))
            for run, seed in self.run_seeds
        ]

    @property
    def starts(self) -> list[PolicyId]:
        """The start models. Those of one list are the seeds of one run, named after the first."""
        listed: dict[str, tuple[str, int | None]] = {model: (model, None) for model in self.models}
        for train in filter(None, (self.train, *self.all_runs.values())):
            if isinstance(train.model, list) and all(listed[m][1] is None for m in train.model):
                listed |= {model: (train.model[0], seed) for seed, model in enumerate(train.model)}
        several = len({first for first, _ in listed.values()}) > 1
        return [
            PolicyId(job_key(BASE, model), f"{BASE}_{first}" if several else BASE, seed, model)
            for model, (first, seed) in listed.items()
        ]

    @property
    def policies(self) -> list[PolicyId]:
        trained = {policy.key: policy for policy in self.trained}
        steps = [
            policy._replace(key=key, run=f"{policy.run}:{kept.step}", step=kept.step)
            for key, kept in self.extra.steps.items()
            for policy in [trained[kept.policy]]
        ]
        return [*self.starts, *trained.values(), *steps]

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
        """The policy and step that a run's `start_from` names. The step is 0 if unknown."""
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
        check(self)
        return self


def inherited(defaults: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """`steps` overrides `epochs`, so a run that sets its epochs does not inherit steps."""
    return defaults | ({"steps": None} if own.get("epochs") else {}) | own
