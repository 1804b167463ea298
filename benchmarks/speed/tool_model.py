"""A random model that always uses its tool, so that every side takes the same number of turns.

A few channels carry only the kind of the last token, and the head reads from them which kinds may
follow. After `leftN` the model calls `look_up` with N and some random words, and the tool's result
ends with the next lower number. After `left0` it answers with random words.
"""

from pathlib import Path

import torch
from random_models import RECIPES, random_model, word_tokenizer

MOST_TURNS, TOKENS_A_TURN = 40, 96
"""The second is more than a turn and its result can take."""
_STAGES = 36
"""Each word goes on by one or two of these, so a turn has 18 to 36 words."""
_GAIN = 30.0
_TEMPLATE = (
    "{% if tools %}{{ tools | tojson }} {% endif %}"
    "{% for message in messages %}<turn> {{ message.content }} "
    "{% for call in message.tool_calls or [] %}"
    "<tool_call>{{ call.function | tojson }}</tool_call> {% endfor %}"
    "{% if message.role == 'assistant' %}w0 {% endif %}{% endfor %}"
)
_OPENING = '<tool_call>{"name":"look_up","arguments":{"left":%d,"query":"'
_CLOSING = '"}}</tool_call>'


@torch.no_grad()
def save_tool_model(folder: Path) -> None:
    model = random_model(recipe := RECIPES["tools"])
    marks = [f"left{n}" for n in range(MOST_TURNS)]
    openings = [_OPENING % n for n in range(1, MOST_TURNS)]
    own = ["<turn>", _CLOSING, *marks, *openings]
    words = [f"w{i}" for i in range(recipe.vocab_size - len(own))]
    end, queries, answers = words[:1], *(_stages(words[first::2]) for first in (1, 2))
    rules = [(marks[:1], answers[0]), (openings, queries[0]), ([_CLOSING], end)]
    rules += [([mark], [opening]) for mark, opening in zip(marks[1:], openings, strict=True)]
    for stages in ([*queries, [_CLOSING], []], [*answers, end, []]):
        rules += [(stages[i], stages[i + 1] + stages[i + 2]) for i in range(_STAGES)]

    ids = {token: i for i, token in enumerate(words + own)}
    embeddings, head = model.get_input_embeddings().weight, model.lm_head.weight
    embeddings[:, : len(rules)] = head[:, : len(rules)] = 0
    for name, weight in model.named_parameters():
        if name.endswith(("o_proj.weight", "down_proj.weight")):
            weight[: len(rules)] = 0
    for channel, (last, following) in enumerate(rules):
        embeddings[[ids[token] for token in last], channel] = 1
        head[[ids[token] for token in following], channel] = _GAIN
    model.save_pretrained(folder)
    word_tokenizer(words + own, _TEMPLATE).save_pretrained(folder)


def _stages(words: list[str]) -> list[list[str]]:
    return [words[stage::_STAGES] for stage in range(_STAGES)]
