"""What every task provides: a way to read its rows, and a way to judge a response."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from fgrpo.config.data import ProblemSettings
from fgrpo.config.grading import GraderSettings
from fgrpo.formats.problems import Chat
from fgrpo.formats.record import Record
from fgrpo.tasks.thinking import UNOPENED, Thinking

MATH_PROMPT = r"Please reason step by step, and put your final answer within \boxed{}."


class Gold(NamedTuple):
    """What a response is judged against."""

    answer: str
    metadata: dict[str, Any]
    question: str = ""
    thinking: Thinking = UNOPENED
    """The grader adds these two, from the prompt. They are not stored with a problem."""


class Judgement(NamedTuple):
    score: bool | float
    """Right or wrong, or a reward."""
    extracted: str | None = None
    """The answer that was found in the response."""
    correct: bool | None = None
    """Where the score does not decide it."""
    details: dict[str, Any] | None = None
    """The other keys of the dict that a user's function returned."""


Checker = Callable[[str, Gold], Judgement]
"""Given a response. An `InputError` stops the job; any other exception is that response's error."""


@dataclass(frozen=True)
class Task:
    read_prompt: Callable[[Record, ProblemSettings], Chat]
    read_gold: Callable[[Record, ProblemSettings], Gold]
    make_checker: Callable[[GraderSettings, Path], Checker] | None
    """Given the workspace's root. It runs in a grading process, so heavy imports go inside.
    With none, the narrowed response must equal the gold."""
    narrow: Callable[[str, str], str] = lambda reply, _: reply
    """Given a reply and the question, it keeps the part that decides the verdict, so that more
    replies repeat. It runs with no deadline, and must take linear time."""
    narrows: Callable[[str], bool] = lambda _: True
    """Whether `narrow` applies with this gold. If not, the checker gets the whole reply."""
    needs_answer: bool = True
    reads_all: Callable[[GraderSettings], bool] = lambda _: False
    """Whether, with these settings, the checker gets the whole response, thinking too."""
    answers: Literal["one", "many", "none"] = "many"
    """Whether all correct answers are the same answer; `none` where `extracted` is no answer."""
    system_prompt: str | None = None
    template: Mapping[str, Any] = field(default_factory=dict)
    recognises: Callable[[Record], object] = lambda _: False
    """Whether a row that names no task is one of this task's."""
    columns: tuple[str, ...] = ()
    """Those that it reads beside the usual question and answer."""
    id_column: str | None = None
    """Where a row that has no `problem_id` holds its id."""
    cuts_at_stop: bool = False
    """Whether the gold's metadata holds the stop strings, as `stop`. It may bring its own."""
    shows_options: Callable[[Record], bool] = lambda _: False
    """Whether `read_prompt` itself lists this row's options."""
    latex: bool = False
    """Its answers are formulas. `prepare` checks their spelling, and grades each against itself."""
    gold_details: Callable[[dict[str, Any]], object] = lambda metadata: metadata
    """The part of the metadata in which copies of a problem must agree."""
    generate: Callable[[ProblemSettings], Iterator[dict[str, Any]]] | None = None
    """Endless rows, made from `seed` and `options`. They are then read like a file's."""
    make_plain: Callable[[Any], tuple[list[str], list[str], list[str]]] | None = None
    """Ids, prompts and golds that need no reading or cleaning, for data sets of millions."""
    draw: Callable[[str, str], str] | None = None
    """A picture of a response to a prompt, for `fgrpo inspect`."""
    legend: str = ""
    """What the picture's signs mean."""
    extra: str | None = None
    """The extra of this package that it needs."""
    lacks: Callable[[], str | None] = lambda: None
    """What else it needs and this machine lacks, with the remedy. It must be quick."""
    version: int = 1
    """When its verdicts change, set this above every task's. Stored samples are then regraded."""
