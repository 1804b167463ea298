"""Workspaces of version 0.1.0, which missed a template's end of turn, and closed a prefill."""

import json

import polars as pl
import pytest

from fgrpo.files import remove
from job_runs import do, is_done
from model_folders import scripted_model

PARAMS = """
data: {sevens: {file: sevens.jsonl}}
models: {m: {source: model}}
train: {model: m, data: sevens}
runs: {grpo: {}}
seeds: [0]
benchmarks: [sevens]
rollout: {n: 1, max_new_tokens: 4}
"""


@pytest.mark.parametrize(
    ("eos", "released", "stale"),
    [("<|endoftext|>", True, True), ("<|im_end|>", True, False), ("<|endoftext|>", False, False)],
)
def test_only_samples_with_other_stop_tokens_go_stale(tmp_path, eos, released, stale):
    def finished():
        return [is_done(tmp_path, job) for job in ("start@m", "rollout@base-m-sevens")]

    scripted_model(tmp_path / "model", ["\\boxed{7}", "<|im_end|>"], eos=eos)
    (tmp_path / "sevens.jsonl").write_text('{"problem": "3 + 4?", "answer": "7"}')
    (tmp_path / "params.yaml").write_text(PARAMS)
    (tmp_path / "dvc.yaml").touch()
    for job in ("prepare@sevens", "start@m", "rollout@base-m-sevens"):
        do(tmp_path, job)
    if released:
        manifest = json.loads((path := tmp_path / "artifacts/manifests/start/m.json").read_text())
        manifest["format"] = 1
        path.write_text(json.dumps(manifest))
    assert finished()[0] != stale
    do(tmp_path, "start@m")
    assert finished() == [True, not stale]
    remove(tmp_path / "artifacts/upgrade.json")  # as in a clone
    assert finished() == [True, not stale]


@pytest.mark.parametrize("last", ["assistant", "user"])
def test_only_samples_of_a_closed_prefill_go_stale(tmp_path, last):
    chat = [{"role": "user", "content": "3 + 4?"}, {"role": last, "content": "It is"}]
    scripted_model(tmp_path / "model", ["\\boxed{7}", "<|im_end|>"], eos="<|im_end|>")
    (tmp_path / "sevens.jsonl").write_text(json.dumps({"prompt": chat, "answer": "7"}))
    (tmp_path / "params.yaml").write_text(PARAMS.replace("runs: {grpo: {}}", ""))
    (tmp_path / "dvc.yaml").touch()
    do(tmp_path, "prepare@sevens")
    prompts = tmp_path / "data/prepared/sevens/prompts.parquet"
    pl.read_parquet(prompts).drop("prefill", strict=False).write_parquet(prompts)
    for job in ("start@m", "rollout@base-m-sevens"):
        do(tmp_path, job)
    manifest = json.loads(
        (path := tmp_path / "artifacts/manifests/prepare/sevens.json").read_text()
    )
    manifest["format"] = 1
    path.write_text(json.dumps(manifest))

    for again in (last == "assistant", False):
        assert is_done(tmp_path, "prepare@sevens") != again
        do(tmp_path, "prepare@sevens")
        assert is_done(tmp_path, "rollout@base-m-sevens") == (last == "user")
