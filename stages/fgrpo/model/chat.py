"""What a model's chat template makes of a conversation."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from itertools import groupby, permutations, product
from typing import Any

from jinja2 import TemplateError

from fgrpo.errors import InputError
from fgrpo.formats.problems import Chat, Prompt, question_of
from fgrpo.tasks.thinking import THINKING_FIELDS, Thinking

# Some chat templates insert today's date, which would change the prompts overnight.
TEMPLATE_DATE = datetime(2024, 7, 26)
_TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_THINK = "<think>"
_THINKING_TOKEN = re.compile(r"think|thought|reason", re.IGNORECASE)
MARK = "Zq7mark"
"""Stands for a message, to find where the template puts it."""
OTHER_TEMPLATE = (
    "Give it another with models.NAME.chat_template (--chat-template): a Jinja file, or `tools` "
    "for the one that comes with fgrpo."
)


def render(tokenizer: Any, prompts: Sequence[Prompt]) -> list[str]:
    """Each prompt's text up to where the model goes on, with any last assistant message open."""
    texts: list[str] = []
    for options, alike in groupby(prompts, lambda prompt: prompt.template):
        chats, begun = zip(*(_without_prefill(prompt.prompt) for prompt in alike), strict=True)
        texts += map(_continued, apply(tokenizer, list(chats), options, reply=True), begun)
    return texts


def drops_system_prompt(tokenizer: Any, prompts: Sequence[Prompt]) -> bool:
    """Whether the template leaves the system message out of the first prompt that has one."""
    for prompt in prompts:
        if prompt.chat and prompt.prompt[0]["role"] == "system":
            chat = [{"role": "system", "content": MARK}, *prompt.prompt[1:]]
            return MARK not in render(tokenizer, [Prompt("", chat, template=prompt.template)])[0]
    return False


def made_up_reply(tools: Sequence[str] = ()) -> dict[str, Any]:
    """An assistant's turn that ends in `MARK`: in its text, or in the last call of these tools."""
    calls = [
        {
            "id": f"call{i:05}",  # Mistral's template insists on nine characters
            "type": "function",
            "function": {"name": name, "arguments": {"text": MARK if i == len(tools) else ""}},
        }
        for i, name in enumerate(tools, 1)
    ]
    return {"role": "assistant"} | (
        {"content": "", "tool_calls": calls} if calls else {"content": MARK}
    )


def require_tools_shown(tokenizer: Any, messages: Chat, options: dict[str, Any]) -> None:
    """Refuses a template that would drop these tools or tool calls without a word."""
    text = apply(tokenizer, [messages], options, reply=False)
    no_calls = [{key: m[key] for key in m if key != "tool_calls"} for m in messages]
    for what, chat, others in (
        ("tools", messages, {key: options[key] for key in options if key != "tools"}),
        ("tool calls", no_calls, options),
    ):
        if (chat, others) != (messages, options) and text == apply(
            tokenizer, [chat], others, False
        ):
            raise InputError(
                f"The model's chat template ignores {what}, so the model would never see them. "
                + OTHER_TEMPLATE
            )


def end_of_turn(tokenizer: Any) -> int | None:
    """The added token that follows a reply, both in the middle of a chat and at its end.

    A token that comes in only one of those places opens the next turn, or ends a part of a reply.
    """
    user, reply = {"role": "user", "content": "Hello"}, {"role": "assistant", "content": MARK}
    try:
        texts = apply(tokenizer, [[user, reply], [user, reply, user]], {}, reply=False)
    except InputError:
        return None
    after = [text.partition(MARK)[2].lstrip() for text in texts]
    added: dict[str, int] = tokenizer.get_added_vocab()
    found = [token for token in added if all(text.startswith(token) for text in after)]
    return added[max(found, key=len)] if found else None


def thinking_after(tokenizer: Any, prompts: Sequence[Prompt], marks: Thinking) -> list[Thinking]:
    """For each prompt, whether it leaves the model thinking. `marks` are the tokenizer's."""
    texts = iter(render(tokenizer, [prompt for prompt in prompts if prompt.chat]))
    # A mark before the question's end is an instruction, or belongs to an earlier turn.
    return [
        marks.after_prefill(next(texts).rpartition(question_of(p.prompt).strip() or "\0")[2])
        if p.chat
        else marks.after(p.prompt)
        for p in prompts
    ]


def thinking_marks(tokenizer: Any) -> Thinking:
    """The marks that the tokenizer declares, or its template writes, or its tokens are named."""
    fields = (getattr(tokenizer, "response_template", None) or {}).get("fields", {})
    for field in (fields.get(name, {}) for name in THINKING_FIELDS):
        if isinstance(field.get("open"), str) and isinstance(field.get("close"), str):
            return Thinking(False, field["open"].strip(), field["close"].strip())
    added = sorted(filter(str.strip, getattr(tokenizer, "get_added_vocab", dict)()))
    return Thinking(False, *(_written_marks(tokenizer, added) or _named_marks(added) or ("", "")))


def _written_marks(tokenizer: Any, added: list[str]) -> tuple[str, str] | None:
    """The added tokens that the template puts around a reply's reasoning, and nowhere else."""
    reply = {"role": "assistant", "content": "Hi"} | dict.fromkeys(THINKING_FIELDS, MARK)
    try:
        (text,) = apply(tokenizer, [[{"role": "user", "content": "Hello"}, reply]], {}, False)
    except InputError:
        return None
    before, _, after = map(str.strip, text.partition(MARK))
    once = [token for token in added if text.count(token) == 1]
    pairs = product(filter(before.endswith, once), filter(after.startswith, once))
    return next(pairs, None)


def _named_marks(added: list[str]) -> tuple[str, str] | None:
    """Two added tokens such as `<thought>` and `</thought>`, or `START_` and `END_THINKING`."""
    unknown = (token for token in added if not Thinking().after_prefill(token).opened)
    named = filter(_THINKING_TOKEN.search, unknown)
    for opens, closes in permutations(named, 2):
        ended = re.sub("start|begin", "end", opens.lower())
        if closes.lower() == ended or closes.replace("/", "") == opens:
            return opens, closes
    return None


def _without_prefill(chat: Chat) -> tuple[Chat, str]:
    begun = len(chat) > 1 and chat[-1]["role"] == "assistant" and "tool_calls" not in chat[-1]
    return (chat[:-1], chat[-1]["content"]) if begun else (chat, "")


def _continued(opened: str, prefill: str) -> str:
    """Appends a prefill as it stands. A template would trim it, or move its reasoning."""
    if prefill.startswith(_THINK) and opened.rstrip().endswith(_THINK):
        opened = opened.rstrip().removesuffix(_THINK)
    return opened + prefill


def apply(tokenizer: Any, chats: list[Chat], options: dict[str, Any], reply: bool) -> list[str]:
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
