"""The maze through all five stages, with real DVC."""

import json
import os
import shutil
import subprocess
import time

import numpy as np
import polars as pl
import psutil
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from commands import ACTIVE, BIN, TINY_MAZE, call, edit, fgrpo, init, repro, rows, stale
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


@pytest.fixture
def workspace(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "copy")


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


@pytest.mark.full
def test_only_what_a_change_affects_is_rerun(workspace):
    edit(workspace, {"runtime.micro_batch_tokens": 99, "runtime.device": "cuda"})
    assert repro(workspace) == set()
    edit(workspace, {"runtime.device": "cpu", "compare.alpha": 0.01})
    assert stale(workspace) == {"compare"}
    assert repro(workspace) == {"compare"}
    edit(workspace, {"runs.dapo": {"method": "dapo"}})
    added = {"train@dapo-0", "select@dapo-0", "compare"}
    added |= {"rollout@dapo-0-maze_test", "eval@dapo-0-maze_test"}
    assert stale(workspace) == added
    assert repro(workspace) == added


@pytest.mark.full
def test_a_dry_run_changes_nothing(workspace):
    def snapshot():
        files = [*workspace.glob("*.*"), *(workspace / "artifacts").rglob("*")]
        return {file: file.read_bytes() for file in files if file.is_file()}

    before = snapshot()
    said = fgrpo("train", "--gamma", "0.5", "--set", "train.lr=1e-4", "--dry-run", cwd=workspace)
    assert "train@fgrpo_g0p5_lr0p0001-0 (not run yet)" in said.stderr
    new_data = "data.new={task: maze, split: train, count: 9}"
    said = fgrpo("train", "--data", "new", "--set", new_data, "--dry-run", cwd=workspace)
    assert "prepare@new (not run yet)" in said.stderr
    said = fgrpo("eval", "base", "--n", "8", "--dry-run", cwd=workspace)
    assert "rollout@base-tiny-maze_test (settings changed)" in said.stderr
    assert snapshot() == before


@pytest.mark.full
def test_one_more_seed_adds_jobs_to_that_run_alone(workspace):
    (row,) = rows("train", "--gamma", "1", "--seed", "7", cwd=workspace)
    assert (row["run"], row["seed"]) == ("fgrpo", 7)
    assert repro(workspace) == {
        "rollout_seed@fgrpo-7-maze_test",
        "eval_seed@fgrpo-7-maze_test",
        "compare",
    }
    assert "# Every run starts from these settings" in (workspace / "params.yaml").read_text()
    table = json.loads(fgrpo("compare", "--format", "json", cwd=workspace).stdout)
    assert table["benchmarks"]["maze_test"]["seeds"] == {"grpo": 1, "base": 1, "fgrpo": 2}


@pytest.mark.full
def test_an_override_lasts_one_command_and_loses_nothing(workspace):
    shard = workspace / "artifacts/rollouts/base-tiny-maze_test/shard-00000.parquet"
    before = read(shard)
    found = rows("eval", "base", "--n", "5", cwd=workspace)
    assert [row["k"] for row in found] == [1, 2, 4, 5]
    assert read(shard)["text"].equals(before.filter(pl.col("sample") < 5)["text"])
    assert repro(workspace) == set()
    assert read(shard).equals(before)


@pytest.mark.full
def test_training_prompts_can_be_sampled(workspace):
    edit(workspace, {"data.few": {"task": "maze", "split": "train", "count": 3}})
    assert {row["benchmark"] for row in rows("eval", "grpo", "--data", "few", cwd=workspace)} == {
        "few"
    }
    assert stale(workspace) <= {"overlap", "compare"}


def started(workspace, program, *args):
    """A process that has got as far as training the run `long`."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    process = subprocess.Popen([BIN / program, *args], cwd=workspace, env=ACTIVE, **pipes)
    while not any(workspace.glob(".work/train/long-0/*/scratch")):
        assert process.poll() is None
        time.sleep(0.05)
    return process


@pytest.mark.full
@pytest.mark.parametrize("first", [("fgrpo", "compare"), ("dvc", "repro")])
def test_an_override_waits_for_a_comparison_that_uses_what_it_would_replace(workspace, first):
    edit(workspace, {"runs.long": {"steps": 200}})
    with started(workspace, *first) as running:
        second = fgrpo("eval", "grpo", "--temperature", "0.1", cwd=workspace)
        assert "Waiting for" in second.stderr
        assert running.wait() == 0
    table = json.loads((workspace / "artifacts/compare/comparison.json").read_text())
    undisturbed = rows("compare", "grpo", "long", cwd=workspace)
    blank = dict.fromkeys(("settings", "baseline_settings"))  # they depend on the other runs
    found = [row | blank for row in table["rows"] if row["run"] == "long"]
    assert found == [row | blank for row in undisturbed]


@pytest.mark.full
def test_another_job_runs_alongside_and_kill_ends_the_job_too(workspace):
    with started(workspace, "fgrpo", "train", "--name", "long", "--steps", "99999") as running:
        try:
            assert "Waiting" not in fgrpo("train", "--gamma", "2", cwd=workspace).stderr
            jobs = psutil.Process(running.pid).children(recursive=True)
        finally:
            running.terminate()
        assert running.wait() == 143
    psutil.wait_procs(jobs, timeout=30)
    assert jobs
    assert not [job for job in jobs if job.is_running() and job.status() != "zombie"]


def test_a_damaged_artifact_comes_back_from_the_cache(workspace):
    weights = workspace / "artifacts/weights/grpo-0/model.safetensors"
    whole = weights.read_bytes()
    weights.write_bytes(whole[:100])
    assert "select@grpo-0" in stale(workspace)
    assert repro(workspace) == set()
    assert weights.read_bytes() == whole


@pytest.mark.full
def test_bad_input_exits_2_before_any_work(workspace):
    settings = (workspace / "params.yaml").read_text()
    for args, message in [
        (["train", "--gamma", "-1"], "train.gamma"),
        (["train", "--name", "x; rm"], "not a valid name"),
        (["train", "--name", "base"], "start model"),
        (["train", "--name", "fgpro"], "Did you mean 'fgrpo'?"),
        (["eval", "--seed", "99"], "seed 99"),
        (["compare", "grpo", "fgpro"], "Did you mean 'fgrpo'?"),
        (
            ["train", "--set", "train.max_new_tokens=9999"],
            "exceeds the model's context",
        ),
    ]:
        assert message in fgrpo(*args, cwd=workspace, status=2).stderr
    assert (workspace / "params.yaml").read_text() == settings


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
    assert (manifest["format"], manifest["spec"]["train"]["gamma"]) == (1, 1)
    assert manifest["details"]["sampler"] == "shared_prompt"
    assert manifest["versions"]["torch"] == torch.__version__


def test_dvc_shows_the_metrics_and_plots(finished):
    metrics = call("dvc", "metrics", "show", cwd=finished[0]).stdout
    assert all(name in metrics for name in [*SHOWN.split(), "pass@64"])
    plots = json.loads(call("dvc", "plots", "show", "--json", cwd=finished[0]).stdout)
    chart = plots["data"]["artifacts/steps/grpo-0.csv"][0]["content"]
    assert set(chart["repeat"]) == set(SHOWN.split()) <= set(chart["data"]["values"][0])
    assert len(chart["data"]["values"]) == 3
