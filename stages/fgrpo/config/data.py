"""The entries of the `data` section: where problems come from, and how answers are judged."""

from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, field_validator, model_validator

from fgrpo.config.base import Positive, PositiveInt, Seed, Settings, Text
from fgrpo.config.names import Name

BY_TASK = "default"
NEEDS_VERIFIERS = (
    "SynLogic is graded by its official verifiers. Clone https://github.com/MiniMax-AI/SynLogic "
    "and give the folder as `verifiers`"
)
_NOT_TEMPLATE_OPTIONS = {
    *("add_generation_prompt", "chat_template", "conversation", "messages", "tokenize"),
    *("continue_final_message", "return_assistant_tokens_mask", "return_dict", "return_tensors"),
}


class MazeData(Settings):
    task: Literal["maze"]
    split: Literal["train", "test"]
    """A maze's content decides its split, so the two never overlap."""
    count: PositiveInt
    size: Annotated[int, Field(ge=3)] = 4
    """Cells a side."""
    skip: Annotated[int, Field(ge=0)] = 0
    """Leave out the first mazes, which an entry with that `count` holds."""
    seed: Seed = 0


class ProblemSettings(Settings):
    """All that decides a data set's prompts and golds."""

    source: Text | None = None
    """A name in the catalogue, or a hub id."""
    file: Text | None = None
    """A file or a data set folder, read in place of the hub."""
    subset: Text | None = None
    split: Text | None = None
    revision: Text | None = None
    task: Literal["math", "choice", "ifeval", "synlogic", "custom"] | None = None
    """By default found from the columns."""
    problem_column: Text | None = None
    answer_column: Text | None = None
    skip: Annotated[int, Field(ge=0)] = 0
    limit: PositiveInt | None = None
    """Read only this many rows, after the first `skip`."""
    system_prompt: Text | None = BY_TASK
    template: dict[str, bool | int | str] = Field(default_factory=dict)
    """Options for the model's chat template."""
    max_prompt_tokens: PositiveInt | None = None
    tokenizer: Name | None = None
    """The model that counts those tokens; by default the one under `train`."""

    @field_validator("template")
    @classmethod
    def _only_options(cls, options: dict[str, Any]) -> dict[str, Any]:
        if taken := sorted(_NOT_TEMPLATE_OPTIONS & set(options)):
            raise ValueError(f"{taken[0]} is set by fgrpo, and is not a template option")
        return options


class Rubric(Settings):
    """All of a data set's settings that decide its verdicts."""

    plain_number: bool = False
    """Count only a worked-out number. math-verify alone accepts `26 + 15` for 41."""
    e_notation: bool = True
    """Read 4.5e33 as a number, and compare tiny numbers by relative error."""
    loose: bool = False
    """IFEval's loose accuracy in place of its strict one."""
    verifiers: Text | None = None
    """A checkout of SynLogic."""
    reward: Text | None = None
    """The user's own function, as `file.py:name`."""
    reward_range: Annotated[list[float], Field(min_length=2, max_length=2)] = Field([0.0, 1.0])
    threshold: float | None = None
    """The least reward that counts as correct; by default the top of the range."""

    @property
    def reward_file(self) -> str | None:
        return self.reward and self.reward.rpartition(":")[0]

    @model_validator(mode="after")
    def _check_reward(self) -> Self:
        wrong, correct = self.reward_range
        if self.reward and not (self.reward_file and self.reward.rpartition(":")[2].isidentifier()):
            raise ValueError(f"reward must look like my_file.py:function, not {self.reward!r}")
        if not self.reward and (self.reward_range != [0, 1] or self.threshold is not None):
            raise ValueError("reward_range and threshold go with reward")
        if wrong >= correct:
            raise ValueError("reward_range must be [lowest, highest]")
        if self.threshold is not None and not wrong < self.threshold <= correct:
            raise ValueError("threshold must lie above the bottom of reward_range, and within it")
        return self


class Grading(Settings):
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 5.0
    """Seconds that a checker may spend on one response."""
    memory_gb: Positive = 4.0
    """What one grading process may allocate."""


class GraderSettings(Rubric, Grading):
    """What a grader needs to know."""


class Dataset(ProblemSettings, Rubric):
    @property
    def origin(self) -> ProblemSettings:
        fields = {name: getattr(self, name) for name in ProblemSettings.model_fields}
        return ProblemSettings.model_validate(fields | ({"task": "custom"} if self.reward else {}))

    def judging(self, grading: Grading) -> GraderSettings:
        return GraderSettings(
            **self.model_dump(include=set(Rubric.model_fields)), **grading.model_dump()
        )

    @model_validator(mode="after")
    def _check_origin(self) -> Self:
        if not self.source and not self.file:
            raise ValueError("give file, or source (a hub id or a name such as math500)")
        if self.task == "custom" and not self.reward:
            raise ValueError("a custom task needs reward: my_file.py:function")
        return self


def _variant(entry: Any) -> str:
    task = entry.get("task") if isinstance(entry, dict) else getattr(entry, "task", None)
    return "MazeData" if task == "maze" else "Dataset"


Data = Annotated[
    Annotated[MazeData, Tag("MazeData")] | Annotated[Dataset, Tag("Dataset")],
    Discriminator(_variant),
]
