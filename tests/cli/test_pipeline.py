"""The maze through all five stages, with real DVC."""

import json
import os
import shutil

import numpy as np
import polars as pl
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from commands import TINY_MAZE, call, fgrpo, init, repro, rows, stale
from fgrpo import pass_at_k

SHOWN = (
    "reward entropy active_groups response_length cut_off_rate clip_fraction grad_norm focal_weight"
)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """One run trained by a command, outside the active environment, and the rest by DVC."""
    folder = init(tmp_path_factory.mktemp("pipeline") / "a lab [1]", TINY_MAZE)
    said = fgrpo("train", "--gamma", "1.0", cwd=folder, env=os.environ | {"PATH": os.defpath})
    return folder, said, repro(folder)


def read(path):
    return pl.read_parquet(path, glob=False)


def test_a_command_and_dvc_share_one_cache(finished):
    folder, said, jobs = finished
    assert "train@fgrpo-0 (after start@tiny)" in said.stderr
    assert "artifacts/weights/fgrpo-0" in said.stdout
    policies = ("base-tiny", "grpo-0", "fgrpo-0")
    sampled = {f"{stage}@{p}-maze_test" for stage in ("rollout", "eval") for p in policies}
    assert {job.replace("_base@", "@") for job in jobs} == sampled | {
        "prepare@maze_test",
        "overlap",
        "train@grpo-0",
        "select@grpo-0",
        "compare",
    }
    assert "Nothing to run" in fgrpo("compare", "grpo", "fgrpo", cwd=folder).stderr
    assert repro(folder) == set()
    assert list((folder / ".work").glob("*/*/*/*")) == []


def test_a_damaged_artifact_comes_back_from_the_cache(finished, tmp_path):
    workspace = shutil.copytree(finished[0], tmp_path / "copy")
    weights = workspace / "artifacts/weights/grpo-0/model.safetensors"
    whole = weights.read_bytes()
    weights.write_bytes(whole[:100])
    assert "select@grpo-0" in stale(workspace)
    assert repro(workspace) == set()
    assert weights.read_bytes() == whole


def test_artifacts_agree_with_each_other_and_with_plain_transformers(finished):
    folder, key = finished[0], "fgrpo-0-maze_test"
    problems = read(folder / "data/prepared/maze_test/prompts.parquet").join(
        read(folder / "data/prepared/maze_test/golds.parquet"), on="problem_id"
    )
    samples = (
        read(folder / f"artifacts/rollouts/{key}/shard-00000.parquet")
        .join(
            read(folder / f"artifacts/evals/{key}/verdicts/shard-00000.parquet"),
            on=["problem_id", "sample"],
        )
        .join(problems, on="problem_id")
    )
    assert len(samples) == 12 * 64
    solved = (samples["text"] == samples["answer"]) & (samples["finish_reason"] == "stop")
    assert solved.any()
    assert samples["correct"].to_list() == solved.to_list()

    counts = pl.read_csv((folder / f"artifacts/evals/{key}/counts.csv").read_bytes())
    assert dict(counts.select("problem_id", "correct").rows()) == dict(
        samples.group_by("problem_id").agg(pl.col("correct").sum()).rows()
    )
    for row in rows("compare", "base", "fgrpo", cwd=folder):
        assert row["value"] == pytest.approx(np.mean(pass_at_k(64, counts["correct"], row["k"])))

    model = AutoModelForCausalLM.from_pretrained(folder / "artifacts/weights/fgrpo-0")
    tokenizer = AutoTokenizer.from_pretrained(folder / "artifacts/weights/fgrpo-0")
    assert (model.config.model_type, model.config.head_dim) == ("llama", 32)
    for row in samples[::97].iter_rows(named=True):
        prompt = tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True).input_ids
        logp = model(torch.tensor([prompt + row["token_ids"]])).logits[0, 49:-1].log_softmax(-1)
        assert (len(prompt), len(logp)) == (50, row["tokens"])
        expected = logp[range(row["tokens"]), row["token_ids"]].sum().item()
        assert row["logprob"] == pytest.approx(expected, abs=1e-4)


def test_a_run_keeps_its_logs_and_manifest(finished):
    artifacts = finished[0] / "artifacts"
    steps = pl.read_csv((artifacts / "steps/fgrpo-0.csv").read_bytes())
    groups = read(artifacts / "runs/fgrpo-0/groups.parquet")
    by_step = groups.group_by("step").agg(pl.col("correct").sum() / 64).sort("step")
    assert by_step.rows() == steps.select("step", "reward").rows()
    assert len(read(artifacts / "runs/fgrpo-0/samples.parquet")) == 6
    assert (artifacts / "runs/fgrpo-0/state/0.safetensors").exists()
    manifest = json.loads((artifacts / "manifests/train/fgrpo-0.json").read_text())
    assert (manifest["format"], manifest["spec"]["train"]["gamma"]) == (2, 1)
    assert manifest["details"]["sampler"] == "shared_prompt"
    assert manifest["versions"]["torch"] == torch.__version__


def test_dvc_shows_the_metrics_and_plots(finished):
    metrics = call("dvc", "metrics", "show", cwd=finished[0]).stdout
    assert all(name in metrics for name in [*SHOWN.split(), "pass@64"])
    plots = json.loads(call("dvc", "plots", "show", "--json", cwd=finished[0]).stdout)
    chart = plots["data"]["artifacts/steps/grpo-0.csv"][0]["content"]
    assert set(chart["repeat"]) == set(SHOWN.split()) <= set(chart["data"]["values"][0])
    assert len(chart["data"]["values"]) == 3
