"""The user's own task: any prompts, and a reward function in a Python file."""

import json
import math
import numbers
from pathlib import Path
from typing import Any

from fgrpo.config.data import ProblemSettings
from fgrpo.config.grading import GraderSettings
from fgrpo.errors import InputError
from fgrpo.formats.record import Record, as_text, plain
from fgrpo.tasks.columns import ANSWER_COLUMNS, PROBLEM_COLUMNS, has_prompt, read_prompt
from fgrpo.tasks.reward_styles import load_reward
from fgrpo.tasks.task import Checker, Gold, Judgement, Task

_NUMBERING = ("id", "idx", "index", "problem_id", "unique_id", "__index_level_0__")


def _read_gold(record: Record, settings: ProblemSettings) -> Gold:
    """The answer, if there is one, is passed on as it stands."""
    names = record.require([settings.answer_column]) if settings.answer_column else ANSWER_COLUMNS
    value = next((record.get(name) for name in names if record.has(name)), None)
    answer = json.dumps(plain(value)) if isinstance(value, list | dict) else as_text(value, "")
    asks = has_prompt(record, settings)  # responses may not
    return Gold(
        answer,
        {"prompt": read_prompt(record, settings) if asks else [], "row": plain(record.fields)},
    )


def _without_ids(row: dict[str, Any]) -> dict[str, Any]:
    """A reward function may read any column, but copies of a row differ in their numbering."""
    kept = sorted(item for item in row.items() if item[0] not in (*_NUMBERING, *PROBLEM_COLUMNS))
    return {key: _without_ids(value) if isinstance(value, dict) else value for key, value in kept}


def _make_checker(settings: GraderSettings, root: Path) -> Checker:
    if not settings.reward:
        raise InputError("A custom task needs reward: my_file.py:function.")
    reward, (low, high) = load_reward(settings.reward, root), settings.reward_range

    def check(response: str, gold: Gold) -> Judgement:
        result = reward(response, gold)
        score, correct = _number(result), _number(result, "acc")
        if score is None or not (isinstance(score, bool) or low <= score <= high):
            raise InputError(
                f"{settings.reward} returned {repr(result)[:80]}. It must return True, False or "
                f"a number within reward_range, {low:g} to {high:g}."
            )
        stated = isinstance(result, dict) and correct is not None
        return Judgement(score, None, correct == 1 if stated else None)

    return check


def shaping_checker(reference: str, root: Path) -> Checker:
    reward = load_reward(reference, root)

    def check(response: str, gold: Gold) -> Judgement:
        result = reward(response, gold)
        # In TRL, None says that this reward does not apply to this problem.
        if (score := 0.0 if result is None else _number(result)) is None:
            raise InputError(f"{reference} returned {repr(result)[:80]}. It must return a number.")
        return Judgement(float(score))

    return check


def _number(result: Any, key: str = "score") -> bool | float | None:
    """verl's functions may return a dict."""
    value: Any = result.get(key) if isinstance(result, dict) else result
    value = value.item() if getattr(value, "shape", None) == () else value
    if isinstance(value, bool):
        return value
    return float(value) if isinstance(value, numbers.Real) and math.isfinite(value) else None


TASK = Task(
    read_prompt,
    _read_gold,
    _make_checker,
    needs_answer=False,
    reads_all=lambda _: True,
    version=4,
    gold_details=lambda metadata: _without_ids(metadata["row"]),
)
