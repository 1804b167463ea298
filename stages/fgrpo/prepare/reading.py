"""One row to one problem."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from fgrpo.config.data import BY_TASK, ProblemSettings
from fgrpo.formats.problems import Chat, Problem, text_hash
from fgrpo.formats.record import Record, column_key, plain, unpacked
from fgrpo.formats.text import Warn
from fgrpo.prepare import misreadings
from fgrpo.tasks import columns
from fgrpo.tasks.registry import TASKS, detect_task
from fgrpo.tasks.task import Gold

_PREPARED = ("problem_id", "prompt", "template", "answer", "metadata")


class Row(NamedTuple):
    record: Record
    problem: Problem
    content: str
    """The same for rows that ask the same."""
    lost_turn: bool
    """Its last assistant turn was taken for the solution."""


def read_problems_from(
    records: Iterable[Record], settings: ProblemSettings, warn: Warn = lambda _: None
) -> list[Row]:
    """Refuses rows that would become another problem than their author meant."""
    rows = []
    for record in records:
        rows.append(row := read_row(record, settings))
        if row.problem.prompt and not settings.prompt_template:
            misreadings.refuse_left_out(record, row.problem)
        misreadings.refuse_answered(record, row.problem)
    misreadings.check_spelling([(record, p.task, p.answer) for record, p, *_ in rows], warn)
    if settings.system_prompt == BY_TASK:
        misreadings.check_raw_text([row.problem for row in rows], warn)
    if turns := sum(row.lost_turn for row in rows):
        warn(
            f"the last assistant turn of {turns:,} rows is taken for the solution, and is not in "
            "the prompt. To have the model continue it, call the column `prompt`."
        )
    return rows


def read_gold(record: Record, settings: ProblemSettings) -> tuple[str, Gold]:
    """The task and the gold, also of a row that has no prompt."""
    if (
        _is_prepared(record)
        and settings.task in (None, record.text("task"))
        and not settings.answer_column
    ):
        return record.text("task"), Gold(record.text("answer"), plain(record.mapping("metadata")))
    task = settings.task or detect_task(record)
    return task, TASKS[task].read_gold(record, settings)


def read_row(source: Record, settings: ProblemSettings) -> Row:
    record, prepared, lost_turn = source, _is_prepared(source), False
    if _is_conversation(source, settings):
        record, lost_turn = _split(source, settings)
        settings = settings.model_copy(update={"problem_column": "prompt"})
    elif prepared:
        own = {"chat": settings.chat and record.get("chat") is not False}
        stop = settings.stop or unpacked(record.get("stop"))
        stop = list(map(str, stop)) if isinstance(stop, list) else []
        settings = settings.model_copy(update=own | {"stop": stop})
    name, gold = read_gold(record, settings)
    task = TASKS[name]
    chat = (columns.read_prompt if prepared else task.read_prompt)(record, settings)
    content = text_hash("\n".join(message["content"] for message in chat))
    own_id = record.text("problem_id") or (task.id_column and record.text(task.id_column))
    template = {**task.template, **(plain(record.mapping("template")) if prepared else {})}
    default = task.system_prompt if settings.chat and not prepared else None
    problem = Problem(
        own_id or content,
        _with_system_prompt(chat, settings, default),
        name,
        *gold,
        template=template | settings.template,
        chat=settings.chat,
        stop=tuple(settings.stop),
    )
    return Row(source, problem, content, lost_turn)


def _is_conversation(record: Record, settings: ProblemSettings) -> bool:
    if settings.prompt_template or not record.has(columns.MESSAGES):
        return False
    if settings.problem_column:
        return column_key(settings.problem_column) == columns.MESSAGES
    return not any(map(record.has, columns.PROBLEM_COLUMNS))


def _split(record: Record, settings: ProblemSettings) -> tuple[Record, bool]:
    """A conversation as fine-tuning files hold it, into a prompt and, if true, a solution."""
    named = settings.model_copy(update={"problem_column": columns.MESSAGES})
    chat = columns.read_prompt(record, named)
    found: dict[str, Any] = {}
    if chat and chat[-1]["role"] == "assistant":
        reply = chat.pop()["content"].strip()
        bare = len(reply.split()) == 1 and not any(map(record.has, columns.ANSWER_COLUMNS))
        found = {"answer" if bare else columns.SOLUTION: reply}
    return record._replace(fields=found | record.fields | {"prompt": chat}), bool(found)


def _is_prepared(record: Record) -> bool:
    """As `fgrpo prepare --file` writes it."""
    task = record.get("task")
    return isinstance(task, str) and task in TASKS and all(map(record.has, _PREPARED))


def _with_system_prompt(chat: Chat, settings: ProblemSettings, default: str | None) -> Chat:
    """A row's own system message gives way only to one that the user sets."""
    own = bool(chat) and chat[0]["role"] == "system"
    text = settings.system_prompt
    if text == BY_TASK:
        text = None if own else default
    return [{"role": "system", "content": text}, *chat[own:]] if text and chat else chat
