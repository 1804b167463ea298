"""Tool calls and observations under chat templates that differ as model families' do."""

import numpy as np
import pytest

from fgrpo.episodes.tool_calls import call_reader
from fgrpo.errors import InputError
from fgrpo.formats.problems import Prompt
from fgrpo.model.codec import Codec
from fgrpo.model.turns import TurnFormat
from model_folders import byte_tokenizer

TYPES = {"a": {"type": "integer"}, "note": {"type": "string"}}
ADD = {"type": "function", "function": {"name": "add", "parameters": {"properties": TYPES}}}
PROMPT = Prompt("p", [{"role": "user", "content": "Go."}], template={"tools": [ADD]})
TAGGED = "<tool_call>{{ call | tojson }}</tool_call>"
BARE = '{"name": "{{ call.name }}", "parameters": {{ call.arguments | tojson }}}'
NESTED = (
    "<tool_call><function={{ call.name }}>{% for name, value in call.arguments.items() %}"
    "<parameter={{ name }}>{{ value }}</parameter>{% endfor %}</function></tool_call>"
)


def codec_for(call=TAGGED, preamble="", result="<|im_start|>tool: "):
    """Its template drops the thinking of every turn but the last."""
    tokenizer = byte_tokenizer(
        preamble + "{{ tools | tojson }}{% for m in messages %}"
        "{% if m.role == 'tool' %}" + result + "{% else %}<|im_start|>{{ m.role }}: {% endif %}"
        "{{ m.content if loop.last else m.content.split('</think>')[-1] }}"
        "{% for call in (m.tool_calls or []) | map(attribute='function') %}" + call + "{% endfor %}"
        "<|im_end|>{{ '\\n' }}{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant: {% endif %}"
    )
    return Codec(tokenizer, [tokenizer.eos_token_id])


@pytest.mark.parametrize(
    ("layout", "text"),
    [
        ({}, '<tool_call>\n{"name": "add", "arguments": {"a": 3, "note": "4"}}\n</tool_call>'),
        ({"call": BARE}, '{"name": "add", "parameters": {"a": 3, "note": "4"}}'),
        (
            {"call": NESTED},
            "<tool_call>\n<function=add>\n<parameter=a>\n3\n</parameter>\n"
            "<parameter=note>\n4\n</parameter>\n</function>\n</tool_call>",
        ),
        (
            {"call": "", "preamble": "Write calls in <tool_call> tags."},
            '<tool_call>{"name": "add", "arguments": {"a": 3, "note": "4"}}</tool_call>',
        ),
    ],
)
def test_each_familys_calls_are_read_but_not_those_in_its_thinking(layout, text):
    read = call_reader(codec_for(**layout), PROMPT)
    assert read(f"{text}<|im_end|>") == [{"name": "add", "arguments": {"a": 3, "note": "4"}}]
    assert read(f"<think>{text}</think>No need.<|im_end|>") == []


@pytest.mark.parametrize("call", ["[{{ call.name }}({{ call.arguments.text }})]", ""])
def test_calls_in_an_unknown_form_are_refused_and_not_taken_for_replies(call):
    with pytest.raises(InputError, match=r"cannot read tool calls.*chat_template"):
        call_reader(codec_for(call), PROMPT)


@pytest.mark.parametrize("result", ["<|im_start|>tool: ", "<|im_end|>"])
def test_a_result_follows_the_end_token_and_earlier_thinking_stays(result):
    codec, thought = codec_for(result=result), "<think>Hm.</think>Wait."
    said = [("assistant", thought), ("tool", "7"), ("assistant", "Done.")]
    turns = [{"role": role, "content": content} for role, content in said]
    (episode,) = TurnFormat(codec).demonstrations([PROMPT], [turns])
    assert codec.spell([episode.targets.tolist(), episode.response[~episode.drawn].tolist()]) == [
        f"{thought}<|im_end|>Done.<|im_end|>",
        f"\n{result}7<|im_end|>\n<|im_start|>assistant: ",
    ]
    assert np.count_nonzero(np.diff(episode.drawn)) == 2
