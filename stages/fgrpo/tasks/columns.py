"""Finding a row's prompt and answer under their usual names."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from fgrpo.config.data import ProblemSettings
from fgrpo.errors import InputError
from fgrpo.formats.problems import Chat
from fgrpo.formats.record import Record, as_text, unpacked

T = TypeVar("T")

PROBLEM_COLUMNS = ("problem", "question", "prompt")
VERL_GOLD = "reward_model.ground_truth"
ANSWER_COLUMNS = ("answer", "final_answer", "correct_answer", "ground_truth", VERL_GOLD)
SOLUTION = "solution"


def read_prompt(record: Record, settings: ProblemSettings) -> Chat:
    """Empty where the row has no text."""
    names = [settings.problem_column] if settings.problem_column else PROBLEM_COLUMNS
    return one_reading(record, names, "problem_column", lambda name: _chat(record, name)) or []


def one_reading(
    record: Record, names: Sequence[str], setting: str, read: Callable[[str], T]
) -> T | None:
    """Where several of the columns are filled, they must agree."""
    present = record.require(names, f"Name the right one with {setting}.")
    readings = [(name, reading) for name in present if (reading := read(name))]
    for name, reading in readings[1:]:
        if reading != readings[0][1]:
            raise InputError(
                f"{record.place}: '{readings[0][0]}' and '{name}' differ. "
                f"Say which to use with {setting}."
            )
    return readings[0][1] if readings else None


def user_message(text: str) -> Chat:
    return [{"role": "user", "content": text}] if text else []


def _chat(record: Record, name: str) -> Chat:
    value = unpacked(record.get(name))
    if isinstance(value, list) and all(map(_is_message, value)):
        what = f"{record.place}: a message in '{name}'"
        chat = [
            {"role": str(m["role"]), "content": as_text(_joined(m["content"]), what)} for m in value
        ]
        return chat if any(m["content"] and m["role"] != "system" for m in chat) else []
    return user_message(record.text(name))


def _joined(content: Any) -> Any:
    """OpenAI's layout can hold a text in parts."""
    if isinstance(content, list) and all(isinstance(p, dict) and p.get("text") for p in content):
        return "".join(str(part["text"]) for part in content)
    return content


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and {"role", "content"} <= value.keys()
