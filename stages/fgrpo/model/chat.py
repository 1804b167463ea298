"""What a model's chat template makes of a conversation."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from itertools import groupby
from typing import Any

from jinja2 import TemplateError

from fgrpo.errors import InputError
from fgrpo.formats.problems import Chat, Prompt

# Some chat templates insert today's date, which would change the prompts overnight.
TEMPLATE_DATE = datetime(2024, 7, 26)
_TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_THINK = "<think>"
_MARK = "Zq7mark"
"""Stands for a message, to find where the template puts it."""


def render(tokenizer: Any, prompts: Sequence[Prompt]) -> list[str]:
    """Each up to where the model goes on: an open reply, with any last assistant message in it."""
    texts: list[str] = []
    for options, alike in groupby(prompts, lambda prompt: prompt.template):
        chats, begun = zip(*(_without_prefill(prompt.prompt) for prompt in alike), strict=True)
        texts += map(_continued, _apply(tokenizer, list(chats), options, reply=True), begun)
    return texts


def drops_system_prompt(tokenizer: Any, prompts: Sequence[Prompt]) -> bool:
    """Judged by the first prompt that has one."""
    for prompt in prompts:
        if prompt.chat and prompt.prompt[0]["role"] == "system":
            chat = [{"role": "system", "content": _MARK}, *prompt.prompt[1:]]
            return _MARK not in render(tokenizer, [Prompt("", chat, template=prompt.template)])[0]
    return False


def end_of_turn(tokenizer: Any) -> int | None:
    """The added token that follows a reply, both in the middle of a chat and at its end.

    A token that comes in only one of those places opens the next turn, or ends a part of a reply.
    """
    user, reply = {"role": "user", "content": "Hello"}, {"role": "assistant", "content": _MARK}
    try:
        texts = _apply(tokenizer, [[user, reply], [user, reply, user]], {}, reply=False)
    except InputError:
        return None
    after = [text.partition(_MARK)[2].lstrip() for text in texts]
    added: dict[str, int] = tokenizer.get_added_vocab()
    found = [token for token in added if all(text.startswith(token) for text in after)]
    return added[max(found, key=len)] if found else None


def _without_prefill(chat: Chat) -> tuple[Chat, str]:
    begun = len(chat) > 1 and chat[-1]["role"] == "assistant"
    return (chat[:-1], chat[-1]["content"]) if begun else (chat, "")


def _continued(opened: str, prefill: str) -> str:
    """As if the model had written it. A template would trim it, or move its reasoning."""
    if prefill.startswith(_THINK) and opened.rstrip().endswith(_THINK):
        opened = opened.rstrip().removesuffix(_THINK)
    return opened + prefill


def _apply(tokenizer: Any, chats: list[Chat], options: dict[str, Any], reply: bool) -> list[str]:
    if not tokenizer.chat_template:
        raise InputError(
            f"The model in {tokenizer.name_or_path} has no chat template. To send a base model raw "
            "text, set `chat: false` on the data set (--no-chat). Or use an instruction-tuned one."
        )
    template = _TODAY.sub(
        lambda call: json.dumps(TEMPLATE_DATE.strftime(call[2])), tokenizer.get_chat_template()
    )
    fixed = {"chat_template": template, "tokenize": False, "add_generation_prompt": reply}
    try:
        return list(tokenizer.apply_chat_template(chats, **options | fixed))
    except (TemplateError, TypeError) as error:
        raise InputError(
            f"The model's chat template refused a prompt: {error}. If it takes no system "
            "message, set the data's system_prompt to null."
        ) from None
