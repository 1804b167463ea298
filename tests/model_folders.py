"""A tiny random Llama on disk, as a user would have one."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from fgrpo.model.codec import Codec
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


TURNS = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
PHRASES = ["\\boxed{7}", "\\boxed{9}", " Next question: ", "<think>", "</think>"]


def byte_tokenizer(template=TURNS, eos="<|im_end|>"):
    """A token for each byte, each of `PHRASES` and each marker of `TURNS`."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    raw = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    raw.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    raw.decoder = decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=raw)
    tokenizer.add_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"], special_tokens=True)
    tokenizer.add_tokens(PHRASES)
    tokenizer.eos_token, tokenizer.chat_template = eos, template
    return tokenizer


def scripted_model(folder, says, template=TURNS, eos="<|im_end|>", config_eos=None):
    """A Llama that answers any prompt with the tokens `says`, which must differ."""
    tokenizer = byte_tokenizer(template, eos)
    tokenizer.add_tokens([text for text in says if len(tokenizer.encode(text)) > 1])
    *ids, eos_id = (tokenizer.encode(text)[-1] for text in (*says, config_eos or eos))
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=1024,
        bos_token_id=None,
        eos_token_id=eos_id,
    )
    model = LlamaForCausalLM(config).requires_grad_(False)
    layer, into, out = model.model.layers[0], model.model.embed_tokens.weight, model.lm_head.weight
    for weight in (layer.self_attn.o_proj.weight, layer.mlp.down_proj.weight, into, out):
        weight.zero_()
    into[:, 0] = 1
    into[ids[:-1]] = torch.eye(64)[1 : len(ids)]
    out[ids, range(len(ids))] = 5
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def letter_codec():
    """For `tiny` models: a few letters, alone and in pairs."""
    pieces = ["</s>", "a", "b", "c", "aa", "ab", "ba", "bb", "ca", "d", "da", "bd"]
    raw = Tokenizer(models.WordLevel({piece: i for i, piece in enumerate(pieces)}, "d"))
    raw.decoder = decoders.Fuse()
    return Codec(PreTrainedTokenizerFast(tokenizer_object=raw), [0])


def first_end(tokenizer, response, strings):
    texts = (tokenizer.decode(response[: i + 1].tolist()) for i in range(len(response)))
    return next((i + 1 for i, text in enumerate(texts) if any(s in text for s in strings)), None)


def assert_cut_at_strings(sampler, requests, sampling, tokenizer=None):
    """The samples are those drawn with no stop strings, up to the token that completes one."""
    tokenizer = tokenizer or letter_codec().tokenizer
    cut = sampler.sample(requests, sampling)
    whole = sampler.sample([request._replace(stop=None) for request in requests], sampling)
    for i, stop in enumerate(request.stop for request in requests for _ in request.seeds):
        end = stop and first_end(tokenizer, whole.tokens[i], stop.strings)
        assert cut.tokens[i].tolist() == whole.tokens[i][:end].tolist()
        assert cut.stopped[i] == (bool(end) or whole.stopped[i])
        logprobs = whole.token_logprobs[whole.starts[i] :][: cut.lengths[i]]
        assert abs(cut.logprob[i] - logprobs.sum()) < 1e-3
    assert (cut.lengths < whole.lengths).any()
