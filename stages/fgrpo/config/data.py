"""The entries of the `data` section: where problems come from."""

from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, field_validator, model_validator

from fgrpo.config.base import Distinct, PositiveInt, Seed, Settings, Text
from fgrpo.config.grading import Function, GraderSettings, Grading, Rubric, Shaped
from fgrpo.config.names import Name
from fgrpo.user_code import checked_reference, file_of

BY_TASK = "default"
MAX_GENERATED, MAX_MAZE_CELLS = 10**7, 10**9
_NOT_TEMPLATE_OPTIONS = {
    *("add_generation_prompt", "chat_template", "conversation", "messages", "tokenize"),
    *("continue_final_message", "return_assistant_tokens_mask", "return_dict", "return_tensors"),
}


class MazeData(Shaped):
    task: Literal["maze"]
    """Generated mazes, each with one path from the top left to the bottom right."""
    split: Literal["train", "test"]
    """A maze's content decides its split, so the two never overlap."""
    count: PositiveInt
    """How many mazes. With `skip`, up to 10 million, and 10⁹ cells in all."""
    size: Annotated[int, Field(ge=3, le=256)] = 4
    """The number of cells along each side, up to 256."""
    skip: Annotated[int, Field(ge=0)] = 0
    """Leave out the first mazes, so that two entries can hold different ones."""
    seed: Seed = 0
    """Decides which mazes are drawn."""

    @property
    def problem_settings(self) -> Self:
        return self.with_defaults(*Shaped.model_fields)

    @property
    def many_turns(self) -> bool:
        return False

    def judging(self, grading: Grading) -> None:
        """No grading setting can change a maze's verdict."""

    @model_validator(mode="after")
    def _check_amount(self) -> Self:
        if self.skip + self.count > (most := min(MAX_GENERATED, MAX_MAZE_CELLS // self.size**2)):
            raise ValueError(f"count and skip are over the limit of {most:,} mazes of this size")
        return self


class ProblemSettings(Settings):
    """The settings that decide a data set's prompts and golds."""

    source: Text | None = None
    """A known name, such as `math500`, or a hub id."""
    file: Text | None = None
    """A file or a data set folder, read in place of the hub."""
    subset: Text | None = None
    """A hub data set's configuration, or a workbook's sheet."""
    split: Text | None = None
    """A hub data set's split; needed where it has several."""
    revision: Text | None = None
    """A hub data set's branch, tag or commit."""
    task: Text | None = None
    """`math`, `choice`, `code`, `ifeval`, `synlogic`, `countdown`, `reasoning_gym` or `custom`. By
    default found from the columns."""
    problem_column: Text | None = None
    """Where the question is; by default `problem`, `question`, `prompt` or `messages`."""
    answer_column: Text | None = None
    """Where the gold is, if not under a usual name. Dots reach inside a struct."""
    skip: Annotated[int, Field(ge=0)] = 0
    """Leave out the first rows, so that two entries can split one file."""
    limit: PositiveInt | None = None
    """Read only this many rows, after the first `skip`."""
    system_prompt: Text | None = BY_TASK
    """`default` is the task's own, and `null` adds none. A row's own system message stays unless
    you give a text."""
    template: dict[str, bool | int | str] = Field(default_factory=dict)
    """Options for the model's chat template."""
    max_prompt_tokens: PositiveInt | None = None
    """Drop prompts that are longer than this, chat template included."""
    tokenizer: Name | None = None
    """The model that counts those tokens; by default the one under `train`."""
    encoding: Text | None = None
    """A text file's encoding, such as `cp1250`. By default UTF-8. A byte-order mark overrules
    it."""
    prompt_template: Text | None = None
    """Jinja that builds the prompt from a row's columns, as in `{{ context }} {{ question }}`."""
    chat: bool = True
    """False sends the prompt as raw text, with no chat template, as base models need."""
    stop: Annotated[list[Text], Distinct] = Field(default_factory=list)
    """Strings that end a response, such as `</answer>`."""
    first_option: Literal[0, 1] | None = None
    """Where a multiple-choice gold is a position, the number of the first option."""
    count: Annotated[int, Field(ge=1, le=MAX_GENERATED)] | None = None
    """Generate this many problems of `task`, or seeds for `environment`, in place of reading a
    file; up to 10 million. `split` is then `train` or `test`, which never overlap."""
    seed: Seed = 0
    """Decides which problems are generated."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The generator's own settings, such as Countdown's `numbers` or reasoning-gym's
    `generator`."""
    tools: Annotated[list[Text], Distinct] = Field(default_factory=list)
    """Functions that the model may call, as `file.py:name`. `python` runs code in the sandbox."""
    environment: Function | None = None
    """A class that answers the model's turns, as `file.py:Class`, in gym style or in TRL's."""
    max_turns: PositiveInt | None = None
    """The model's turns in one episode. By default only `max_new_tokens` limits them."""

    @property
    def many_turns(self) -> bool:
        return bool(self.tools or self.environment)

    @property
    def episode_files(self) -> list[str]:
        """The files of the tools and the environment."""
        return sorted(set(filter(None, map(file_of, [*self.tools, self.environment or ""]))))

    @field_validator("tools")
    @classmethod
    def _named_apart(cls, tools: list[str]) -> list[str]:
        names = [t if t == "python" else checked_reference(t).rpartition(":")[2] for t in tools]
        if len(set(names)) < len(names):
            raise ValueError("two tools have the same name")
        return tools

    @field_validator("prompt_template")
    @classmethod
    def _compiles(cls, source: str | None) -> str | None:
        if source:
            from fgrpo.formats.templates import compiled  # Jinja is slow to load

            compiled(source)
        return source

    @field_validator("template")
    @classmethod
    def _only_options(cls, options: dict[str, Any]) -> dict[str, Any]:
        if taken := sorted(_NOT_TEMPLATE_OPTIONS & set(options)):
            raise ValueError(f"{taken[0]} is set by fgrpo, and is not a template option")
        return options


class Dataset(ProblemSettings, Rubric, Shaped):
    @property
    def problem_settings(self) -> ProblemSettings:
        fields = {name: getattr(self, name) for name in ProblemSettings.model_fields}
        return ProblemSettings.model_validate(fields | ({"task": "custom"} if self.reward else {}))

    def judging(self, grading: Grading) -> GraderSettings:
        return GraderSettings(
            **self.model_dump(include=set(Rubric.model_fields)), **grading.model_dump()
        )

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.count:
            seeds = self.environment and self.task in (None, "custom")
            split = self.split or ("train" if seeds else None)
            if not (self.task or seeds) or split not in ("train", "test"):
                raise ValueError("generated problems need task, and split: train or test")
            if seeds and self.options:
                raise ValueError("options go with a task that generates problems")
            if self.source or self.file or (self.reward and not seeds):
                raise ValueError(
                    "count generates problems, so it takes no file, source or reward; use limit "
                    "to read fewer rows"
                )
            if self.skip + self.count > MAX_GENERATED:
                raise ValueError(f"count and skip are over the limit of {MAX_GENERATED:,}")
        elif self.seed or self.options:
            raise ValueError("seed and options go with count")
        elif not self.source and not self.file:
            raise ValueError("give file, or source (a hub id or a name such as math500)")
        scaled = self.reward_range != [0, 1] or self.threshold is not None
        if scaled and not (self.reward or self.environment):
            raise ValueError("reward_range and threshold go with reward or environment")
        if self.max_turns and not self.many_turns:
            raise ValueError("max_turns goes with tools or environment")
        if self.task == "custom" and not self.reward:
            raise ValueError("a custom task needs reward: my_file.py:function")
        return self


def _variant(entry: Any) -> str:
    """Mazes with an environment or tools are generated as any other task's problems are."""
    given = entry if isinstance(entry, dict) else getattr(entry, "__dict__", {})
    plain = not (given.get("environment") or given.get("tools"))
    return "MazeData" if given.get("task") == "maze" and plain else "Dataset"


Data = Annotated[
    Annotated[MazeData, Tag("MazeData")] | Annotated[Dataset, Tag("Dataset")],
    Discriminator(_variant),
]
