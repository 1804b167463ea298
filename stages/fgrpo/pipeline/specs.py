"""A spec is one job: all that decides its result, and nothing else.

Code enters through `version`. Raise it when a change alters the stage's results.
"""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from fgrpo.config.base import Settings
from fgrpo.config.compare import Compare
from fgrpo.config.data import MazeData, ProblemSettings
from fgrpo.config.grading import GraderSettings
from fgrpo.config.models import Model
from fgrpo.config.rollout import Eval, Rollout, Sampling
from fgrpo.config.theory import Drift, Simulation
from fgrpo.config.train import Train
from fgrpo.errors import InputError
from fgrpo.files import to_json
from fgrpo.pipeline import layout
from fgrpo.pipeline.keys import written


class BaseSpec(Settings):
    stage: str
    version: int
    key: str
    inputs: dict[str, str] = Field(default_factory=dict)
    """Other jobs' artifacts, by role."""
    sources: dict[str, str] = Field(default_factory=dict)
    """The user's own files and folders, with their checksums."""
    outputs: dict[str, str]

    @property
    def name(self) -> str:
        return self.stage if self.stage in ("overlap", "compare") else f"{self.stage}@{self.key}"

    @property
    def path(self) -> str:
        return layout.spec(self.stage, self.key)

    @property
    def manifest(self) -> str:
        return layout.manifest(self.stage, self.key)

    def text(self) -> str:
        return to_json(written(self))


class PrepareSpec(BaseSpec):
    stage: Literal["prepare"] = "prepare"
    version: int = 1
    data: MazeData | ProblemSettings
    tokenizer: Model | None = None


class OverlapSpec(BaseSpec):
    stage: Literal["overlap"] = "overlap"
    version: int = 1
    training: list[str]
    benchmarks: list[str]
    """Both hold keys of `inputs`."""


class StartSpec(BaseSpec):
    stage: Literal["start"] = "start"
    version: int = 1
    model: Model


class TrainSpec(BaseSpec):
    stage: Literal["train"] = "train"
    version: int = 1
    train: Train
    seed: int
    judging: GraderSettings | None
    eval_judging: dict[str, GraderSettings | None] = Field(default_factory=dict)
    """For each of `train.eval_data`, whose inputs are `prompts/<data>` and `golds/<data>`."""


class ValidateSpec(BaseSpec):
    stage: Literal["validate"] = "validate"
    version: int = 1
    rollout: Rollout
    eval: Eval
    judging: GraderSettings | None


class SelectSpec(BaseSpec):
    stage: Literal["select"] = "select"
    version: int = 1
    step: int | None = None
    """This checkpoint, whatever its score."""
    scores: list[str] = Field(default_factory=list)
    limit_scores: list[str] = Field(default_factory=list)
    """Keys of `inputs`: for `checkpoints`, and for `limit`, the run that caps the step."""


class RolloutSpec(BaseSpec):
    stage: Literal["rollout"] = "rollout"
    version: int = 1
    rollout: Rollout
    policy: str


class EvalSpec(BaseSpec):
    stage: Literal["eval"] = "eval"
    version: int = 1
    eval: Eval
    judging: GraderSettings | None
    benchmark: str
    seed: int | None


class CompareSpec(BaseSpec):
    stage: Literal["compare"] = "compare"
    version: int = 1
    compare: Compare
    runs: dict[str, list[str]]
    """Each run's evaluations, as keys of `inputs`. The first run is the baseline."""
    steps: dict[str, list[str]] = Field(default_factory=dict)
    """Each trained run's tables of per-step metrics, one a seed, as keys of `inputs`."""
    drift: dict[str, list[str]] = Field(default_factory=dict)
    """Each trained run's drift measurements, as keys of `inputs`."""


class RareSpec(BaseSpec):
    stage: Literal["rare"] = "rare"
    version: int = 1
    drift: Drift
    sampling: Sampling
    eval: Eval
    judging: GraderSettings | None


class DriftSpec(BaseSpec):
    stage: Literal["drift"] = "drift"
    version: int = 1
    data: str


class SimulateSpec(BaseSpec):
    stage: Literal["simulate"] = "simulate"
    version: int = 1
    simulation: Simulation


Spec = (
    PrepareSpec
    | OverlapSpec
    | StartSpec
    | TrainSpec
    | ValidateSpec
    | SelectSpec
    | RolloutSpec
    | EvalSpec
    | RareSpec
    | DriftSpec
    | SimulateSpec
    | CompareSpec
)
_ADAPTER: TypeAdapter[Spec] = TypeAdapter(Annotated[Spec, Field(discriminator="stage")])


def parse_spec(text: str | bytes) -> Spec:
    return _ADAPTER.validate_json(text)


def read_spec(path: Path) -> Spec:
    try:
        spec = parse_spec(path.read_bytes())
    except (OSError, ValidationError):
        raise InputError(f"{path} is not a job's spec. `fgrpo plan` writes them.") from None
    if spec.version != type(spec).model_fields["version"].default:
        raise InputError(f"{path} was planned by another version of fgrpo. Run `fgrpo plan`.")
    return spec
