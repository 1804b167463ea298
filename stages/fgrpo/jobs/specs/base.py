"""A spec is one job: all that decides its result, and nothing else."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from pydantic import BaseModel, Field

from fgrpo import layout
from fgrpo.config.base import Settings
from fgrpo.config.grading import GraderSettings, Grading
from fgrpo.config.names import JobKey
from fgrpo.config.params import Params
from fgrpo.config.train import Train
from fgrpo.files import digest, to_json
from fgrpo.jobs.specs.sources import UserFiles
from fgrpo.user_inputs.record import PACKAGE

PARENT = "parent/"
"""Before the role of each input of the run whose checkpoint a job reads."""
CHECKPOINT = "checkpoint"
"""Stands for that checkpoint among the job's checksums, since it has no fixed path."""
_GRADER = "timeout memory_gb plain_number e_notation loose verifiers reward reward_range threshold"
_MODEL = "source revision warm_start max_new_tokens"
_SAMPLING = "temperature top_p top_k max_new_tokens"
_ALWAYS_WRITTEN = {
    "": "stage version inputs sources tokenizer eval_judging step scores limit_scores steps drift",
    "compare": "baseline runs k m alpha pairs averages holm monte_carlo resamples underline"
    " overlap pair_by",
    "data": "source file subset split revision task problem_column answer_column skip limit"
    " system_prompt template max_prompt_tokens tokenizer",
    "MazeData": "size skip seed",
    "drift": "prompts samples share seed",
    "eval": "cut_off",
    "eval_judging": _GRADER,
    "judging": _GRADER,
    "model": _MODEL,
    "rollout": f"{_SAMPLING} n seed",
    "sampling": _SAMPLING,
    "simulation": "group_size gamma seeds objective optimizer steps lr actions correct",
    "tokenizer": _MODEL,
    "train": "method gamma advantage clip_low clip_high dual_clip aggregation entropy_bonus"
    " kl_penalty ds_positive ds_negative dynamic_sampling importance_cap steps epochs prompts"
    " group_size mini_batch_prompts temperature max_new_tokens cut_off lr match_gamma warmup_steps"
    " beta1 beta2 weight_decay max_grad_norm lora_rank lora_alpha checkpoint_steps"
    " keep_checkpoints eval_data eval_steps eval_samples",
    "warm_start": "layers width mlp heads steps batch lr seed",
}
"""By section or class, the settings that a spec holds even at their defaults. Never add to it."""


def written(value: Any, section: str = "") -> Any:
    """Settings as a spec holds them: without defaults, so that a new setting reruns nothing."""
    if isinstance(value, BaseModel):
        return {
            key: written(held, name)
            for name, key, always, default in _fields(type(value), section)
            if (held := getattr(value, name)) != default or always
        }
    if isinstance(value, dict):
        return {name: written(held, section) for name, held in value.items()}
    if isinstance(value, list | tuple):
        return [written(held, section) for held in value]
    return value


@cache
def _fields(kind: type[BaseModel], section: str) -> list[tuple[str, str, bool, Any]]:
    """Each setting's name, its key in a spec, whether it is always written, and its default."""
    always = (_ALWAYS_WRITTEN.get(kind.__name__) or _ALWAYS_WRITTEN.get(section, "")).split()
    return [
        (name, field.alias or name, name in always, field.get_default(call_default_factory=True))
        for name, field in kind.model_fields.items()
        if not field.exclude
    ]


class KnownSizes(Protocol):
    params: Params

    def count(self, data: str, /) -> int | None:
        """The number of problems in a data set, if it is known."""

    def checkpoints(self, train: Train, /) -> list[int]:
        """The steps whose checkpoints a finished run keeps, if they are known."""


class SampleCount(NamedTuple):
    samples: int | None = 0
    """None where the size of a data set is unknown."""
    max_new_tokens: int = 0

    @property
    def tokens(self) -> int | None:
        """The tokens if every response reaches the limit, which few do."""
        return self.samples and self.samples * self.max_new_tokens


class Checkpoint(Settings):
    """A step of a run, named by the run's recipe, so it is the same however far that run goes."""

    policy: str
    recipe: str = Field(alias="course")
    step: int
    dtype: str = "float32"


class LiveSettings(Settings):
    """Settings that a job reads as it runs. They are in no key, so changing them reruns nothing."""

    grading: Grading | None = None
    steps: list[int] = Field(default_factory=list)
    """The checkpoints that other jobs read."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls.model_validate_json((folder / layout.LIVE).read_bytes())
        except (FileNotFoundError, ValueError):
            return cls()


class Spec(Settings):
    module: ClassVar[str]
    """Its `run(spec, job)` does the job."""
    command: ClassVar[str]
    """The command that takes this spec as `--spec`."""
    key_form: ClassVar[str] = "{name}"
    listed_under: ClassVar[str | None] = None
    """The section of params.yaml that must list the last part of the key."""
    preparing: ClassVar[bool] = False
    """It brings in data or a model, so the check before long work comes after it."""
    indirect: ClassVar[bool] = False
    """dvc.yaml cannot name its inputs, so it depends on a file of their checksums."""
    uses_model: ClassVar[bool] = False
    distributed: ClassVar[bool] = False
    samples: ClassVar[bool] = False
    grades: ClassVar[bool] = False
    length_settings: ClassVar[tuple[str, ...]] = ()
    """The settings, in the section named after the stage, that only say how far the job goes."""

    stage: str
    version: int = 1
    """Stands for the code. Raise it when a change, as of a default, alters the stage's results."""
    key: str
    inputs: dict[str, str] = Field(default_factory=dict)
    """Other jobs' artifacts, by role."""
    sources: dict[str, str] = Field(default_factory=dict)
    """The user's own files and folders, with their checksums."""
    outputs: dict[str, str]
    checkpoint: Checkpoint | None = None
    """The checkpoint that the job reads. Its run need not have finished."""
    live: LiveSettings | None = Field(None, exclude=True)

    @classmethod
    def planned(cls, params: Params, sources: UserFiles) -> Iterator[Self]:
        """The jobs of this kind that the settings ask for."""
        raise NotImplementedError

    def sample_count(self, sizes: KnownSizes) -> SampleCount:
        return SampleCount()

    @property
    def parts(self) -> JobKey:
        return JobKey.parse(self.key, self.key_form)

    @property
    def name(self) -> str:
        return f"{self.stage}@{self.key}" if "{" in self.key_form else self.stage

    @property
    def path(self) -> str:
        return layout.spec(self.stage, self.key)

    @property
    def manifest(self) -> str:
        return layout.manifest(self.stage, self.key)

    @property
    def regrades(self) -> bool:
        """Whether the job can grade again without sampling again."""
        return self.grades and not self.samples

    def deciding(self, reads: Mapping[str, str]) -> dict[str, str]:
        """The reads whose change makes the job stale. A new package alone trains nothing again."""
        return {k: v for k, v in reads.items() if self.regrades or not k.startswith(PACKAGE)}

    def text(self) -> str:
        return to_json(written(self))

    def by_role(self, checksums: Mapping[str, str]) -> dict[str, str]:
        paths = self.inputs | {CHECKPOINT: CHECKPOINT}
        return {role: checksums[path] for role, path in paths.items() if path in checksums}

    def with_graders(self, change: Callable[[GraderSettings], GraderSettings]) -> Self:
        def changed(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: changed(held) for name, held in value.items()}
            return change(value) if isinstance(value, GraderSettings) else value

        return self.model_copy(update=changed(dict(self)))

    def effective(self) -> Self:
        """The spec with defaults in place of the settings that have no effect on its result."""

        def effective(grader: GraderSettings) -> GraderSettings:
            unused = [*Grading.model_fields] if self.samples else []
            unused += ["threshold"] if grader.threshold == grader.reward_range[1] else []
            return grader.with_defaults(*unused)

        return self.with_graders(effective)

    def canonical(self) -> str:
        """A text that is equal for two specs that spell one job in two ways."""
        return to_json(
            self._effective_with({path: os.path.normpath(path) for path in self.sources})
        )

    def recipe(self) -> str:
        """A digest that is equal for two jobs that differ only in name and in how far they go."""
        spec = self._effective_with(self.sources)
        section = {
            k: v for k, v in spec.get(self.stage, {}).items() if k not in self.length_settings
        }
        spec.update(dict.fromkeys(("key", "inputs", "outputs")))
        return digest(to_json(spec | {self.stage: section}))

    def _effective_with(self, names: Mapping[str, str]) -> dict[str, Any]:
        """`names` stand in for the paths of the sources, alone or in `file.py:function`."""
        text = json.dumps(written(self.effective()))
        for path, name in names.items():
            for end in '":':
                text = text.replace(json.dumps(path)[:-1] + end, json.dumps(name)[:-1] + end)
        return dict(json.loads(text))
