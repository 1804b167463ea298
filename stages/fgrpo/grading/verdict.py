"""What is graded, and what comes of it."""

import json
from typing import Literal, NamedTuple

from fgrpo.formats.problems import Problem, question_of
from fgrpo.tasks.thinking import UNOPENED, Thinking

FIELDS = {"reward": float, "correct": bool, "extracted": str, "status": str}
"""The fields of a verdict that are stored, with their types."""
STORED = "stored_verdict"
"""The column in which samples that stopped early keep the verdicts that made them stop."""
THINKING = "thinking"
"""The column in which samples keep their prompt's `Thinking`, so grading needs no tokenizer."""


class Attempt(NamedTuple):
    """A response, with all that is needed to grade it."""

    problem_id: str
    task: str
    answer: str
    metadata: str
    """The problem's metadata, as JSON."""
    response: str
    stopped: bool = True
    prompt: str = "[]"
    token_ids: tuple[int, ...] = ()
    """Only shaping reads these two. The prompt is its messages, as JSON."""
    question: str = ""
    thinking: Thinking = UNOPENED

    @classmethod
    def of(cls, problem: Problem, thinking: Thinking = UNOPENED) -> "Attempt":
        """An attempt at this problem that has no response yet."""
        gold = (problem.problem_id, problem.task, problem.answer, json.dumps(problem.metadata))
        return cls(*gold, "", question=question_of(problem.prompt), thinking=thinking)

    def answered(self, response: str, stopped: bool = True) -> "Attempt":
        return Attempt(*self[:4], response, stopped, *self[6:])  # far quicker than _replace


class Verdict(NamedTuple):
    reward: float
    correct: bool
    extracted: str | None = None
    """The answer that was found in the response; for an error, its message."""
    status: Literal["graded", "timeout", "error"] = "graded"
    shaping: tuple[float, ...] = ()
    """Each shaping function's unweighted value, in order. They are not part of `reward`."""
