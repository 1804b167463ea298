"""How answers are judged: a data set's part, and the `grading` section."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from fgrpo.config.base import Distinct, Positive, Settings, Text
from fgrpo.user_code import checked_reference, file_of

Function = Annotated[str, AfterValidator(checked_reference)]

NEEDS_VERIFIERS = (
    "SynLogic is graded by its official verifiers. Clone https://github.com/MiniMax-AI/SynLogic "
    "and give the folder as `verifiers`"
)


class Rubric(Settings):
    """All of a data set's settings that decide its verdicts."""

    plain_number: bool = False
    """Count only a worked-out number, and no expression such as `2^{10}` for 1024."""
    e_notation: bool = True
    """Read 4.5e33 as a number, and compare tiny numbers by relative error."""
    loose: bool = False
    """IFEval's loose accuracy in place of its strict one."""
    verifiers: Text | None = None
    """A checkout of SynLogic."""
    reward: Function | None = None
    """Your own reward function, as `file.py:name`. TRL's and verl's work as they are."""
    reward_range: Annotated[list[float], Field(min_length=2, max_length=2)] = Field([0.0, 1.0])
    """The lowest and the highest value that `reward` or an `environment` gives."""
    threshold: float | None = None
    """The least reward that counts as correct; by default the top of the range."""
    math_grader: Literal["strict", "math-verify"] = "strict"
    """`math-verify` grades math with that library alone, as the paper did. It accepts more wrong
    answers, and ignores `e_notation`."""
    partial_credit: bool = False
    """Reward a program with the share of its tests that pass. Only passing all is correct."""
    program_seconds: Annotated[float, Field(gt=0, le=86_400)] = 10.0
    """A program's time limit, for all its asserts together or for each input."""
    program_memory_gb: Annotated[float, Field(ge=0.1, le=1024)] = 1.0
    """The address space of a program."""
    packages: Annotated[list[Text], Distinct] = Field(["numpy"])
    """The installed packages that a program may import, beside the standard library."""

    @property
    def reward_file(self) -> str | None:
        return self.reward and file_of(self.reward)

    @model_validator(mode="after")
    def _check_reward(self) -> Self:
        wrong, correct = self.reward_range
        if self.plain_number and self.math_grader != "strict":
            raise ValueError("plain_number needs math_grader: strict")
        if wrong >= correct:
            raise ValueError("reward_range must be [lowest, highest]")
        if self.threshold is not None and not wrong < self.threshold <= correct:
            raise ValueError("threshold must lie above the bottom of reward_range, and within it")
        return self


class Shaping(Settings):
    reward: Function
    """A function as `file.py:name`, written like `reward`. It may return any number."""
    weight: float = 1.0
    """Its value is multiplied by this, and added to the reward in training."""

    @property
    def reward_file(self) -> str:
        return file_of(self.reward)


class Shaped(Settings):
    shaping: dict[Annotated[str, StringConstraints(pattern=r"^\w+$")], Shaping] = Field(
        default_factory=dict
    )
    """Named rewards that training adds, such as for format or length. The success rate, the focal
    weight and pass@k ignore them."""
    reward_inputs: Annotated[list[Text], Distinct] = Field(default_factory=list)
    """Files or folders that `reward` or `shaping` reads through a C library or another program.
    Editing one then trains and grades again. What Python opens is recorded without this."""


class Grading(Settings):
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 5.0
    """Seconds that a checker may spend on one response, or a tool or environment on one call."""
    memory_gb: Positive = 4.0
    """What one grading process may allocate."""
    sandbox: Literal["auto", "landlock", "bubblewrap", "none"] = "auto"
    """What contains a model's programs. `none` runs them as you, with your files and network."""


class GraderSettings(Rubric, Grading):
    """What a grader needs to know."""
