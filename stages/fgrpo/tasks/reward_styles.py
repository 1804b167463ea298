"""Calling a reward function that was written for fgrpo, TRL or verl. Its parameters say which."""

import inspect
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from fgrpo.errors import InputError
from fgrpo.formats.problems import Chat
from fgrpo.formats.record import column_key, unpacked
from fgrpo.tasks.task import Gold
from fgrpo.tasks.thinking import reply_of
from fgrpo.user_code import is_async, load_function

Arguments = dict[str, Any]
Group = Sequence[tuple[str, Gold]]
"""Some responses to one problem, each with its gold."""
_OURS = ("response", "reply", "answer", "prompt", "metadata", "messages")


class Reward(NamedTuple):
    call: Callable[[Group], list[Any]]
    """Gives a result for each response."""
    takes_groups: bool
    """Whether it may be given several responses."""
    is_async: bool


def load_reward(reference: str, root: Path) -> Reward:
    function = load_function(reference, root)
    parameters = inspect.signature(function).parameters
    named = {n: p for n, p in parameters.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    required = [name for name, p in named.items() if p.default is p.empty]
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    offer = next((_STYLES[n] for n in _STYLES if n in named), _ours if takes_all else None)
    takes_groups = offer in (_trl, _verl_batch)
    fixed = offer(" ", Gold("", {})) if offer and offer is not _trl else required
    by_position = any(p.kind is p.POSITIONAL_ONLY for p in named.values())
    if not offer or by_position or not set(required) <= set(fixed):
        raise InputError(
            f"{reference}{inspect.signature(function)} has the wrong signature. It must take "
            "`response`, and may take `reply`, `answer`, `prompt`, `metadata` and `messages`, "
            "under those names. TRL's `completions` and verl's `solution_str` work too."
        )

    def reward(group: Group) -> list[Any]:
        each = [offer(response, gold) for response, gold in group]
        offered = each[0]
        if takes_groups:
            offered = {key: [one.get(key) for one in each] for key in ChainMap(*each)}
        offered |= _TRAINER_HOOKS if offer is _trl else {}
        by_key = {column_key(name): value for name, value in offered.items()}
        given = {n: offered.get(n, by_key[column_key(n)]) for n in named if column_key(n) in by_key}
        if missing := [name for name in required if name not in given]:
            raise InputError(
                f"{reference} asks for `{missing[0]}`. There is only: {', '.join(offered)}."
            )
        unnamed = ("reply", "messages") if offer is _ours else ("reply",)
        rest = {k: v for k, v in offered.items() if takes_all and k not in unnamed}
        result = function(**rest | given)
        if not takes_groups:
            return [result]
        listed = hasattr(result, "__len__") and not isinstance(result, str | dict)
        if not listed or len(result) != len(group):
            raise InputError(f"{reference} must return a list with one reward a completion.")
        return list(result)

    return Reward(reward, takes_groups, is_async(function))


def _ours(response: str, gold: Gold) -> Arguments:
    prompt, row = gold.metadata.get("prompt"), _Row(gold.metadata.get("row", {}))
    reply = reply_of(response, gold.thinking)
    given = (response, reply, gold.answer, prompt, row, _messages(response, gold))
    return dict(zip(_OURS, given, strict=True))


def _messages(response: str, gold: Gold) -> Chat:
    """All that followed the prompt."""
    return gold.metadata.get("messages") or [{"role": "assistant", "content": response}]


def _verl(response: str, gold: Gold) -> Arguments:
    row = gold.metadata.get("row", {})
    stored = unpacked(row.get("reward_model"))
    truth = stored if isinstance(stored, dict) else row
    return {
        "data_source": row.get("data_source", ""),
        "solution_str": response,
        "ground_truth": truth.get("ground_truth", gold.answer),
        "extra_info": unpacked(row.get("extra_info")) or {},
    }


def _verl_batch(response: str, gold: Gold) -> Arguments:
    return {f"{name}s": value for name, value in _verl(response, gold).items()}


def _trl(response: str, gold: Gold) -> Arguments:
    chat = gold.metadata.get("prompt") or []
    golds = dict.fromkeys(
        ("answer", "solution", "ground_truth") if gold.answer else (), gold.answer
    )
    row, names = gold.metadata.get("row", {}), gold.metadata.get("names", {})
    columns = golds | {names.get(key, key): value for key, value in row.items() if key != "prompt"}
    columns["prompts"] = _Conversation.of(chat)
    columns["completions"] = _Conversation.of(_messages(response, gold))
    if "token_ids" in gold.metadata:
        columns["completion_ids"] = gold.metadata["token_ids"]
    return columns


def _ignore(*_: object, **__: object) -> None:
    pass


_TRAINER_HOOKS = {"trainer_state": None, "log_extra": _ignore, "log_metric": _ignore}
_STYLES: Mapping[str, Callable[[str, Gold], Arguments]] = {
    "response": _ours,
    "reply": _ours,
    "completions": _trl,
    "completion_ids": _trl,
    "solution_str": _verl,
    "solution_strs": _verl_batch,
}


class _Row(dict[str, Any]):
    """A row in which a column is found by its key, and also as the file spells it."""

    def __missing__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(f"no column {name!r} among: {', '.join(self)}")
        return self[column_key(str(name))]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or super().__contains__(column_key(str(name)))

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


class _Conversation(str):
    """TRL passes a text or a list of messages, as the data set is laid out, and a function expects
    one of them. This is the text, and `[i]["content"]` reaches the messages as well."""

    parts: Sequence[Any] | Mapping[str, str]

    @classmethod
    def of(cls, chat: Chat) -> Self:
        return cls._holding("\n".join(message["content"] for message in chat), chat)

    @classmethod
    def _holding(cls, text: str, parts: Any) -> Self:
        made = cls(text)
        made.parts = parts
        return made

    def __getitem__(self, key: Any) -> Any:
        if isinstance(self.parts, Mapping):
            return self.parts[key] if isinstance(key, str) else str(self)[key]
        if isinstance(key, int) and -len(self.parts) <= key < len(self.parts):
            return self._holding(str(self)[key:][:1], self.parts[key])
        return str(self)[key]

    def get(self, key: str, default: Any = None) -> Any:
        return self.parts.get(key, default) if isinstance(self.parts, Mapping) else default
