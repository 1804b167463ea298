"""What is graded, and what comes of it."""

import json
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import Literal, NamedTuple

from fgrpo.formats.problems import Problem, question_of
from fgrpo.formats.transcripts import Transcript
from fgrpo.tasks.thinking import UNOPENED, Thinking

FIELDS = {"reward": float, "correct": bool, "extracted": str, "status": str}
"""The fields of a verdict that are stored, with their types."""
DETAILS = "details"
"""The further field that is stored under a user's reward."""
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
    transcript: Transcript | None = None
    """Of an episode with many turns. `response` is then its final reply."""

    @classmethod
    def of(cls, problem: Problem, thinking: Thinking = UNOPENED) -> "Attempt":
        """An attempt at this problem that has no response yet."""
        gold = (problem.problem_id, problem.task, problem.answer, json.dumps(problem.metadata))
        return cls(*gold, "", question=question_of(problem.prompt), thinking=thinking)

    def answered(
        self, response: str, stopped: bool = True, transcript: Transcript | None = None
    ) -> "Attempt":
        # Far quicker than _replace.
        return Attempt(*self[:4], response, stopped, *self[6:-1], transcript)


class Verdict(NamedTuple):
    reward: float
    correct: bool
    extracted: str | None = None
    """The answer that was found in the response; for an error, its message."""
    status: Literal["graded", "timeout", "error"] = "graded"
    details: str | None = None
    """As JSON, the other keys of the dicts that a user's functions returned."""
    shaping: tuple[float, ...] = ()
    """Each shaping function's unweighted value, in order. They are not part of `reward`."""


def detail_means(details: Iterable[str | None]) -> dict[str, float]:
    """Each number among verdicts' details, as `reward_<key>`: its mean over those that have it."""
    found = defaultdict(list)
    for text in filter(None, details):
        for key, value in json.loads(text).items():
            if isinstance(value, int | float):
                found[f"reward_{key}"].append(value)
    return {name: fmean(found[name]) for name in sorted(found)}
