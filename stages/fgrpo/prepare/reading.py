"""One row to one problem, refusing rows that would become another than their author meant."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from fgrpo.config.data import BY_TASK, ProblemSettings
from fgrpo.errors import InputError
from fgrpo.formats.problems import Chat, Problem, text_hash
from fgrpo.formats.record import Record, column_key, plain, unpacked
from fgrpo.formats.text import Warn
from fgrpo.tasks import columns
from fgrpo.tasks.registry import TASKS, detect_task
from fgrpo.tasks.task import Gold

_PREPARED = ("problem_id", "prompt", "template", "answer", "metadata")
_PART = re.compile(
    r"(question_|problem_|reading_)?(body|passage|context|paragraph|article|document|story|scenario"
    r"|background|premise|hypothesis|fact|rule|clue|dialogue|stem|table|grid|image|input"
    r"|instruction)s?(_?\d|_text)?|(pre|post)_text|starter_code|numbers|nums"
)
_OPTIONS = re.compile(
    r"(answer_)?(option|choice|distractor|ending|incorrect_answer)s?(_?[a-j\d])?|op[a-e]"
)
_ODD = re.compile(r"\(\d+(\.\d+)?\)|\d[\d.,]*-|#[A-Z/0]+[!?]?|NaN|nan|n/a|N/A|NULL")
_COMMA = re.compile(r"-?(?![1-9]\d{0,2},\d{3}$)(\d+),\d+([eE][+-]?\d+| ?%)?")  # not 58,500


class Row(NamedTuple):
    record: Record
    problem: Problem
    content: str
    """A hash that is equal for rows that ask the same."""
    lost_turn: bool
    """Whether its last assistant turn was taken for the solution."""


def read_problems_from(
    records: Iterable[Record], settings: ProblemSettings, warn: Warn = lambda _: None
) -> list[Row]:
    """Refuses rows that would become another problem than their author meant."""
    rows, records = [], list(records)
    settings = by_own_tasks(records, settings)
    for record in records:
        rows.append(row := read_row(record, settings))
        if row.problem.prompt and not (settings.prompt_template or settings.environment):
            refuse_left_out(record, row.problem)
        refuse_answered(record, row.problem)
    check_spelling([(record, p.task, p.answer) for record, p, *_ in rows], warn)
    if settings.system_prompt == BY_TASK:
        check_raw_text([row.problem for row in rows], warn)
    if turns := sum(row.lost_turn for row in rows):
        warn(
            f"the last assistant turn of {turns:,} rows is taken for the solution, and is not in "
            "the prompt. To have the model continue it, call the column `prompt`."
        )
    return rows


def by_own_tasks(records: Iterable[Record], settings: ProblemSettings) -> ProblemSettings:
    """A reward grades every row, unless the rows name their tasks and only some are `custom`."""
    named = set()
    for record in records if settings.task == "custom" else ():
        if not isinstance(task := record.get("task"), str) or task not in TASKS:
            return settings
        named.add(task)
    return settings.model_copy(update={"task": None}) if named > {"custom"} else settings


def read_gold(record: Record, settings: ProblemSettings) -> tuple[str, Gold]:
    """The task and the gold, also of a row that has no prompt."""
    if (
        _is_prepared(record)
        and settings.task in (None, record.text("task"))
        and not settings.answer_column
        and (record.text("task") != "custom" or record.has("metadata.row"))
    ):
        task = record.text("task")
        gold = Gold(record.text("answer"), plain(record.mapping("metadata")))
    else:
        task = settings.task or detect_task(record, settings.answer_column)
        gold = TASKS[task].read_gold(record, settings)
    if TASKS[task].cuts_at_stop and settings.stop:
        gold.metadata["stop"] = settings.stop
    return task, gold


def read_row(source: Record, settings: ProblemSettings) -> Row:
    record, prepared, lost_turn = source, _is_prepared(source), False
    if _is_conversation(source, settings):
        record, lost_turn = _split(source, settings)
        settings = settings.model_copy(update={"problem_column": "prompt"})
    elif record.has(columns.GYM_PROMPT) and not columns.has_prompt(record, settings):
        settings = settings.model_copy(update={"problem_column": columns.GYM_PROMPT})
    elif prepared:
        own = {"chat": settings.chat and record.get("chat") is not False}
        stop = settings.stop or unpacked(record.get("stop"))
        stop = list(map(str, stop)) if isinstance(stop, list) else []
        settings = settings.model_copy(update=own | {"stop": stop})
    name, gold = read_gold(record, settings)
    task = TASKS[name]
    chat = (columns.read_prompt if prepared else task.read_prompt)(record, settings)
    template = {**task.template, **(plain(record.mapping("template")) if prepared else {})}
    if settings.chat and (tools := _tools(record)):
        template["tools"] = tools
    # Problems that are worded alike differ if their tests, their tools or their calls do.
    calls = [m["tool_calls"] for m in chat if "tool_calls" in m] + template.get("tools", [])
    others = gold.metadata.get("text_hash", "") + (str(calls) if calls else "")
    content = text_hash("\n".join(m["content"] for m in chat) + others)
    own_id = record.text("problem_id") or (task.id_column and record.text(task.id_column))
    default = task.system_prompt if settings.chat and not prepared else None
    problem = Problem(
        own_id or content,
        with_system_prompt(chat, settings, default),
        name,
        gold.answer,
        gold.metadata,
        template=template | settings.template,
        chat=settings.chat,
        stop=tuple(gold.metadata["stop"] if task.cuts_at_stop else settings.stop),
    )
    return Row(source, problem, content, lost_turn)


def _tools(record: Record) -> list[dict[str, Any]]:
    """The row's tool schemas. A column of that name that holds no objects is something else."""
    for name in ("tools", columns.GYM_PROMPT.replace("input", "tools")):
        if isinstance(listed := unpacked(record.get(name)), list) and any(
            isinstance(item, dict) for item in listed
        ):
            return columns.listed_functions(listed, f"{record.place}: '{name}'")
    return []


def _is_conversation(record: Record, settings: ProblemSettings) -> bool:
    if settings.prompt_template or not record.has(columns.MESSAGES):
        return False
    if settings.problem_column:
        return column_key(settings.problem_column) == columns.MESSAGES
    return not any(map(record.has, columns.PROBLEM_COLUMNS))


def _split(record: Record, settings: ProblemSettings) -> tuple[Record, bool]:
    """Splits a conversation into a prompt and a solution, and says whether it had one."""
    named = settings.model_copy(update={"problem_column": columns.MESSAGES})
    chat = columns.read_prompt(record, named)
    found: dict[str, Any] = {}
    if chat and chat[-1]["role"] == "assistant":
        reply = chat.pop()["content"].strip()
        bare = len(reply.split()) == 1 and not any(map(record.has, columns.ANSWER_COLUMNS))
        found = {"answer" if bare else columns.SOLUTION: reply}
    return record._replace(fields=found | record.fields | {"prompt": chat}), bool(found)


def _is_prepared(record: Record) -> bool:
    """Whether `fgrpo prepare --file` wrote this row."""
    task = record.get("task")
    return isinstance(task, str) and task in TASKS and all(map(record.has, _PREPARED))


def with_system_prompt(chat: Chat, settings: ProblemSettings, default: str | None) -> Chat:
    """A row's own system message gives way only to one that the user sets."""
    own = bool(chat) and chat[0]["role"] == "system"
    text = settings.system_prompt
    if text == BY_TASK:
        text = None if own else default
    return [{"role": "system", "content": text}, *chat[own:]] if text and chat else chat


def refuse_left_out(record: Record, problem: Problem) -> None:
    """A column counts as used if all of its words are in the prompt, however they are laid out."""
    task = TASKS[problem.task]
    names = list(filter(_PART.fullmatch, record.fields))
    options = list(filter(_OPTIONS.fullmatch, record.fields))
    options += list("abcd") if record.fields.keys() >= set("abcd") else []
    if options and not task.shows_options(record):
        names += options
    names = [name for name in names if name not in task.columns]
    asked = _words([message["content"] for message in problem.prompt]) if names else set()
    for name in names:
        if not _words(unpacked(record.fields[name])) <= asked:
            raise InputError(
                f"{record.place}: '{name}' looks like part of the problem, and the prompt would "
                "lack it. Say what the prompt holds with prompt_template (--prompt-template), as "
                f"in '{{{{ {name} }}}} {{{{ question }}}}', or '{{{{ question }}}}' to omit it."
            )


def refuse_answered(record: Record, problem: Problem) -> None:
    last = problem.prompt[-1] if problem.prompt else None
    box = rf"\boxed{{{problem.answer}}}"
    if last and last["role"] == "assistant" and problem.answer and box in last["content"]:
        raise InputError(
            f"{record.place}: the model would continue an assistant turn that holds the answer. "
            "If that turn is the solution, call the column `messages`."
        )


def check_spelling(rows: Iterable[tuple[Record, str, str]], warn: Warn) -> None:
    """Looks for golds that a spreadsheet has rewritten. Each row has its task and its gold."""
    golds = [(record, gold) for record, task, gold in rows if TASKS[task].latex]
    _check_commas(golds, warn)
    if odd := [(r, gold) for r, gold in golds if r.delimiter and _ODD.fullmatch(gold)]:
        warn(
            f"{odd[0][0].place}: the answer {odd[0][1]} is taken as it stands, but may be a "
            f"spreadsheet's negative or missing number. Answers like it: {len(odd):,}."
        )


def _check_commas(golds: Sequence[tuple[Record, str]], warn: Warn) -> None:
    """A spreadsheet may write a half as 0,5, unless it shows decimal points elsewhere."""
    if any(re.fullmatch(r"-?\d*\.(?!\d{3}$)\d+", gold) for _, gold in golds):
        return
    messages = []
    for record, gold in golds:
        if match := _COMMA.fullmatch(gold):
            messages.append(
                f"{record.place}: the answer {gold} could be a decimal or a list. "
                "Write a decimal with a point, or a list as `1, 2`."
            )
            if record.delimiter == ";" or (record.delimiter and match[1] == "0"):
                raise InputError(messages[-1])
    if messages:
        warn(f"{messages[0]} Answers like it: {len(messages):,}.")


def check_raw_text(problems: Sequence[Problem], warn: Warn) -> None:
    for task in dict.fromkeys(problem.task for problem in problems if not problem.chat):
        if text := TASKS[task].system_prompt:
            warn(
                f'with chat: false, the default system prompt is not sent: "{text}" Ask for the '
                "answer's format in prompt_template, or give a system_prompt, which then goes "
                "before the text. Setting the data's system_prompt to null ends this warning "
                "(with no workspace: --set data.system_prompt=null)."
            )


def _words(value: Any) -> set[str]:
    if isinstance(value, dict | list):
        return set().union(*map(_words, value.values() if isinstance(value, dict) else value))
    if isinstance(value, bytes):
        return {"\0"}  # such as a picture, which no prompt holds
    return set(re.findall(r"[^\W\d]+|\d+", str(value).lower())) if value else set()
