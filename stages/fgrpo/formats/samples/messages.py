"""Prompts and responses as chat APIs and templates write them, back to plain text."""

import json
import re
from typing import Any

from fgrpo.formats.record import as_text, unpacked

RESPONSES = (
    *("response", "responses", "generation", "output", "completion", "code"),
    *("generations", "outputs", "completions"),
)
# verl decodes the chat template too, less its special tokens. Llama's holds the day's date.
_DECODED = re.compile(r"(?:system\n.*?)?user\n(.*)assistant\s*((?:</?think>\s*)*)", re.DOTALL)
_PARTS = ("message", "reasoning", "thinking", "text", "output_text", "function_call")
_CUT_OFF = ("length", "max_tokens", "model_length", "max_output_tokens")

Reply = tuple[Any, str]
"""A response, which is None where the request failed, and why it ended."""


def messages_in(value: Any, place: str, decoded: bool = False) -> list[dict[str, str]]:
    """A prompt's messages. A `decoded` text may hold a chat template's marks for its turns."""
    value = unpacked(value)
    if isinstance(value, list) and all(isinstance(m, dict) and "content" in m for m in value):
        return [{"role": str(m.get("role")), "content": _text(m["content"], place)} for m in value]
    text = _text(value, place)
    if decoded and (turns := _DECODED.fullmatch(text)):
        return [{"role": "user", "content": turns[1]}, {"role": "assistant", "content": turns[2]}]
    return [{"role": "user", "content": text}] if text else []


def asked_in(value: Any, place: str, decoded: bool = False) -> str:
    """The text of a problem, which may be chat messages. The system prompt is no part of it."""
    chat = messages_in(value, place, decoded)
    chat = chat[:1] if decoded and isinstance(unpacked(value), str) else chat
    return "\n".join(m["content"] for m in chat if m["role"] not in ("system", "developer"))


def replies_in(value: Any, reason: Any = None) -> list[Reply]:
    """The responses in a text, a list, or an object of the chat, completions or responses API."""
    if isinstance(value, list) and value:
        if is_one_reply(value):
            return [(last_turn(value), finish_reason(reason))]
        return [reply for item in value for reply in replies_in(item, reason)]
    if not isinstance(value, dict):
        return [(None if value == [] else value, finish_reason(reason))]
    if value.get("error") or value.get("status") == "failed":
        return [(None, "error")]
    cut = value.get("incomplete_details")
    reason = (
        value.get("finish_reason")
        or value.get("stop_reason")
        or (cut.get("reason") if isinstance(cut, dict) else reason)
    )
    # A model that was cut off while it was thinking has written nothing.
    if "role" in value or isinstance(value.get("output"), list):
        return [(last_turn(value.get("output", [value])), finish_reason(reason))]
    if isinstance(message := value.get("message"), dict):
        return [(last_turn([message]), finish_reason(reason))]
    inner = next((name for name in ("choices", *RESPONSES, "text", "content") if name in value), "")
    return replies_in(value.get(inner), reason)


def is_one_reply(items: list[Any]) -> bool:
    """Whether a list holds the turns or the parts of one response, and not several responses."""
    objects = (item for item in items if isinstance(item, dict))
    return any(
        o.get("type") in _PARTS or o.get("role", "assistant") != "assistant" for o in objects
    )


def finish_reason(value: Any) -> str:
    """`length` for every spelling of a response that was cut off."""
    reason = str(value.get("type") if isinstance(value, dict) else value).lower()
    return "length" if reason in _CUT_OFF else reason


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def last_turn(items: list[Any]) -> str:
    """What the assistant said last, without thinking that the server has set apart."""
    parts = [item for item in items if isinstance(item, dict) and item.get("type") != "reasoning"]
    if turns := [p for p in parts if "content" in p and p.get("role", "assistant") == "assistant"]:
        content = turns[-1]["content"]
        return last_turn(content) if isinstance(content, list) else str(content or "")
    return "".join(str(part.get("text") or "") for part in parts)


def _text(value: Any, place: str) -> str:
    if isinstance(value, list) and all(isinstance(p, dict) and "text" in p for p in value):
        return "".join(str(part["text"]) for part in value)
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return as_text(value, f"{place}: the problem")
