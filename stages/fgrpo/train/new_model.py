"""A small Llama with random weights and one token a character, for a warm start to teach."""

import string
from collections.abc import Iterable
from pathlib import Path

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from transformers.utils import logging as transformers_logging

from fgrpo.config.models import WarmStart
from fgrpo.seeds import derive_seed
from fgrpo.tasks.maze import MOVES, OPEN, WALL

_GO, _STOP = "<go>", "<stop>"
_ONE_TURN = "{% for message in messages %}{{ message.content }}{% endfor %}" + _GO
_MANY_TURNS = (
    "{% for message in messages %}{{ message.content }}"
    "{{ '<stop>' if message.role == 'assistant' else '<go>' }}{% endfor %}"
)
_CONTEXT = 4096


def maze_tokenizer() -> PreTrainedTokenizerFast:
    """Line breaks are dropped, since every row has the same length."""
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Split(Regex("."), "isolated")]
    return _tokenizer([WALL, OPEN, *MOVES], pre_tokenizers.Sequence(steps), _ONE_TURN)


def text_tokenizer(texts: Iterable[str]) -> PreTrainedTokenizerFast:
    """Its characters are printable ASCII, and any others in `texts`."""
    characters = sorted(set(string.printable).union(*texts))
    return _tokenizer(characters, pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated"), _MANY_TURNS)


def write_new_llama(settings: WarmStart, tokenizer: PreTrainedTokenizerFast, folder: Path) -> None:
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=settings.width,
        intermediate_size=settings.mlp,
        num_hidden_layers=settings.layers,
        num_attention_heads=settings.heads,
        max_position_embeddings=_CONTEXT,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    transformers_logging.disable_progress_bar()
    torch.manual_seed(derive_seed("weights", settings.seed))
    LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def _tokenizer(
    characters: Iterable[str], splitter: pre_tokenizers.PreTokenizer, template: str
) -> PreTrainedTokenizerFast:
    vocabulary = {token: i for i, token in enumerate([_STOP, _GO, *characters])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, _GO))
    tokenizer.pre_tokenizer, tokenizer.decoder = splitter, decoders.Fuse()
    tokenizer.add_special_tokens([_STOP, _GO])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        eos_token=_STOP,
        pad_token=_STOP,
        chat_template=template,
        model_max_length=_CONTEXT,
        model_input_names=["input_ids", "attention_mask"],
    )
