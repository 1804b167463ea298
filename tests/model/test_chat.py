"""From a prompt to its tokens, for the kinds of template and tokenizer that models ship."""

import pytest
from tokenizers import processors
from transformers import LlamaConfig

from fgrpo.errors import InputError
from fgrpo.formats.problems import Prompt
from fgrpo.model.chat import end_of_turn
from fgrpo.model.codec import Codec, load_codec, make_codec
from model_folders import TURNS, byte_tokenizer, checkpoint

USER, SYSTEM = {"role": "user", "content": "Why?"}, {"role": "system", "content": "Be brief."}
OPENED = "<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n"


def seen(tokenizer, *prompts):
    codec = Codec(tokenizer)
    return codec.spell([ids.tolist() for ids in codec.encode_prompts(prompts)])


def begun(text):
    return Prompt("p", [USER, {"role": "assistant", "content": text}])


def test_raw_text_and_chats_keep_their_order():
    raw, chat = Prompt("r", [SYSTEM, USER], chat=False), Prompt("c", [USER])
    text = "Be brief.\n\nWhy?"
    assert seen(byte_tokenizer(), raw, chat, raw, chat) == [text, OPENED, text, OPENED]


@pytest.mark.parametrize("text", ["Why?", "<|im_start|>Why?"])
def test_raw_text_gets_one_bos_and_no_eos(text):
    tokenizer = byte_tokenizer(template=None)
    special = [(t, tokenizer.convert_tokens_to_ids(t)) for t in ("<|im_start|>", "<|im_end|>")]
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        "<|im_start|> $A <|im_end|>", special_tokens=special
    )
    prompt = Prompt("p", [{"role": "user", "content": text}], chat=False)
    assert seen(tokenizer, prompt) == ["<|im_start|>Why?"]


def test_a_model_with_no_template_is_told_of_raw_text():
    with pytest.raises(InputError, match=r"no chat template.*chat: false"):
        seen(byte_tokenizer(template=None), Prompt("p", [USER]))


def test_a_folder_with_no_tokenizer_is_refused(tmp_path):
    for file in checkpoint(tmp_path, "qwen2", None).glob("tokenizer*"):
        file.unlink()
    with pytest.raises(InputError, match="tokenizer"):
        load_codec(tmp_path)


@pytest.mark.parametrize("content", ["m.content", "m.content | trim"])
def test_a_last_assistant_message_is_continued_to_the_letter(content):
    tokenizer = byte_tokenizer(TURNS.replace("m.content", content))
    texts = ["Working it out:\n<think>", "<think>\n", "So "]
    assert seen(tokenizer, *map(begun, texts)) == [OPENED + text for text in texts]


def test_reasoning_that_the_template_opens_is_not_opened_twice():
    tokenizer = byte_tokenizer(TURNS.replace("assistant\n", "assistant\n<think>\n"))
    assert seen(tokenizer, begun("<think>\nSo"), begun("So")) == [f"{OPENED}<think>\nSo"] * 2


@pytest.mark.parametrize(
    ("loop", "warns"), [("in messages", False), ("in messages if m.role != 'system'", True)]
)
def test_a_dropped_system_prompt_is_noticed_though_the_question_repeats_it(loop, warns):
    codec = Codec(byte_tokenizer(TURNS.replace("in messages", loop)))
    prompts = [Prompt("a", [USER]), Prompt("b", [SYSTEM, SYSTEM | {"role": "user"}])]
    assert any("drops the system prompt" in text for text in codec.warnings(prompts)) == warns
    assert not list(codec.warnings([Prompt("raw", [SYSTEM, USER], chat=False)]))


def each(turn, end=""):
    return "{% for m in messages %}" + turn + "{% endfor %}" + end


@pytest.mark.parametrize(
    ("template", "token"),
    [
        (TURNS, "<|im_end|>"),
        (each("{{ m.content }} <|im_end|>", "<|endoftext|>"), "<|im_end|>"),
        (each("{{ m.content }}", "<|im_start|>"), None),  # it opens the reply
        (each("<|im_start|>{{ m.content }}\n"), None),
        (each("{{ m.content }}{{ '<|endoftext|>' if loop.last else '<|im_end|>' }}"), None),
        (each("{{ m.role }}: {{ m.content }}.\n"), None),
        ("{{ raise_exception('one turn only') }}", None),
        (None, None),
    ],
)
def test_the_end_of_a_turn_is_the_token_that_always_follows_a_reply(template, token):
    tokenizer = byte_tokenizer(template)
    assert end_of_turn(tokenizer) == (token and tokenizer.convert_tokens_to_ids(token))


@pytest.mark.parametrize(("eos", "unlisted"), [("<|im_end|>", False), ("<|endoftext|>", True)])
def test_the_end_of_a_turn_stops_a_response(eos, unlisted):
    tokenizer = byte_tokenizer(eos=eos)
    codec = make_codec(tokenizer, LlamaConfig(eos_token_id=tokenizer.eos_token_id))
    assert codec.stop_ids == set(tokenizer.convert_tokens_to_ids([eos, "<|im_end|>"]))
    assert codec.unlisted_turn_end == unlisted
