"""How answers are judged: a data set's part, and the `grading` section."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from fgrpo.config.base import Positive, Settings, Text

NEEDS_VERIFIERS = (
    "SynLogic is graded by its official verifiers. Clone https://github.com/MiniMax-AI/SynLogic "
    "and give the folder as `verifiers`"
)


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
