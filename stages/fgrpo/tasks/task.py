"""What every task provides: a way to read its rows, and a way to judge a response."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from fgrpo.config.data import ProblemSettings
from fgrpo.config.grading import GraderSettings
from fgrpo.formats.problems import Chat
from fgrpo.formats.record import Record
from fgrpo.tasks.columns import PROBLEM_COLUMNS

MATH_PROMPT = r"Please reason step by step, and put your final answer within \boxed{}."


def has_prompt(record: Record, settings: ProblemSettings) -> bool:
    """Whether the row or the settings give one, so that the task need not."""
    named = settings.prompt_template or settings.problem_column
    return bool(named or any(map(record.has, PROBLEM_COLUMNS)))


def appended(chat: Chat, text: str) -> Chat:
    """With a paragraph added to the last user message."""
    last = max((i for i, m in enumerate(chat) if m["role"] == "user"), default=len(chat) - 1)
    return [
        m | {"content": f"{m['content']}\n\n{text}"} if i == last else m for i, m in enumerate(chat)
    ]


class Gold(NamedTuple):
    answer: str
    metadata: dict[str, Any]


class Judgement(NamedTuple):
    score: bool | float
    """Right or wrong, or a reward."""
    extracted: str | None = None
    """The answer that was found in the response."""
    correct: bool | None = None
    """Where the score does not decide it."""


class Checker(Protocol):
    def __call__(self, response: str, gold: Gold, /) -> Judgement:
        """An `InputError` stops the job. Any other exception is this response's `error`."""


@dataclass(frozen=True)
class Task:
    read_prompt: Callable[[Record, ProblemSettings], Chat]
    read_gold: Callable[[Record, ProblemSettings], Gold]
    make_checker: Callable[[GraderSettings, Path], Checker] | None
    """Given the workspace's root. It runs in a grading process, so heavy imports go inside.
    With none, the narrowed response must equal the gold."""
    narrow: Callable[[str], str] = str
    """Cuts a response down to the part that decides its verdict, so that more of them repeat.
    It runs with no deadline, and must take linear time."""
    needs_answer: bool = True
    reads_all: Callable[[GraderSettings], bool] = lambda _: False
    """Whether, with these settings, the checker gets the response without narrowing."""
    answers: Literal["one", "many", "none"] = "many"
    """Whether all correct answers are the same answer; `none` where `extracted` is no answer."""
    system_prompt: str | None = None
    template: Mapping[str, Any] = field(default_factory=dict)
    recognises: Callable[[Record], object] = lambda _: False
    """Whether a row that names no task is one of this task's."""
    columns: tuple[str, ...] = ()
    """Those that it reads beside the usual question and answer."""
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
