"""Between text and token ids."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import TemplateError
from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from fgrpo.errors import InputError, JobError, explained
from fgrpo.formats.problems import Prompt
from fgrpo.model.sequences import Tokens

# Some chat templates insert today's date, which would change the prompts overnight.
TEMPLATE_DATE = datetime(2024, 7, 26)
_TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_CHUNK = 4096


class Codec:
    def __init__(
        self, tokenizer: Any, stop_ids: Collection[int] = (), context_length: int | None = None
    ) -> None:
        self.tokenizer, self.context_length = tokenizer, context_length
        self.stop_ids = frozenset(stop_ids)

    def encode_prompts(self, prompts: Sequence[Prompt]) -> list[Tokens]:
        template = _TODAY.sub(
            lambda call: json.dumps(TEMPLATE_DATE.strftime(call[2])),
            self.tokenizer.get_chat_template(),
        )
        fixed = {"chat_template": template, "tokenize": False, "add_generation_prompt": True}
        texts = []
        try:
            for options, alike in groupby(prompts, lambda prompt: prompt.template):
                chats = [prompt.prompt for prompt in alike]
                texts += self.tokenizer.apply_chat_template(chats, **options | fixed)
        except TemplateError as error:
            raise InputError(
                f"The model's chat template refused a prompt: {error}. If it takes no system "
                "message, set the data's system_prompt to null."
            ) from None
        return self.encode(texts)

    def encode(self, texts: Sequence[str]) -> list[Tokens]:
        """Adds no special tokens: the template has already put in any BOS."""
        options = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
        return [
            np.array(ids, dtype=np.int32)
            for start in range(0, len(texts), _CHUNK)
            for ids in self.tokenizer(list(texts[start : start + _CHUNK]), **options).input_ids
        ]

    def decode(self, responses: Sequence[Tokens]) -> list[str]:
        """The text without its stop token. Other special tokens are part of what was said."""
        keys = [response.tobytes() for response in responses]
        distinct = dict(zip(keys, responses, strict=True))
        bodies = [response.tolist() for response in distinct.values()]
        bodies = [ids[:-1] if ids[-1] in self.stop_ids else ids for ids in bodies]
        if backend := getattr(self.tokenizer, "backend_tokenizer", None):
            texts = backend.decode_batch(bodies, skip_special_tokens=False)
        else:
            texts = self.tokenizer.batch_decode(bodies, clean_up_tokenization_spaces=False)
        text_of = dict(zip(distinct, texts, strict=True))
        return [text_of[key] for key in keys]


def make_codec(tokenizer: Any, config: Any, generation: Any = None) -> Codec:
    config = config.get_text_config()
    stop_ids: set[int] = set()
    for source in (generation, config, tokenizer):
        value = getattr(source, "eos_token_id", None)
        stop_ids.update([value] if isinstance(value, int) else value or [])
    if not stop_ids:
        raise InputError("The model names no end-of-sequence token, so no response could end.")
    return Codec(tokenizer, stop_ids, getattr(config, "max_position_embeddings", None))


def load_codec(folder: Path, trusted: bool = False) -> Codec:
    """Reads no weights."""
    tokenizer = load_tokenizer(folder, trusted)
    with reading(folder):
        own = (folder / "generation_config.json").exists()
        generation = GenerationConfig.from_pretrained(folder) if own else None
    return make_codec(tokenizer, load_config(folder, trusted), generation)


def load_config(folder: Path, trusted: bool = False) -> Any:
    with reading(folder):
        return AutoConfig.from_pretrained(folder, trust_remote_code=trusted)


def load_tokenizer(folder: Path, trusted: bool = False) -> Any:
    with reading(folder, "tokenizer"):
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=trusted)
    if not tokenizer.chat_template:
        raise InputError(
            f"The model in {folder} has no chat template. Use an instruction-tuned model, or a "
            "copy of this one with a chat_template.jinja."
        )
    return tokenizer


@contextmanager
def reading(folder: Path, part: str = "causal language model") -> Iterator[None]:
    """transformers answers a damaged file with any kind of error."""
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
