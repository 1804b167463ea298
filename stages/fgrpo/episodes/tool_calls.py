"""Reading the tool calls in a model's turn. Each family of models writes them in its own way."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from fgrpo.episodes.environments import Call
from fgrpo.errors import InputError
from fgrpo.formats.problems import Prompt
from fgrpo.model import chat
from fgrpo.model.codec import Codec
from fgrpo.model.turns import TurnFormat
from fgrpo.tasks.thinking import Thinking, reply_of

Reader = Callable[[str], list[Call]]
"""Is given a turn's text with its end token."""

_TAGGED = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_FUNCTION = re.compile(r"\s*<function=([^>\n]+)>(.*)</function>\s*", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_MALFORMED = "The tool call is malformed. It needs a tool's name and its arguments."


def call_reader(codec: Codec, prompt: Prompt) -> Reader:
    """The first reader that can read back a call as the model's own template writes it."""
    (thinking,), tools = codec.thinking([prompt]), prompt.template["tools"]
    readers: list[Reader] = [partial(_tagged, thinking, tools), partial(_bare, thinking)]
    (opened,) = chat.render(codec.tokenizer, [prompt])
    schema = getattr(codec.tokenizer, "response_template", None) or {}
    if declared := "tool_calls" in schema.get("fields", ()):
        readers.insert(0, partial(_by_schema, codec.tokenizer, opened, tools))
    reply, turns = chat.made_up_reply(["probe"]), TurnFormat(codec)
    result = {"role": "tool", "name": "probe", "content": "90817"}
    if "90817" not in turns.between(prompt.template, [result]):
        raise InputError(f"The model's chat template drops tools' results. {chat.OTHER_TEMPLATE}")
    written, meant = turns.written(prompt.template, reply), reply["tool_calls"][0]
    # SmolLM3's template writes no calls, and only tells the model how to.
    if chat.MARK not in written and (declared or "<tool_call>" in opened):
        return readers[0]
    closed = ("</think>" if thinking.opened else "") + written
    for read in readers:
        if [meant["function"]] in (read(written), read(closed)):
            return read
    raise InputError(
        f"fgrpo cannot read tool calls as this model's chat template writes them: {written!r}. "
        f"Its tokenizer has no `response_template` for them. {chat.OTHER_TEMPLATE}"
    )


def _by_schema(tokenizer: Any, opened: str, tools: list[Any], text: str) -> list[Call]:
    try:
        calls = tokenizer.parse_response(text, prefix=opened, tools=tools).get("tool_calls") or ()
    except Exception:  # whatever a schema's parsers raise on what a model wrote
        return [{"error": _MALFORMED}]
    return [
        _checked(call.get("function", call) if isinstance(call, dict) else call) for call in calls
    ]


def _tagged(thinking: Thinking, tools: list[Any], text: str) -> list[Call]:
    """Qwen's: between tags, JSON or since Qwen3.5 a tag for each argument."""
    calls = []
    for body in _TAGGED.findall(reply_of(text, thinking)):
        if function := _FUNCTION.fullmatch(body):
            schemas = {tool["function"]["name"]: tool["function"] for tool in tools}
            types = schemas.get(function[1], {}).get("parameters", {}).get("properties", {})
            arguments = {
                name: value if types.get(name, {}).get("type") == "string" else _json(value)
                for name, value in _PARAMETER.findall(function[2])
            }
            calls.append({"name": function[1], "arguments": arguments})
        else:
            calls.append(_checked(_json(body)))
    return calls


def _bare(thinking: Thinking, text: str) -> list[Call]:
    """Llama's: the whole turn is one call."""
    said = reply_of(text, thinking).removeprefix("<|python_tag|>").removesuffix("<|eom_id|>")
    return [_checked(_json(said))] if re.match(r'\s*\{\s*"(name|type)"', said) else []


def _checked(call: Any) -> Call:
    if isinstance(call, dict) and isinstance(call.get("name"), str):
        arguments = call.get("arguments", call.get("parameters")) or {}
        if isinstance(arguments := _json(arguments), dict):
            return {"name": call["name"], "arguments": arguments}
    return {"error": _MALFORMED}


def _json(value: Any) -> Any:
    """The value that a text spells, or else the text."""
    with suppress(ValueError, TypeError, RecursionError):
        return json.loads(value, strict=False)
    return value
