"""Episodes against the chat templates that TRL collects, and against TextArena's games."""

import random
import re
from pathlib import Path

import pytest

from commands import ROOT
from fgrpo.episodes.environments import Environment, UserCode
from fgrpo.episodes.tool_calls import call_reader
from fgrpo.formats.problems import Prompt, Setup
from fgrpo.model.codec import Codec
from fgrpo.model.turns import TurnFormat
from model_folders import byte_tokenizer

pytestmark = pytest.mark.peers
NUMBERS = {"type": "object", "properties": {"a": {"type": "integer", "description": "One."}}}
TOOLS = [
    {"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": NUMBERS}}
]
FUNCTION = {"name": "add", "arguments": {"a": 3}}
CALL = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"id": "call00001", "type": "function", "function": FUNCTION}],
}
RESULT = {"role": "tool", "name": "add", "content": "41", "tool_call_id": "call00001"}


@pytest.mark.parametrize(
    ("template", "ends", "schema"),
    [
        ("qwen2_5", ["<|im_end|>"], None),
        ("qwen3", ["<|im_end|>"], None),
        ("qwen3", ["<|im_end|>"], "qwen3_template"),
        ("qwen3_5_think", ["<|im_end|>"], None),
        ("qwen3_5_nothink", ["<|im_end|>"], "qwen3_5_template"),
        ("nemotron_3_nano", ["<|im_end|>"], None),
        ("llama3_1", ["<|eot_id|>", "<|eom_id|>"], None),
        ("glm4moe", ["<|user|>", "<|observation|>"], "glm4moe_template"),
        ("gptoss", ["<|return|>", "<|call|>"], "gptoss_template"),
    ],
)
def test_a_call_is_read_and_what_follows_it_is_the_templates_own(template, ends, schema):
    trl = pytest.importorskip("trl.chat_template_utils", reason="run `make test-trainers`")
    source = (Path(trl.__file__).parent / f"chat_templates/{template}.jinja").read_text()
    tokenizer = byte_tokenizer(source)
    tokenizer.add_tokens(ends, special_tokens=True)
    tokenizer.eos_token, tokenizer.bos_token = ends[0], "<|endoftext|>"
    if schema:
        tokenizer.response_template = getattr(trl, schema)
    codec = Codec(tokenizer, tokenizer.convert_tokens_to_ids(ends))
    prompt = Prompt("p", [{"role": "user", "content": "Sum?"}], template={"tools": TOOLS})
    turns, end = TurnFormat(codec), tokenizer.convert_tokens_to_ids(ends[-1])
    said = turns.written(prompt.template, CALL)
    assert call_reader(codec, prompt)(said) == [FUNCTION]
    assert call_reader(codec, prompt)(f"It is 7.{ends[0]}") == []

    plain = {"role": "assistant", "content": "Seven"}
    for reply, answer in ((CALL, RESULT), (plain, {"role": "user", "content": "No"})):
        whole = tokenizer.apply_chat_template(
            [*prompt.prompt, reply, answer], tools=TOOLS, tokenize=False, add_generation_prompt=True
        )
        after_text = tokenizer.decode(turns.observation(prompt, -1, [answer]))
        assert whole.endswith(after_text)
        assert re.search(r"(3[^3]{0,45}|Seven)$", whole.removesuffix(after_text))
        assert answer["content"] in after_text
        after_end = turns.observation(prompt, end, [answer])
        assert tokenizer.decode(after_end) == after_text.removeprefix(ends[-1])


def test_the_guides_adapter_plays_textarena(tmp_path):
    pytest.importorskip("textarena", reason="run `make test-trainers`")
    page = (ROOT / "docs/reference/episodes.md").read_text()
    (code,) = (
        block for block in re.findall(r"```python\n(.*?)```", page, re.S) if "textarena" in block
    )
    (tmp_path / "own.py").write_text(code)
    loaded, seeds = UserCode(Setup("own.py:Game"), tmp_path), range(6)
    games = [Environment(loaded, seed) for seed in seeds]
    assert all("between 1 and 20" in game.reset({}) for game in games)
    for seed, game in zip(seeds, games, strict=True):
        secret = random.Random(seed).randint(1, 20)
        missed = game.step(f"[{secret % 20 + 1}]", last=False)
        hint = "higher" if secret == 20 else "lower"
        assert missed.messages[0]["content"] == f"The target number is {hint}."
        assert (missed.done, missed.reward) == (False, 0)
        assert game.step(f"[{secret}]", last=False)[1:3] == (True, 1)
