"""A tiny random Llama on disk, as a user would have one."""

import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from tiny_models import tiny

WORDS = ["</s>", "<s>", "a", "b", "<think>", "2024"]
TEMPLATE = "{% for m in messages %}{{ m.role }} {{ m.content }} {% endfor %}assistant"


def save_model(folder, words=("a", "b"), context=4096):
    """A prompt has one token a word, and one more a message and for the reply."""
    vocabulary = {word: i for i, word in enumerate(dict.fromkeys(["<end>", "<other>", *words]))}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<other>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<end>", chat_template=TEMPLATE
    ).save_pretrained(folder)
    config = LlamaConfig(
        vocab_size=len(vocabulary),
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        max_position_embeddings=context,
        bos_token_id=None,
        eos_token_id=0,
    )
    torch.manual_seed(0)
    LlamaForCausalLM(config).save_pretrained(folder)
    return folder


def checkpoint(folder, architecture="llama", template="<s> {{ messages[0].content }}"):
    """Its tokenizer adds a BOS by default, and knows fewer tokens than the model."""
    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "a"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    words.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    words.add_special_tokens(["<think>"])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token="</s>")
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    stock = tiny(architecture, max_position_embeddings=32)[1]
    stock.generation_config.eos_token_id = [0, 7]
    stock.save_pretrained(folder)
    return folder
