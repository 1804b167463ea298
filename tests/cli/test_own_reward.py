"""A user's reward function through the whole pipeline."""

import json

import polars as pl
import pytest

from commands import TINY_MAZE, fgrpo, init, repro
from graders import write_rows
from stored import WITH_REWARD, unpack

pytestmark = pytest.mark.full
REWARD = "def rights(response):\n    return 2 * response.count('R') / max(1, len(response)) - 1\n"


def test_it_is_trained_on_and_editing_it_reruns_what_depends_on_it(tmp_path):
    mine = {"file": "grids.jsonl", "reward": "r.py:rights", "reward_range": [-1, 1], "threshold": 0}
    settings = {
        "data.mine": mine,
        "runs": {"own": {"data": "mine", "gamma": 1.0, "steps": 12, "lr": 3e-3, "warmup_steps": 0}},
        "benchmarks": ["mine"],
        "compare.baseline": "base",
    }
    folder = init(tmp_path / "lab", TINY_MAZE | settings)
    write_rows(folder / "grids.jsonl", [{"prompt": "." * n} for n in range(45, 50)])

    (folder / "r.py").write_text("def rights(text): ...")
    assert "wrong signature" in fgrpo("train", cwd=folder, status=2).stderr
    (folder / "r.py").write_text(REWARD)
    fgrpo("run", cwd=folder)
    rewards = pl.read_csv(folder / "artifacts/steps/own-0.csv")["reward"]
    assert rewards[-1] > rewards[0] + 0.2
    verdicts = pl.read_parquet(folder / "artifacts/evals/base-tiny-mine/verdicts/*")
    assert verdicts["correct"].to_list() == (verdicts["reward"] >= 0).to_list()
    manifest = json.loads((folder / "artifacts/manifests/eval/own-0-mine.json").read_text())
    assert manifest["spec"]["judging"]["reward"] == "r.py:rights"

    first = pl.read_parquet(folder / "data/prepared/mine/prompts.parquet").row(0, named=True)
    assert first["prompt"][-1]["content"][-30:] in fgrpo("inspect", "own", cwd=folder).stdout
    shown = fgrpo("inspect", "own", "--problem", first["problem_id"], "--no-score", cwd=folder)
    assert "Gold" not in shown.stdout and "(none)" not in shown.stdout

    (folder / "r.py").write_text(REWARD.replace("'R'", "'D'"))
    assert repro(folder) == {
        *("select@own-0", "train@own-0", "rollout@own-0-mine", "eval@own-0-mine"),
        *("eval_base@base-tiny-mine", "compare"),
    }


def test_a_released_workspace_is_graded_again_and_trains_and_samples_nothing(tmp_path):
    folder = unpack(tmp_path / "lab", WITH_REWARD)
    ran = {name.partition("@")[0].partition("_")[0] for name in repro(folder)}
    assert "eval" in ran
    assert ran <= {"eval", "compare"}
