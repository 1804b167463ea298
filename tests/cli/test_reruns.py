"""Edits, overrides and commands side by side, in a finished workspace."""

import json
import shutil
import subprocess
import time
from contextlib import ExitStack

import polars as pl
import psutil
import pytest

from commands import ACTIVE, BIN, TINY_MAZE, edit, fgrpo, init, repro, rows, stale
from faults import assert_ended

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = init(tmp_path_factory.mktemp("reruns") / "lab", TINY_MAZE)
    fgrpo("run", cwd=folder)
    return folder


@pytest.fixture
def workspace(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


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


def test_an_override_lasts_one_command_and_loses_nothing(workspace):
    shard = workspace / "artifacts/rollouts/base-tiny-maze_test/shard-00000.parquet"
    before = pl.read_parquet(shard)
    found = rows("eval", "base", "--n", "5", cwd=workspace)
    assert [row["k"] for row in found] == [1, 2, 4, 5]
    assert pl.read_parquet(shard)["text"].equals(before.filter(pl.col("sample") < 5)["text"])
    assert repro(workspace) == set()
    assert pl.read_parquet(shard).equals(before)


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


@pytest.mark.parametrize("first", [("fgrpo", "compare"), ("dvc", "repro")])
def test_an_override_waits_for_a_comparison_that_uses_what_it_would_replace(workspace, first):
    edit(workspace, {"runs.long": {"steps": 8}})
    override = [BIN / "fgrpo", "eval", "grpo", "--temperature", "0.1"]
    with started(workspace, *first) as running, ExitStack() as held:
        # The jobs stand still, so that the comparison cannot end before the override comes.
        for job in psutil.Process(running.pid).children(recursive=True):
            job.suspend()
            held.callback(job.resume)
        second = subprocess.Popen(override, cwd=workspace, env=ACTIVE, stderr=subprocess.PIPE)
        assert any(b"Waiting for" in line for line in second.stderr)
        held.close()
        assert running.wait() == 0
    said = second.communicate()[1]
    assert second.returncode == 0, said
    table = json.loads((workspace / "artifacts/compare/comparison.json").read_text())
    undisturbed = rows("compare", "grpo", "long", cwd=workspace)
    blank = dict.fromkeys(("settings", "baseline_settings"))  # they depend on the other runs
    found = [row | blank for row in table["rows"] if row["run"] == "long"]
    assert found == [row | blank for row in undisturbed]


def test_another_job_runs_alongside_and_kill_ends_the_job_too(workspace):
    with started(workspace, "fgrpo", "train", "--name", "long", "--steps", "99999") as running:
        try:
            assert "Waiting" not in fgrpo("train", "--gamma", "2", cwd=workspace).stderr
            jobs = psutil.Process(running.pid).children(recursive=True)
        finally:
            running.terminate()
        assert running.wait() == 143
    assert jobs
    assert_ended(jobs)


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
