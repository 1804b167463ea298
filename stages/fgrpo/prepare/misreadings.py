"""Signs that a row was read as another problem than its author meant."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from fgrpo.errors import InputError
from fgrpo.formats.problems import Problem
from fgrpo.formats.record import Record, unpacked
from fgrpo.formats.text import Warn
from fgrpo.tasks.registry import TASKS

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
    """Each has its task and its gold, which a spreadsheet may have written in its own way."""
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
    doubts = []
    for record, gold in golds:
        if match := _COMMA.fullmatch(gold):
            doubts.append(
                f"{record.place}: the answer {gold} could be a decimal or a list. "
                "Write a decimal with a point, or a list as `1, 2`."
            )
            if record.delimiter == ";" or (record.delimiter and match[1] == "0"):
                raise InputError(doubts[-1])
    if doubts:
        warn(f"{doubts[0]} Answers like it: {len(doubts):,}.")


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
