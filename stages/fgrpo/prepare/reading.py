"""One row to one problem."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from fgrpo.config.data import BY_TASK, ProblemSettings
from fgrpo.errors import InputError
from fgrpo.formats.problems import Chat, Problem, text_hash
from fgrpo.formats.record import Record, plain, unpacked
from fgrpo.tasks import columns
from fgrpo.tasks.registry import TASKS, detect_task
from fgrpo.tasks.task import Gold

_PREPARED = ("problem_id", "prompt", "template", "answer", "metadata")


class Row(NamedTuple):
    record: Record
    problem: Problem
    content: str
    """The same for rows that ask the same."""


def read_problems_from(records: Iterable[Record], settings: ProblemSettings) -> list[Row]:
    rows = [_read_row(record, settings) for record in records]
    _refuse_decimal_commas(rows)
    return rows


def read_gold(record: Record, settings: ProblemSettings) -> tuple[str, Gold]:
    """The task and the gold, also of a row that has no prompt."""
    if (
        _is_prepared(record)
        and settings.task in (None, record.text("task"))
        and not settings.answer_column
    ):
        return record.text("task"), Gold(record.text("answer"), _mapping(record, "metadata"))
    task = settings.task or detect_task(record)
    return task, TASKS[task].read_gold(record, settings)


def _read_row(record: Record, settings: ProblemSettings) -> Row:
    name, gold = read_gold(record, settings)
    task, prepared = TASKS[name], _is_prepared(record)
    chat = columns.read_prompt(record, settings) if prepared else task.read_prompt(record, settings)
    content = text_hash("\n".join(message["content"] for message in chat))
    own_id = record.text("problem_id") or (record.text("key") if name == "ifeval" else "")
    template = {**task.template, **(_mapping(record, "template") if prepared else {})}
    problem = Problem(
        own_id or content,
        _with_system_prompt(chat, settings, None if prepared else task.system_prompt),
        name,
        *gold,
        template=template | settings.template,
    )
    return Row(record, problem, content)


def _is_prepared(record: Record) -> bool:
    """As `fgrpo prepare --file` writes it."""
    task = record.get("task")
    return isinstance(task, str) and task in TASKS and all(map(record.has, _PREPARED))


def _mapping(record: Record, name: str) -> dict[str, Any]:
    value = plain(unpacked(record.get(name)))
    return value if isinstance(value, dict) else {}


def _with_system_prompt(chat: Chat, settings: ProblemSettings, default: str | None) -> Chat:
    """A row's own system message gives way only to one that the user sets."""
    own = bool(chat) and chat[0]["role"] == "system"
    text = (
        (None if own else default) if settings.system_prompt == BY_TASK else settings.system_prompt
    )
    return [{"role": "system", "content": text}, *chat[own:]] if text and chat else chat


def _refuse_decimal_commas(rows: list[Row]) -> None:
    """A spreadsheet that writes semicolons also writes a half as 0,5, unless it shows points."""
    golds = [
        row for row in rows if row.record.delimiter in (";", "\t") and row.problem.task == "math"
    ]
    if any(re.fullmatch(r"-?\d*\.(?!\d{3}$)\d+", row.problem.answer) for row in golds):
        return
    for record, problem, _ in golds:
        # 58,500 is taken for thousands. Tabs are written everywhere, so only 0,5 is suspect there.
        start = r"(?![1-9]\d{0,2},\d{3}$)\d+" if record.delimiter == ";" else "0"
        if re.fullmatch(rf"-?{start},\d+([eE][+-]?\d+| ?%)?", problem.answer):
            raise InputError(
                f"{record.place}: the answer {problem.answer} could be a decimal or a list. "
                "Write a decimal with a point, or a list as `1, 2`."
            )
