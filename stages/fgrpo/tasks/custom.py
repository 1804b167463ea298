"""The user's own task: any prompts, and a reward function in a Python file."""

import json
import math
import numbers
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fgrpo.config.data import ProblemSettings
from fgrpo.config.grading import GraderSettings
from fgrpo.errors import InputError, without_key
from fgrpo.formats.record import Record, as_text, plain
from fgrpo.tasks.columns import ANSWER_COLUMNS, PROBLEM_COLUMNS, has_prompt, read_prompt
from fgrpo.tasks.reward_styles import Group, load_reward
from fgrpo.tasks.task import Checker, Gold, Judgement, Task

_NUMBERING = ("id", "idx", "index", "problem_id", "unique_id", "__index_level_0__")


def _read_gold(record: Record, settings: ProblemSettings) -> Gold:
    """The row's answer as it stands, if it has one, with its prompt and all of its columns."""
    names = record.require([settings.answer_column]) if settings.answer_column else ANSWER_COLUMNS
    value = next((record.get(name) for name in names if record.has(name)), None)
    answer = json.dumps(plain(value)) if isinstance(value, list | dict) else as_text(value, "")
    asks = has_prompt(record, settings)  # responses may not
    metadata = {
        "prompt": read_prompt(record, settings) if asks else [],
        "row": plain(record.fields),
    }
    return Gold(answer, metadata | ({"names": dict(record.names)} if record.names else {}))


def _without_ids(row: dict[str, Any]) -> dict[str, Any]:
    """The columns in which copies of a row must agree: all but their text and their numbering."""
    kept = sorted(item for item in row.items() if item[0] not in (*_NUMBERING, *PROBLEM_COLUMNS))
    return {key: _without_ids(value) if isinstance(value, dict) else value for key, value in kept}


class UserChecker:
    """A user's reward as a checker. With no `reward_range`, it is a shaping function."""

    def __init__(self, reference: str, root: Path, reward_range: Sequence[float] = ()) -> None:
        self._reference, self._range = reference, reward_range
        self.reward = load_reward(reference, root)

    def __call__(self, response: str, gold: Gold) -> Judgement:
        return self.judge([(response, gold)])[0]

    def judge(self, group: Group) -> list[Judgement]:
        read = self._as_reward if self._range else self._as_shaping
        return [read(one)._replace(details=_details(one)) for one in self.reward.call(group)]

    def _as_reward(self, result: Any) -> Judgement:
        (low, high), score, correct = self._range, _number(result), _number(result, "acc")
        if score is None or not (isinstance(score, bool) or low <= score <= high):
            wanted = f"True, False or a number within reward_range, {low:g} to {high:g}"
            raise self._refusal(result, wanted)
        stated = isinstance(result, dict) and correct is not None
        return Judgement(score, None, correct == 1 if stated else None)

    def _as_shaping(self, result: Any) -> Judgement:
        # In TRL, None says that this reward does not apply to this problem.
        if (score := 0.0 if result is None else _number(result)) is None:
            raise self._refusal(result, "a number")
        return Judgement(float(score))

    def _refusal(self, result: Any, wanted: str) -> InputError:
        shown = without_key(repr(result))[:80]
        return InputError(f"{self._reference} returned {shown}. It must return {wanted}.")


def _make_checker(settings: GraderSettings, root: Path) -> Checker:
    if not settings.reward:
        raise InputError("A custom task needs reward: my_file.py:function.")
    return UserChecker(settings.reward, root, settings.reward_range)


def _number(result: Any, key: str = "score") -> bool | float | None:
    """The finite number in a result, or None. verl's functions may return a dict."""
    value: Any = result.get(key) if isinstance(result, dict) else result
    value = value.item() if getattr(value, "shape", None) == () else value
    if isinstance(value, bool):
        return value
    return float(value) if isinstance(value, numbers.Real) and math.isfinite(value) else None


def _details(result: Any) -> dict[str, Any] | None:
    rest = {k: v for k, v in result.items() if k != "score"} if isinstance(result, dict) else {}
    return _storable(rest) or None


def _storable(value: Any) -> Any:
    """A value as JSON can hold it, without the API key."""
    value = value.tolist() if hasattr(value, "tolist") else value  # NumPy's and torch's
    if isinstance(value, dict):
        return {_storable(str(key)): _storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_storable, value))
    value = plain(value)
    return without_key(value).encode(errors="replace").decode() if isinstance(value, str) else value


TASK = Task(
    read_prompt,
    _read_gold,
    _make_checker,
    needs_answer=False,
    reads_all=lambda _: True,
    version=5,
    gold_details=lambda metadata: _without_ids(metadata["row"]),
)
