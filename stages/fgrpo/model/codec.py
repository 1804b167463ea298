"""Between text and token ids."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from transformers import MODEL_FOR_MASKED_LM_MAPPING, AutoConfig, AutoTokenizer, GenerationConfig

from fgrpo.errors import InputError, JobError, explained
from fgrpo.formats.problems import Prompt
from fgrpo.model import chat
from fgrpo.model.sequences import Tokens
from fgrpo.model.shape import LONGROPE, shape_of
from fgrpo.tasks.thinking import Thinking

_CHUNK = 4096
_CUT = "\U0010fffd"
"""A private character. `encode` keeps a token from spanning the place where it stands."""


class Codec:
    def __init__(
        self,
        tokenizer: Any,
        stop_ids: Collection[int] = (),
        context_length: int | None = None,
        unlisted_turn_end: bool = False,
        why_no_longer: str = "",
    ) -> None:
        """`unlisted_turn_end` says that one of `stop_ids` is known only from the chat template."""
        self.tokenizer, self.context_length = tokenizer, context_length
        self.why_no_longer = why_no_longer
        self.stop_ids, self.unlisted_turn_end = frozenset(stop_ids), unlisted_turn_end

    def encode_prompts(self, prompts: Sequence[Prompt]) -> list[Tokens]:
        prompts = [self._observed(p) if p.setup and p.setup.opening else p for p in prompts]
        with_tools = (p for p in prompts if p.chat and p.template.get("tools"))
        with_calls = (p for p in prompts if p.chat and any("tool_calls" in m for m in p.prompt))
        for prompt in filter(None, (next(with_tools, None), next(with_calls, None))):
            chat.require_tools_shown(self.tokenizer, prompt.prompt, prompt.template)
        chats = iter(chat.render(self.tokenizer, [prompt for prompt in prompts if prompt.chat]))
        encoded = self.encode([next(chats) if p.chat else p.raw_text for p in prompts])
        return [
            ids if p.chat else self._opened(ids) for p, ids in zip(prompts, encoded, strict=True)
        ]

    def thinking(self, prompts: Sequence[Prompt]) -> list[Thinking]:
        """For each prompt, what the grader needs to tell the thinking from the reply."""
        return chat.thinking_after(self.tokenizer, prompts, self._thinking_marks)

    def warnings(self, prompts: Sequence[Prompt]) -> Iterator[str]:
        if chat.drops_system_prompt(self.tokenizer, prompts):
            yield (
                "The model's chat template drops the system prompt, so the model never sees it. "
                "Move its words into the data's prompt_template, and set system_prompt to null."
            )

    def encode(self, texts: Sequence[str]) -> list[Tokens]:
        """Token ids without added special tokens, since the template has put in any BOS."""
        options = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
        parts = [part for text in texts for part in text.split(_CUT)]
        encoded = (
            np.array(ids, dtype=np.int32)
            for start in range(0, len(parts), _CHUNK)
            for ids in self.tokenizer(parts[start : start + _CHUNK], **options).input_ids
        )
        return [np.concatenate([next(encoded) for _ in text.split(_CUT)]) for text in texts]

    def as_text(self, text: str) -> str:
        """Marks a text so that `encode` takes any special token in it for ordinary letters."""
        return self._markup.sub(lambda found: found[0][0] + _CUT + found[0][1:], text)

    @cached_property
    def text_end(self) -> str:
        """The token that ends a raw text, spelled out."""
        own = self.tokenizer.eos_token_id
        return self.spell([[min(self.stop_ids) if own is None else own]])[0]

    @cached_property
    def turn_end(self) -> str:
        """The token that ends the model's turn in a chat, spelled out."""
        token = chat.end_of_turn(self.tokenizer)
        return self.text_end if token is None else self.spell([[token]])[0]

    def decode(self, responses: Sequence[Tokens]) -> list[str]:
        """The text without its stop token. Other special tokens are part of what was said."""
        keys = [response.tobytes() for response in responses]
        distinct = dict(zip(keys, responses, strict=True))
        bodies = [response.tolist() for response in distinct.values()]
        bodies = [ids[:-1] if ids[-1] in self.stop_ids else ids for ids in bodies]
        text_of = dict(zip(distinct, self.spell(bodies), strict=True))
        return [text_of[key] for key in keys]

    def spell(self, sequences: list[list[int]]) -> list[str]:
        """The text of every token, special ones too."""
        if backend := getattr(self.tokenizer, "backend_tokenizer", None):
            return list(backend.decode_batch(sequences, skip_special_tokens=False))
        return list(self.tokenizer.batch_decode(sequences, clean_up_tokenization_spaces=False))

    @cached_property
    def pieces(self) -> list[str]:
        """By id, the text that a token adds. Decoded alone, it could lose its leading space."""
        before, size = min(self.stop_ids), max(self.tokenizer.get_vocab().values()) + 1
        skipped = len(self.spell([[before]])[0])
        return [text[skipped:] for text in self.spell([[before, i] for i in range(size)])]

    @cached_property
    def _thinking_marks(self) -> Thinking:
        return chat.thinking_marks(self.tokenizer)

    @cached_property
    def _markup(self) -> re.Pattern[str]:
        """The tokens that lay out a chat. Not all are flagged as special: Qwen's `<tool_call>`."""
        added = self.tokenizer.added_tokens_decoder.values()
        marks = (t.content for t in added if t.special or re.fullmatch(r"[<\[]\S+[>\]]", t.content))
        return re.compile("|".join(re.escape(mark) for mark in marks if len(mark) > 1) or "(?!)")

    def _observed(self, prompt: Prompt) -> Prompt:
        """The prompt, with the environment's first observation kept as text."""
        assert prompt.setup
        opening, safe = prompt.setup.opening, self.as_text(prompt.setup.opening)
        messages = [m | {"content": m["content"].replace(opening, safe)} for m in prompt.prompt]
        return replace(prompt, prompt=messages)

    def _opened(self, ids: Tokens) -> Tokens:
        """Puts the tokenizer's start tokens before raw text, unless it spells them out itself."""
        start = self._start
        return ids if np.array_equal(ids[: len(start)], start) else np.r_[start, ids]

    @cached_property
    def _start(self) -> Tokens:
        """What the tokenizer puts before a text. An EOS that it puts after would end the prompt."""
        encoded = self.tokenizer("a", return_special_tokens_mask=True)
        added = [*encoded.special_tokens_mask, 0].index(0)
        return np.array(encoded.input_ids[:added], dtype=np.int32)


def make_codec(tokenizer: Any, config: Any, generation: Any = None) -> Codec:
    config = config.get_text_config()
    stop_ids: set[int] = set()
    for source in (generation, config, tokenizer):
        value = getattr(source, "eos_token_id", None)
        stop_ids.update([value] if isinstance(value, int) else value or [])
    # Base models often ship a template whose turns end with a token that is not their EOS.
    turn_end = chat.end_of_turn(tokenizer)
    unlisted = set() if turn_end is None else {turn_end} - stop_ids
    if not (stop_ids := stop_ids | unlisted):
        raise InputError("The model names no end-of-sequence token, so no response could end.")
    shape = shape_of(config.to_dict())
    return Codec(tokenizer, stop_ids, shape.context, bool(unlisted), LONGROPE * shape.longrope)


def load_codec(folder: Path, trusted: bool = False) -> Codec:
    """Loads a model's tokenizer and stop tokens, without its weights."""
    tokenizer = load_tokenizer(folder, trusted)
    with reading(folder):
        own = (folder / "generation_config.json").exists()
        generation = GenerationConfig.from_pretrained(folder) if own else None
    return make_codec(tokenizer, load_config(folder, trusted), generation)


def load_config(folder: Path, trusted: bool = False) -> Any:
    """Refuses a model that does not write from left to right, which transformers would load."""
    with reading(folder):
        config = AutoConfig.from_pretrained(folder, trust_remote_code=trusted)
    masked = type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", 0)
    both_ways = getattr(config, "use_bidirectional_attention", None) in (True, "all")
    if config.is_encoder_decoder or masked or both_ways:
        kind = "an encoder-decoder" if config.is_encoder_decoder else "an encoder"
        raise InputError(
            f"The model in {folder} is {kind} ({config.model_type}). Only a decoder-only language "
            "model can be trained or sampled from."
        )
    return config


def load_tokenizer(folder: Path, trusted: bool = False) -> Any:
    with reading(folder, "tokenizer"):
        tokenizer = AutoTokenizer.from_pretrained(
            folder,
            trust_remote_code=trusted,
            mistral_format=False,  # or prompts would depend on whether mistral-common is installed
        )
    # Without its files, transformers makes one that has only special tokens.
    if not tokenizer.chat_template and len(tokenizer) <= len(tokenizer.get_added_vocab()):
        raise InputError(f"{folder} has no tokenizer. Copy its tokenizer files there.")
    return tokenizer


@contextmanager
def reading(folder: Path, part: str = "causal language model") -> Iterator[None]:
    """Turns whatever transformers raises on a damaged file into an `InputError`."""
    try:
        with explained():
            yield
    except (InputError, JobError):
        raise
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise InputError(
                f"The model in {folder} comes with Python code of its own. Read it, and to let it "
                "run, set runtime.trust_remote_code to true."
            ) from None
        raise InputError(f"{folder} does not load as a {part}: {error}") from None
