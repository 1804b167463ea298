"""`eval --model`, in this process, on tiny models whose words are known in advance."""

import json
from pathlib import Path

import polars as pl
import pytest
import torch
from transformers import AutoModelForCausalLM

from commands import fgrpo, rows
from fgrpo.errors import InputError
from fgrpo.formats.pieces import Pieces
from fgrpo.jobs.standalone import Outputs, evaluate_model
from fgrpo_cli.output.display import Terminal
from model_folders import TURNS, scripted_model

RIGHT = ["\\boxed{7}", "<|im_end|>"]
RAMBLES = ["\\boxed{7}", " Next question: ", "\\boxed{9}", "<|im_end|>"]
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('no system') }}{% endif %}"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("Sevens-1.csv").write_text("problem_id,problem,answer\n01,3 + 4?,7\n02,9 - 2?,7\n")
    Path("reward.py").write_text("def last(response):\n    return response.count('{9}') == 0\n")
    return tmp_path


def evaluate(settings=None, data="Sevens-1.csv", outs=(None, None)):
    """With a quick grader, unless `data.reward` is None."""
    fixed = {"model.source": "model", "rollout.n": 2, "rollout.max_new_tokens": 12}
    fixed |= {"data.reward": "reward.py:last", "runtime.grading_workers": 1}
    return evaluate_model(data, fixed | (settings or {}), None, Outputs(*outs), Terminal())


def samples():
    return pl.read_parquet(list(Path().glob(".fgrpo-eval/*/artifacts/rollouts/*/*.parquet")))


@pytest.mark.full
@pytest.mark.parametrize(
    ("says", "options", "warns"),
    [
        (RIGHT, {}, False),
        (RIGHT, {"config_eos": "<|endoftext|>"}, False),
        ([*RIGHT, *RAMBLES[1:3], "<|endoftext|>"], {"eos": "<|endoftext|>"}, False),
        (RIGHT, {"template": TURNS.replace("messages", "messages if m.role != 'system'")}, True),
    ],
    ids=["plain", "eos_differs", "turn_end_not_eos", "drops_system"],
)
def test_a_model_that_says_the_answer_is_always_right(capfd, says, options, warns):
    scripted_model("model", says, **options)
    assert evaluate({"data.reward": None})["correct"].to_list() == [2, 2]
    assert set(samples()["text"]) == {"\\boxed{7}"}
    assert ("drops the system prompt" in " ".join(capfd.readouterr().err.split())) == warns


@pytest.mark.parametrize(
    ("template", "pickled", "cause"),
    [
        (None, False, "no chat template.*chat: false"),
        (NO_SYSTEM + TURNS, False, "no system.*system_prompt"),
        (TURNS, True, "safetensors"),
    ],
    ids=["no_template", "refuses_system", "bin_weights"],
)
def test_an_unusable_model_is_refused_with_the_cause(template, pickled, cause):
    scripted_model("model", RIGHT, template)
    if pickled:
        Path("model/model.safetensors").rename("model/pytorch_model.bin")
    with pytest.raises(InputError, match=cause):
        evaluate({"data.system_prompt": "Box it."})


def test_a_base_model_gets_raw_text_and_stops_at_a_string():
    scripted_model("model", RAMBLES, template=None)
    outs = Path("counts.csv"), Path("verdicts.jsonl")
    evaluate({"data.chat": False, "data.stop": ["question:"]}, outs=outs)
    counts = pl.read_csv(outs[0], infer_schema=False)
    assert counts["benchmark", "problem_id", "correct", "cut_off", "max_new_tokens"].rows() == [
        ("Sevens-1", problem, "2", "0", "12") for problem in ("01", "02")
    ]
    said = pl.read_ndjson(outs[1])["response", "finish_reason", "correct", "gold"].rows()
    assert said == [("\\boxed{7} Next question: ", "stop", True, "7")] * 4
    assert not Path("params.yaml").exists()


@pytest.mark.full
def test_no_sample_is_drawn_twice_and_none_is_stale(monkeypatch):
    stored, store = [], Pieces.store

    def counted(self, table):
        if len(stored) == 2 and not Path("killed").exists():
            Path("killed").touch()
            raise KeyboardInterrupt
        stored.append(len(table))
        store(self, table)

    monkeypatch.setattr(Pieces, "store", counted)
    scripted_model("model", RIGHT)
    with pytest.raises(KeyboardInterrupt):
        evaluate({"runtime.sample_batch": 1})
    assert evaluate()["correct"].to_list() == [2, 2]
    Path("reward.py").write_text("def last(response):\n    return '{9}' in response\n")
    assert evaluate()["correct"].to_list() == [0, 0]
    assert stored == [1, 1, 2]
    assert evaluate({"rollout.n": 5})["n"].to_list() == [5, 5]
    assert stored[3:] == [4, 6], "the first four are taken over"
    scripted_model("model", RAMBLES)
    assert evaluate()["correct"].to_list() == [2, 2]


@pytest.mark.full
def test_an_adapter_is_merged_with_its_base():
    import peft

    base = AutoModelForCausalLM.from_pretrained(scripted_model("base", RIGHT))
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "lm_head"], init_lora_weights=False)
    (model := peft.get_peft_model(base, config)).save_pretrained("model")
    evaluate({"rollout.max_new_tokens": 1, "rollout.temperature": 20.0})
    with torch.no_grad():
        logp = (model(torch.tensor([[0]])).logits[0, 0] / 20).log_softmax(-1)
        with model.disable_adapter():
            without = (model(torch.tensor([[0]])).logits[0, 0] / 20).log_softmax(-1)
    drawn, found = samples()["token_ids"].list.first().to_list(), samples()["logprob"].to_list()
    assert found == pytest.approx(logp[drawn].tolist(), abs=1e-4)
    assert found != pytest.approx(without[drawn].tolist(), abs=1e-3)

    path = Path("model/adapter_config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"base_model_name_or_path": None}))
    with pytest.raises(InputError, match="--base-model"):
        evaluate()
    path.write_text(json.dumps(json.loads(path.read_text()) | {"target_modules": ["k_proj"]}))
    with pytest.raises(InputError, match="does not fit"):
        evaluate({"base_model": "base"})


@pytest.mark.parametrize(
    ("data", "settings", "outs", "cause"),
    [
        ("math50", {}, (None, None), "Did you mean 'math500'"),
        ("data/absent.jsonl", {}, (None, None), "is no file"),
        ("Sevens-1.csv", {}, (Path("Sevens-1.csv"), None), "is being read"),
        ("Sevens-1.csv", {"rollout.n": 0}, (None, None), "rollout.n"),
        ("Sevens-1.csv", {"base_model": "b"}, (None, None), "goes with an adapter"),
        ("Sevens-1.csv", {"model.source": "."}, (None, None), "no config.json"),
        ("Sevens-1.csv", {"model.source": "./absent"}, (None, None), "not a folder"),
    ],
)
def test_bad_input_is_named_before_any_work(data, settings, outs, cause):
    with pytest.raises(InputError, match=cause):
        evaluate(settings, data, outs)


@pytest.mark.full
def test_two_models_are_evaluated_and_compared_in_three_commands(folder):
    for name, says in (("a", ["\\boxed{9}", "<|im_end|>"]), ("b", RAMBLES)):
        scripted_model(name, says, template=None)
        flags = ["--n", 4, "--no-chat", "--stop", "Next", "--out", f"{name}.csv"]
        found = rows("eval", "--model", name, "--data", "Sevens-1.csv", *flags, cwd=folder)
        assert {(row["run"], row["value"]) for row in found} == {(name, float(name == "b"))}
    assert "100.0" in fgrpo("compare", "a.csv", "b.csv", cwd=folder).stdout
