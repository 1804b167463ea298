"""What is graded, and what comes of it."""

from typing import Literal, NamedTuple

FIELDS = {"reward": float, "correct": bool, "extracted": str, "status": str}
"""Those of a verdict that are stored."""
STORED = "stored_verdict"
"""A column of samples that stopped early. Graded again, they might show no reason to have."""


class Attempt(NamedTuple):
    problem_id: str
    task: str
    answer: str
    metadata: str
    """The problem's, as JSON."""
    response: str
    stopped: bool = True
    prompt: str = "[]"
    token_ids: tuple[int, ...] = ()
    """Only shaping reads these two. The prompt is its messages, as JSON."""


class Verdict(NamedTuple):
    reward: float
    correct: bool
    extracted: str | None = None
    """The answer that was found in the response; for an error, its message."""
    status: Literal["graded", "timeout", "error"] = "graded"
    shaping: tuple[float, ...] = ()
    """Unweighted, in the order of the grader's `shaping`. They are not part of `reward`."""
