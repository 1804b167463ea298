"""Math problems: where the gold is in a row, and where the answer is in a response."""

import gc
import re
from pathlib import Path
from typing import Any

from fgrpo.config.data import ProblemSettings
from fgrpo.config.grading import GraderSettings
from fgrpo.errors import InputError
from fgrpo.formats.record import Record, as_text, unpacked
from fgrpo.tasks.boxes import final_boxes
from fgrpo.tasks.columns import ANSWER_COLUMNS, SOLUTION, one_reading, read_prompt
from fgrpo.tasks.math.finding import find_answers
from fgrpo.tasks.math.words import is_words
from fgrpo.tasks.task import MATH_PROMPT, Checker, Gold, Task

_STRUCT_KEYS = ("target", "answer", "final_answer", "ground_truth", "value")


def read_gold(record: Record, settings: ProblemSettings) -> Gold:
    names = [settings.answer_column] if settings.answer_column else ANSWER_COLUMNS
    if not settings.answer_column and record.has(SOLUTION) and not any(map(record.has, names)):
        solution = unpacked(record.get(SOLUTION))
        last = solution[-1] if isinstance(solution, list) and solution else record.get(SOLUTION)
        return Gold(_marked(as_text(last, f"{record.place}: '{SOLUTION}'")) or "", {})
    answers = one_reading(record, names, "answer_column", lambda name: _answers(record, name))
    first, *others = answers or [""]
    return Gold(first, {"alternatives": others} if others else {})


def _answers(record: Record, name: str) -> list[str]:
    what = f"{record.place}: '{name}'"
    value: Any = unpacked(record.get(name))
    if isinstance(value, dict):
        keys = [key for key in _STRUCT_KEYS if value.get(key) is not None] or list(value)
        if len(keys) != 1:
            raise InputError(
                f"{what} has the parts {', '.join(map(str, keys))}. Name the gold with "
                f"answer_column, as in {name}.{keys[0] if keys else 'target'}."
            )
        value = value[keys[0]]
    texts = [as_text(item, what) for item in (value if isinstance(value, list) else [value])]
    answers = list(dict.fromkeys(filter(None, map(_bare, texts))))
    # In verl's layout a list holds acceptable answers. Elsewhere it may hold the parts of one.
    if len(answers) > 1 and not name.lower().endswith("ground_truth"):
        raise InputError(
            f"{what} lists several answers. Join them into one text if all are required, or "
            "call the column ground_truth if any one will do."
        )
    return answers


def _bare(answer: str) -> str:
    marked = _marked(answer)
    return answer if marked is None else marked


def _marked(text: str) -> str | None:
    """What follows GSM8K's `####`, or stands in the final boxes."""
    boxes = final_boxes(text, gap=16)
    _, mark, after = text.rpartition("####")
    after = after.strip()
    # Beside a box, `####` is more likely a Markdown heading.
    if mark and "\n" not in after and (not boxes or re.fullmatch(r"-?[\d.,]+", after)):
        thousands = re.fullmatch(r"-?\d{1,3}(,\d{3})+(\.\d+)?", after)
        return after.replace(",", "") if thousands else after
    return ", ".join(dict.fromkeys(box.content for box in boxes)) if boxes else None


def _make_checker(settings: GraderSettings, _: Path) -> Checker:
    from fgrpo.tasks.math.checker import MathChecker, plain_math_verify

    strict = MathChecker(settings.e_notation, settings.plain_number)
    check: Checker = plain_math_verify if _is_plain(settings) else strict
    check("$(x + 1)^2$", Gold("x^2 + 2x + 1", {}))  # the slow first call is nobody's fault
    gc.freeze()  # or each collection walks all of sympy and the parser's tables
    return check


def _is_plain(settings: GraderSettings) -> bool:
    return settings.math_grader == "math-verify"


TASK = Task(
    read_prompt,
    read_gold,
    _make_checker,
    find_answers,
    narrows=lambda gold: not is_words(gold),
    system_prompt=MATH_PROMPT,
    reads_all=_is_plain,
    answers="one",
    latex=True,
    version=5,
)
