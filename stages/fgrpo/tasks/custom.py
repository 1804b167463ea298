"""The user's own task: any prompts, and a reward function in a Python file."""

import inspect
import json
import numbers
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fgrpo.config.data import ProblemSettings
from fgrpo.config.grading import GraderSettings
from fgrpo.errors import InputError
from fgrpo.formats.record import Record, as_text, plain
from fgrpo.tasks.columns import ANSWER_COLUMNS, PROBLEM_COLUMNS, read_prompt
from fgrpo.tasks.task import Checker, Gold, Judgement, Task
from fgrpo.user_code import load_function

PARAMETERS = ("response", "answer", "prompt", "metadata")


def _read_gold(record: Record, settings: ProblemSettings) -> Gold:
    """The answer, if there is one, is passed on as it stands."""
    names = record.require([settings.answer_column]) if settings.answer_column else ANSWER_COLUMNS
    value = next((record.get(name) for name in names if record.has(name)), None)
    answer = json.dumps(plain(value)) if isinstance(value, list | dict) else as_text(value, "")
    asks = settings.problem_column or any(map(record.has, PROBLEM_COLUMNS))  # responses may not
    return Gold(
        answer,
        {"prompt": read_prompt(record, settings) if asks else [], "row": plain(record.fields)},
    )


def _make_checker(settings: GraderSettings, root: Path) -> Checker:
    if not settings.reward:
        raise InputError("A custom task needs reward: my_file.py:function.")
    function = load_function(settings.reward, root)
    wanted = _parameters(function, settings.reward)
    low, high = settings.reward_range

    def check(response: str, gold: Gold) -> Judgement:
        values = (response, gold.answer, gold.metadata.get("prompt"), gold.metadata.get("row", {}))
        given = dict(zip(PARAMETERS, values, strict=True))
        result = function(**{name: given[name] for name in wanted})
        score = result.item() if getattr(result, "shape", None) == () else result
        if isinstance(score, bool):
            return Judgement(score)
        if not isinstance(score, numbers.Real) or not low <= float(score) <= high:
            raise InputError(
                f"{settings.reward} returned {repr(result)[:80]}. It must return True, False or "
                f"a number within reward_range, {low:g} to {high:g}."
            )
        return Judgement(float(score))

    return check


def _parameters(function: Callable[..., Any], reward: str) -> list[str]:
    signature = inspect.signature(function)
    takes_all = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    wanted = [name for name in PARAMETERS if takes_all or name in signature.parameters]
    try:
        signature.bind(**dict.fromkeys({"response", *wanted}))
    except TypeError:
        raise InputError(
            f"{reward}{signature} has the wrong signature. It must take `response`, and may take "
            "`answer`, `prompt` and `metadata`, under those names."
        ) from None
    if inspect.iscoroutinefunction(function):
        raise InputError(f"{reward} must be an ordinary function, not an async one.")
    return wanted


TASK = Task(read_prompt, _read_gold, _make_checker, needs_answer=False)
