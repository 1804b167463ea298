"""The tokens between and within a conversation's turns, as a model's chat template lays them out.

Earlier turns are never rendered again: that would change their ids, or drop their thinking.
"""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby, takewhile
from threading import Lock
from typing import Any

import numpy as np

from fgrpo.errors import InputError
from fgrpo.formats.problems import Chat, Prompt
from fgrpo.model import chat
from fgrpo.model.codec import Codec
from fgrpo.model.sequences import Episode, Tokens
from fgrpo.tasks.thinking import Thinking

_SHORT = 1000
"""Observations of fewer characters often repeat, so their ids are remembered."""
_USER = {"role": "user", "content": "Hello"}


class TurnFormat:
    def __init__(self, codec: Codec) -> None:
        self._codec, self._lock = codec, Lock()
        ends = filter(None, codec.spell([[token] for token in sorted(codec.stop_ids)]))
        self._any_end = re.compile("|".join(map(re.escape, ends)) or "(?!)")
        self._encoded = lru_cache(4096)(self._encode)

    def observation(self, prompt: Prompt, last_token: int, messages: Chat) -> Tokens:
        """The ids from the end of a turn, whose last token is given, to the start of the next."""
        options = json.dumps(prompt.template) if prompt.chat else None
        listed = json.dumps(messages)
        with self._lock:  # a tokenizer is not made for several threads
            ids = (self._encoded if len(listed) < _SHORT else self._encode)(options, listed)
        ended = prompt.chat and last_token in self._codec.stop_ids
        return ids[1:] if ended and len(ids) and ids[0] == last_token else ids

    def demonstrations(self, prompts: Sequence[Prompt], turns: Sequence[Chat]) -> list[Episode]:
        """The episodes in which the model, after each prompt, says the assistant's `turns`."""
        parts = [[list(g) for _, g in groupby(own, _is_reply)] for own in turns]
        if not all(_is_reply(own[0]) and _is_reply(own[-1]) for own in turns):
            raise InputError("A demonstration must begin and end with the assistant's turn.")
        texts = [
            _after_opening(self._reply(prompt, message), prompt, thinking)
            for prompt, thinking, own in zip(
                prompts, self._codec.thinking(prompts), parts, strict=True
            )
            for replies in own[::2]
            for message in replies
        ]
        encoded, episodes = iter(self._codec.encode(texts)), []
        for prompt, ids, own in zip(
            prompts, self._codec.encode_prompts(prompts), parts, strict=True
        ):
            pieces: list[Tokens] = []
            for messages in own:
                if _is_reply(messages[0]):
                    pieces.append(np.concatenate([next(encoded) for _ in messages]))
                else:
                    pieces.append(self.observation(prompt, pieces[-1][-1], messages))
            drawn = np.repeat(np.arange(len(pieces)) % 2 == 0, list(map(len, pieces)))
            episodes.append(
                Episode(ids, np.concatenate(pieces), None, None if drawn.all() else drawn)
            )
        return episodes

    def written(self, options: dict[str, Any], reply: dict[str, Any]) -> str:
        """What a model writes for this message, with its end token."""
        (opened,) = chat.apply(self._codec.tokenizer, [[_USER]], options, reply=True)
        (whole,) = chat.apply(self._codec.tokenizer, [[_USER, reply]], options, reply=False)
        text = whole[_shared(opened, whole) :]
        end = self._any_end.search(text)
        return text[: end.end()] if end else text.rstrip() + self._codec.turn_end

    def _reply(self, prompt: Prompt, message: dict[str, Any]) -> str:
        text: str = message["content"]
        if prompt.chat and message.keys() - {"role", "content"}:  # tool calls or reasoning
            chat.require_tools_shown(self._codec.tokenizer, [_USER, message], prompt.template)
            return self.written(prompt.template, message)
        if text.endswith(prompt.stop):
            return text
        return text + (self._codec.turn_end if prompt.chat else self._codec.text_end)

    def _encode(self, options: str | None, listed: str) -> Tokens:
        codec = self._codec
        messages = [m | {"content": codec.as_text(m["content"])} for m in json.loads(listed)]
        if options is None:
            return codec.encode(["".join(message["content"] for message in messages)])[0]
        return codec.encode([self.between(json.loads(options), messages)])[0]

    def between(self, options: dict[str, Any], messages: Chat) -> str:
        """The difference that these messages make to a rendering, from the turn's end token on."""
        results = [message for message in messages if message["role"] == "tool"]
        calling = chat.made_up_reply([message.get("name", "tool") for message in results])
        for result, call in zip(results, calling.get("tool_calls", ()), strict=True):
            result["tool_call_id"] = call["id"]
        for reply in (calling, chat.made_up_reply()):  # some templates show no calls
            (short,) = chat.apply(self._codec.tokenizer, [[_USER, reply]], options, reply=False)
            (long,) = chat.apply(self._codec.tokenizer, [[_USER, reply, *messages]], options, True)
            if chat.MARK in long:
                break
        else:
            raise InputError(
                f"The model's chat template drops earlier turns. {chat.OTHER_TEMPLATE}"
            )
        short, long = short.partition(chat.MARK)[2], long.partition(chat.MARK)[2]
        shared = _shared(short, long)
        if (end := self._any_end.search(long)) and end.start() <= shared:
            return long[end.start() :]
        # A call's closing marks are the model's to write.
        return long[shared if "tool_calls" in reply else 0 :]


def _after_opening(reply: str, prompt: Prompt, thinking: Thinking) -> str:
    """Where the template opens the thinking, a reply must close it, and not open it again."""
    if not (thinking.opened and prompt.chat) or _is_reply(prompt.prompt[-1]):
        return reply
    opens, closes = thinking.opens or "<think>", thinking.closes or "</think>"
    if reply.lstrip().startswith(opens):
        return reply.lstrip().removeprefix(opens).lstrip()
    return f"\n{closes}\n\n{reply}" if thinking.after_prefill(reply).opened else reply


def _shared(one: str, other: str) -> int:
    """The length of the start that two texts have in common."""
    return sum(takewhile(bool, map(str.__eq__, one, other)))


def _is_reply(message: dict[str, Any]) -> bool:
    return bool(message["role"] == "assistant")
