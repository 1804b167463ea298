"""Episodes against the chat templates that TRL collects, and against TextArena's games."""

import re
from pathlib import Path

import pytest
import textarena
import trl
from trl import chat_template_utils

from agents import evaluated, workspace
from commands import ROOT
from fgrpo.episodes.tool_calls import call_reader
from fgrpo.formats.problems import Prompt, read_prompts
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
    source = (Path(trl.__file__).parent / f"chat_templates/{template}.jinja").read_text()
    tokenizer = byte_tokenizer(source)
    tokenizer.add_tokens(ends, special_tokens=True)
    tokenizer.eos_token, tokenizer.bos_token = ends[0], "<|endoftext|>"
    if schema:
        tokenizer.response_template = getattr(chat_template_utils, schema)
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
    page = (ROOT / "docs/reference/episodes.md").read_text()
    (code,) = (
        block for block in re.findall(r"```python\n(.*?)```", page, re.S) if "textarena" in block
    )
    data = {"environment": "own.py:Game", "count": 3, "max_turns": 12, "reward_range": [-1, 1]}
    guesses, rollout = [f"[{number}]" for number in range(1, 21)], {"max_new_tokens": 1400}
    folder = workspace(tmp_path, guesses, data, code=code, rollout=rollout)
    episodes = evaluated(folder)
    seeds = {
        p.problem_id: p.setup.seed for p in read_prompts(folder / "data/prepared/d/prompts.parquet")
    }
    for episode in (one for one in episodes if one["finish_reason"] == "stop"):
        game = textarena.make("GuessTheNumber-v0-raw")
        game.reset(num_players=1, seed=seeds[episode["problem_id"]])
        done = [game.step(m["content"])[0] for m in episode["said"] if m["role"] == "assistant"]
        assert episode["reward"] == pytest.approx(game.close()[0][0] if done[-1] else 0)
    assert {episode["correct"] for episode in episodes} == {True, False}
