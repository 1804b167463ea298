"""Separating a model's thinking from its reply, for every task and for users' rewards."""

import re
from functools import lru_cache
from typing import NamedTuple

from fgrpo.formats.problems import Chat

THINKING_FIELDS = ("reasoning_content", "reasoning", "thinking")
"""Where a message may hold its thinking, beside its `content`."""
_OPENS = (
    r"(?i:<(?:seed:)?think(?:ing)?>)"  # Qwen, DeepSeek and most others
    r"|<\|channel>thought"  # Gemma 4
    r"|\[THINK\]"  # Mistral
    r"|<\|channel\|>(?:analysis|commentary)(?:<\|message\|>)?"  # gpt-oss
    r"|<start_working_out>|<\|begin_of_thought\|>"  # Unsloth's notebooks, OpenThoughts
)
_CLOSES = (
    r"(?i:</(?:seed:)?think(?:ing)?>)|<channel\|>|\[/THINK\]"
    r"|<\|channel\|>final ?(?:<\|constrain\|>\w+)?<\|message\|>|assistantfinal"
    r"|<end_working_out>|<\|end_of_thought\|>"
)
# Without its special tokens, gpt-oss starts with a channel's name, joined to the first word.
_BARE_CHANNEL = re.compile(r"(?:assistant)?(?:(analysis)|final)(?=[A-Z\d\\$*#<{])")
_TAG = re.compile(r"<[|/a-zA-Z]")
_TURN_END = re.compile(
    r"<(?:\|(?:im_end|endoftext|eot_id|end_of_text|return|user|\w*pad\w*)\|>|\|im_start\|>user"
    r"|end_of_turn>|turn\|>|eos>|pad>|/s>|\|end\|>(?!<\|start\|>assistant)"
    r"|\uff5c(?:end\u2581of\u2581sentence|\u2581pad\u2581)\uff5c>)"
)


class Thinking(NamedTuple):
    """What must be known of a prompt and a tokenizer to find the thinking in a response."""

    opened: bool = False
    """Whether the prompt has opened the thinking, so that the response starts inside it."""
    opens: str = ""
    closes: str = ""
    """The tokenizer's own two marks. Those of the common models are always recognised."""

    def after_prefill(self, prefill: str) -> "Thinking":
        """The state once the assistant's turn has begun with this text."""
        marks = list(_marks(self.opens, self.closes).finditer(prefill))
        return self._replace(opened=not marks[-1]["closes"]) if marks else self

    def after(self, chat: Chat) -> "Thinking":
        """The state after messages that no template wraps.

        Outside the assistant's turn a mark counts only at the very end, since instructions name it.
        """
        last = chat[-1] if chat else {"role": "user", "content": ""}
        if last["role"] == "assistant":
            return self.after(chat[:-1]).after_prefill(last["content"])
        text = last["content"].rstrip()
        marks = _marks(self.opens, self.closes).finditer(text)
        return self.after_prefill("".join(mark[0] for mark in marks if mark.end() == len(text)))


UNOPENED = Thinking()


def reply_of(response: str, thinking: Thinking = UNOPENED) -> str:
    """The response without its thinking, and without anything after the end of the turn.

    Thinking that never closes leaves no reply.
    """
    text, opened = _TURN_END.split(response, maxsplit=1)[0].partition("[PAD]")[0], thinking.opened
    if channel := _BARE_CHANNEL.match(text):
        text, opened = text[channel.end() :], opened or bool(channel[1])
    if not opened and not (
        thinking.opens or _TAG.search(text) or "THINK]" in text or "tfinal" in text
    ):
        return text  # much quicker than the search below
    kept: list[str] = []
    start = None if opened else 0
    for mark in _marks(thinking.opens, thinking.closes).finditer(text):
        if mark["closes"]:
            # With no opening mark, a prompt that we have not seen has opened the thinking.
            kept, start = kept if start is None else [], mark.end()
        elif start is not None:
            kept.append(text[start : mark.start()])
            start = None
    if start is None:
        return ""
    return "".join([*kept, text[start:]]).strip() if start else text


@lru_cache
def _marks(opens: str, closes: str) -> re.Pattern[str]:
    own = [f"|{re.escape(mark)}" if mark else "" for mark in (opens, closes)]
    return re.compile(f"(?P<closes>{_CLOSES}{own[1]})|{_OPENS}{own[0]}")
