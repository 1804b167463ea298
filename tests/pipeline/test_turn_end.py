"""Workspaces of version 0.1.0, which did not stop at a template's end of turn."""

import json

import pytest

from fgrpo.pipeline.plan import Plan
from fgrpo_cli.workspace.folder import Workspace
from jobs import do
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
        plan = Plan(Workspace(tmp_path).params(), tmp_path)
        jobs = plan.job("start", "m"), plan.job("rollout", "base-m-sevens")
        return [plan.finished(job) for job in jobs]

    scripted_model(tmp_path / "model", ["\\boxed{7}", "<|im_end|>"], eos=eos)
    (tmp_path / "sevens.jsonl").write_text('{"problem": "3 + 4?", "answer": "7"}')
    (tmp_path / "params.yaml").write_text(PARAMS)
    (tmp_path / "dvc.yaml").touch()
    for job in ("prepare@sevens", "start@m", "rollout@base-m-sevens"):
        do(tmp_path, job)
    if released:
        manifest = json.loads((path := tmp_path / "artifacts/manifests/start/m.json").read_text())
        del manifest["contents"]
        path.write_text(json.dumps(manifest))
    assert finished()[0] != stale
    do(tmp_path, "start@m")
    assert finished() == [True, not stale]
