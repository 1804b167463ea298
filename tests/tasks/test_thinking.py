"""Telling thinking from the reply: in texts, after prompts, and on the routes that grade."""

import json

import polars as pl
import pytest

from fgrpo.files import Checksums, to_json, write_text
from fgrpo.formats.problems import Prompt
from fgrpo.model.codec import Codec
from fgrpo.tasks.thinking import Thinking, reply_of
from job_runs import bring_up_to_date, do, steps
from model_folders import TURNS, byte_tokenizer, scripted_model

OPENS = TURNS.replace("assistant\n", "assistant\n<think>\n")
BY_OPTION = TURNS + "{{ '<think>\n' if enable_thinking else '<think>\n\n</think>\n\n' }}"
HARMONY = "<|channel|>analysis<|message|>draft<|end|><|start|>assistant<|channel|>final<|message|>"
MARKS = [
    ("<think>", "</think>"),
    ("<|channel>thought\n", "<channel|>"),
    ("[THINK]", "[/THINK]"),
    tuple(HARMONY.split("draft")),
    ("analysis", "assistantfinal"),
]


@pytest.mark.parametrize(("opens", "closes"), MARKS)
def test_each_familys_marks(opens, closes):
    assert reply_of(f"{opens}Draft{closes}Reply") == "Reply"
    assert reply_of(f"{opens}Draft") == ""
    assert reply_of(f"Draft{closes}Reply") == "Reply"
    assert reply_of(f"Draft{closes}Reply", Thinking(opened=True)) == "Reply"
    assert reply_of(f"{opens}Draft", Thinking(opened=True)) == ""


@pytest.mark.parametrize("text", ["analysis shows 7", "finally 7", "Sign as [think].", " 1 < 2 "])
def test_a_reply_without_thinking_is_kept_whole(text):
    assert reply_of(text) == text
    assert reply_of(text, Thinking(opened=True)) == ""


def prompt(text, prefill=None, **options):
    begun = [{"role": "assistant", "content": prefill}] if prefill else []
    return Prompt("p", [{"role": "user", "content": text}, *begun], **options)


@pytest.mark.parametrize(
    ("template", "asked", "opened"),
    [
        (TURNS, prompt("Why?"), False),
        (TURNS, prompt("Start with <think>"), False),
        (TURNS, prompt("Why?", "<think>Let me"), True),
        (OPENS, prompt("Why?"), True),
        (OPENS, prompt("Why?", "Easy.</think>It is"), False),
        (BY_OPTION, prompt("Why?", template={"enable_thinking": True}), True),
        (BY_OPTION, prompt("Why?"), False),
        (OPENS, prompt("Use <think> tags. Why?", chat=False), False),
        (TURNS, prompt("Use <think> </think>. User: Why? Assistant: <think>", chat=False), True),
    ],
)
def test_whether_the_prompt_opened_it(template, asked, opened):
    (thinking,) = Codec(byte_tokenizer(template)).thinking([asked])
    assert thinking.opened is opened


@pytest.mark.parametrize("source", ["declared", "template", "names"])
def test_marks_are_taken_from_the_tokenizer(source):
    opens, closes = ("<|START_THINKING|>", "<|END_THINKING|>") if source == "names" else "◁▷"
    written = "{% if m.thinking %}◁{{ m.thinking }}▷{% endif %}" * (source == "template")
    template = TURNS.replace("{{ m.content", written + "{{ m.content")
    tokenizer = byte_tokenizer(template.replace("assistant\n", f"assistant\n{opens}"))
    tokenizer.add_tokens([opens, closes])
    if source == "declared":
        tokenizer.response_template = {"fields": {"thinking": {"open": opens, "close": closes}}}
    (thinking,) = Codec(tokenizer).thinking([prompt("Why?")])
    assert [reply_of(text, thinking) for text in ("9", f"9{closes}7")] == ["", "7"]


def workspace(folder, says, template, reward="reward.py:seven"):
    """A reward's process starts much sooner than the math grader's."""
    scripted_model(folder / "model", [*says, "<|im_end|>"], template)
    (folder / "sevens.csv").write_text("problem,answer\nWhat is 3 + 4?,7\nWhat is 9 - 2?,7\n")
    (folder / "reward.py").write_text(
        "def seven(reply):\n    return '7' in reply and '9' not in reply\n"
    )
    limits = {"max_new_tokens": 12}
    params = {
        "data": {"d": {"file": "sevens.csv", "reward": reward}},
        "models": {"m": {"source": "model"}},
        "train": {"model": "m", "data": "d", "steps": 1, "prompts": 2, "group_size": 2},
        "runs": {"r": {}},
        "seeds": [0],
        "benchmarks": ["d"],
        "rollout": {"n": 2} | limits,
        "runtime": {"grading_workers": 1},
    }
    params["train"] |= limits
    (folder / "params.yaml").write_text(json.dumps(params))
    (folder / "dvc.yaml").touch()
    for name in ("prepare@d", "start@m"):
        do(folder, name)


def pass_at_1(folder):
    return json.loads((folder / "artifacts/metrics/eval/base-m-d.json").read_text())["pass@1"]


NEVER_CLOSES = ["It may be \\boxed{7}.", " Let me look again"]
CLOSES = ["It may be \\boxed{9}.", "</think>", "The answer is 7."]


@pytest.mark.parametrize(
    ("says", "template", "score"),
    [
        (NEVER_CLOSES, OPENS, 0),
        (CLOSES, OPENS, 1),
        (["<|channel>", "thought\nIt may be \\boxed{9}.", "<channel|>", CLOSES[2]], TURNS, 1),
        (["[THINK]", CLOSES[0], "[/THINK]", CLOSES[2]], TURNS, 1),
    ],
    ids=["never_closes", "closes", "channel_thought", "bracket_think"],
)
def test_training_and_evaluation_judge_the_reply(tmp_path, says, template, score):
    workspace(tmp_path, says, template, reward="reward.py:seven" if score else None)
    for name in ("train@r-0", "rollout@base-m-d", "eval@base-m-d"):
        do(tmp_path, name)
    assert (steps(tmp_path, "r-0")["reward"].to_list(), pass_at_1(tmp_path)) == ([score], score)


def test_samples_of_older_versions_are_graded_again_with_the_tokenizer(tmp_path):
    workspace(tmp_path, NEVER_CLOSES, OPENS)
    bring_up_to_date(tmp_path)
    for shard in tmp_path.glob("artifacts/rollouts/*/*.parquet"):
        old = pl.read_parquet(shard.read_bytes()).drop("thinking")
        shard.unlink()
        old.write_parquet(shard)
    for path in tmp_path.glob("artifacts/manifests/rollout/*.json"):  # or they count as damaged
        manifest = json.loads(path.read_bytes())
        outputs = manifest["checksums"]["outputs"]
        outputs |= {output: Checksums(tmp_path / "memory")(tmp_path / output) for output in outputs}
        write_text(path, to_json(manifest))
    assert {name.partition("@")[0] for name in bring_up_to_date(tmp_path)} == {"eval"}
    assert pass_at_1(tmp_path) == 0


def test_early_stopping_does_not_count_unclosed_thinking(tmp_path):
    workspace(tmp_path, NEVER_CLOSES, OPENS)
    do(tmp_path, "rollout@base-m-d", {"rollout.stop_after_correct": 1})
    do(tmp_path, "eval@base-m-d")
    assert pass_at_1(tmp_path) == 0
