"""Random models in real shapes, so that no benchmark needs a download."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from scipy.optimize import brentq
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

WORDS = 512
"""Prompts are made of so many."""


class Recipe(NamedTuple):
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    tie_word_embeddings: bool = False
    mean_length: int | None = None
    """Of a response. Tokens are nearly uniform, so by default it is about `vocab_size`."""
    model_type: str = "llama"
    further: dict[str, Any] | None = None


_DELTA_NET = {"linear_num_key_heads": 4, "linear_num_value_heads": 4, "head_dim": 128}
_DELTA_NET |= {"linear_key_head_dim": 128, "linear_value_head_dim": 128}
_LOCAL = {"head_dim": 128, "query_pre_attn_scalar": 128, "sliding_window": 128}

RECIPES = {
    # One period of each model's layers: three of DeltaNet or five with a window, then a full one.
    "qwen3.5": Recipe(16_384, 512, 1792, 4, 4, 1, True, None, "qwen3_5_text", _DELTA_NET),
    "gemma3": Recipe(16_384, 512, 1792, 6, 4, 1, True, None, "gemma3_text", _LOCAL),
    "tools": Recipe(16_384, 512, 1792, 4, 8, 2),
    "small": Recipe(WORDS, 128, 512, 2, 4, 2),
    "thin": Recipe(152_000, 32, 128, 1, 1, 1),
    # Qwen2.5's.
    "1.5b": Recipe(151_936, 1536, 8960, 28, 12, 2, tie_word_embeddings=True, mean_length=512),
    "7b": Recipe(152_064, 3584, 18944, 28, 28, 4, mean_length=1024),
    "toy": Recipe(WORDS, 64, 128, 2, 2, 1, tie_word_embeddings=True, mean_length=6),
}


def save_random_model(folder: Path, recipe: Recipe) -> None:
    random_model(recipe).save_pretrained(folder)
    words = [f"w{i}" for i in range(recipe.vocab_size if recipe.mean_length else WORDS)]
    template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    word_tokenizer(words, template).save_pretrained(folder)


def random_model(recipe: Recipe) -> Any:
    shape = recipe._asdict()
    mean_length, further = shape.pop("mean_length"), shape.pop("further") or {}
    tokens = {"bos_token_id": None, "pad_token_id": None, "eos_token_id": 0}
    config = AutoConfig.for_model(**shape | further | tokens, max_position_embeddings=16_384)
    gpu = bool(mean_length) and torch.cuda.is_available()
    torch.manual_seed(0)
    with torch.device("cuda" if gpu else "cpu"):
        model = AutoModelForCausalLM.from_config(config, dtype="bfloat16" if gpu else "float32")
    if mean_length:
        _stop_at_rate(model, 1 / mean_length)
    return model


def word_tokenizer(known: list[str], template: str) -> PreTrainedTokenizerFast:
    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(known)}, "w1"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(
        tokenizer_object=words,
        eos_token="w0",
        pad_token="w0",
        chat_template=template,
        model_input_names=["input_ids", "attention_mask"],
    )


@torch.no_grad()
def _stop_at_rate(model: Any, rate: float) -> None:
    """The first channel is made a constant, from which alone the stop token gets its logit."""
    model.get_input_embeddings().weight[:, 0] = model.config.initializer_range
    for name, weight in model.named_parameters():
        if name.endswith(("o_proj.weight", "down_proj.weight")):
            weight[0] = 0
    ids = torch.randint(1, model.config.vocab_size, (2, 512), device=model.device)
    states, head = model.base_model(ids).last_hidden_state[:, 128:], model.lm_head.weight
    rest, constant = (states @ head[1:].T).float().logsumexp(-1), states[..., 0].float()
    gain = brentq(lambda g: (g * constant - rest).sigmoid().mean().item() - rate, -1e6, 1e6)
    head[0] = 0
    head[0, 0] = gain
