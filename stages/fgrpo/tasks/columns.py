"""Finding a row's prompt and answer under their usual names."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from fgrpo.config.data import ProblemSettings
from fgrpo.errors import InputError
from fgrpo.formats import templates
from fgrpo.formats.problems import Chat
from fgrpo.formats.record import Record, as_text, column_key, plain, unpacked

T = TypeVar("T")

PROBLEM_COLUMNS = ("problem", "question", "prompt")
PREAMBLES = ("passage", "body")
"""Columns that go before `question`."""
MESSAGES = "messages"
GYM_PROMPT = "responses_create_params.input"
"""Where NeMo Gym's rows hold their messages."""
VERL_GOLD = "reward_model.ground_truth"
ANSWER_COLUMNS = (
    *("answer", "final_answer", "correct_answer", "expected_answer"),
    *("ground_truth", VERL_GOLD),
)
SOLUTION = "solution"
_ROLES = ("system", "user", "assistant")


def has_prompt(record: Record, settings: ProblemSettings) -> bool:
    """Whether the row or the settings give a prompt, so that the task need not write one."""
    named = settings.prompt_template or settings.problem_column
    return bool(named or any(map(record.has, PROBLEM_COLUMNS)))


def read_prompt(record: Record, settings: ProblemSettings) -> Chat:
    """The row's prompt as messages. It is empty where the row has no text."""
    if settings.prompt_template:
        text = templates.render(settings.prompt_template, record)
        return _chat(text, f"{record.place}: the prompt", settings.chat)

    def read(name: str) -> Chat:
        return _chat(record.get(name), f"{record.place}: '{name}'", settings.chat)

    names = [settings.problem_column] if settings.problem_column else PROBLEM_COLUMNS
    chat = one_reading(record, names, "problem_column", read) or []
    # Elsewhere such a column may be the reference that a reward compares with.
    if len(chat) != 1 or not record.has("question") or settings.task == "custom":
        return chat
    question = chat[0]["content"]
    before = (record.text(name) for name in PREAMBLES if isinstance(record.get(name), str))
    lacking = [text for text in before if "".join(text.split()) not in "".join(question.split())]
    return [chat[0] | {"content": "\n\n".join([*lacking, question])}]


def template_columns(settings: ProblemSettings) -> set[str]:
    source = settings.prompt_template
    return set(map(column_key, templates.compiled(source)[1])) if source else set()


def one_reading(
    record: Record, names: Sequence[str], setting: str, read: Callable[[str], T]
) -> T | None:
    """The value of the filled columns among these, which must agree."""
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


def appended(chat: Chat, text: str) -> Chat:
    """The chat with a paragraph added to its last user message."""
    last = max((i for i, m in enumerate(chat) if m["role"] == "user"), default=len(chat) - 1)
    return [
        m | {"content": f"{m['content']}\n\n{text}"} if i == last else m for i, m in enumerate(chat)
    ]


def _chat(value: Any, what: str, templated: bool) -> Chat:
    """A value as messages. Trailing space stays in raw text and a prefill, which are continued."""
    messages = unpacked(value)
    if not (isinstance(messages, list) and all(map(_is_message, messages))):
        if isinstance(value, list):
            raise InputError(f"{what} must be text, or messages that each have role and content.")
        messages = [{"role": "user", "content": value}]
    chat = [
        {"role": _role(m["role"], what), "content": as_text(_joined(m.get("content")), what)}
        | _tool_fields(m, what)
        for m in messages
    ]
    if not any(m["content"] and m["role"] != "system" for m in chat):
        return []
    if "tool_calls" in chat[-1]:
        return chat
    if not chat[-1]["content"]:
        return chat[:-1] if chat[-1]["role"] == "assistant" else chat
    if not templated or chat[-1]["role"] == "assistant":
        chat[-1]["content"] = str(_joined(messages[-1]["content"])).replace("\r\n", "\n")
    return chat


def _tool_fields(message: dict[str, Any], what: str) -> dict[str, Any]:
    """A turn's tool calls, or what says whose result it is, as chat templates take them."""
    if str(message["role"]).strip() == "tool":
        return {key: str(message[key]) for key in ("name", "tool_call_id") if message.get(key)}
    calls = []
    for call in listed_functions(message.get("tool_calls"), f"{what}: tool_calls"):
        arguments = call["function"].get("arguments") or {}  # OpenAI's layout has them as text
        calls.append(
            call | {"function": call["function"] | {"arguments": plain(unpacked(arguments))}}
        )
    return {"tool_calls": calls} if calls else {}


def listed_functions(value: Any, what: str) -> list[dict[str, Any]]:
    """Tools or calls, each as `{type, function}`."""
    listed = _without_nulls(plain(unpacked(value))) or []
    if isinstance(listed, list) and all(isinstance(item, dict) for item in listed):
        listed = [f if "function" in f else {"type": "function", "function": f} for f in listed]
        if all(isinstance(f["function"], dict) and "name" in f["function"] for f in listed):
            return listed
    raise InputError(f"{what} must be a list of functions, each with its `name`.")


def _without_nulls(value: Any) -> Any:
    """Parquet gives every object of a column the keys of all the others, filled with nulls."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _role(value: Any, what: str) -> str:
    """A checked role, since a chat template may silently drop a message whose role is unknown."""
    role = str(value).strip()
    if not re.fullmatch(r"[\w -]+", role, re.ASCII):
        raise InputError(f"{what} has the role {role!r}. The usual ones are {', '.join(_ROLES)}.")
    return role.lower() if role.lower() in _ROLES else role


def _joined(content: Any) -> Any:
    """A message's text, which OpenAI's layout can hold in parts."""
    if isinstance(content, list) and all(isinstance(p, dict) and p.get("text") for p in content):
        return "".join(str(part["text"]) for part in content)
    return content


def _is_message(value: Any) -> bool:
    return (
        isinstance(value, dict) and "role" in value and bool({"content", "tool_calls"} & {*value})
    )
