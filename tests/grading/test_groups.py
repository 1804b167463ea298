"""A TRL reward gets whole groups, in every stage, and a reward is tried before training."""

import json

import polars as pl
import pytest

from fgrpo.config.data import ProblemSettings
from fgrpo.errors import InputError
from fgrpo.evaluate import responses
from fgrpo.formats.problems import read_prompts
from fgrpo.grading.verdict import Attempt
from fgrpo.rollout import stage as rollout_stage
from graders import grader, write_rows
from job_runs import do
from tiny_models import Notes

REWARDS = """
import json, os

def log(completions):
    with open(os.path.join(os.path.dirname(__file__), "groups"), "a") as file:
        print(json.dumps(completions), file=file)

def longest(completions, **_):
    log(completions)
    return [float(len(c) == max(map(len, completions))) for c in completions]

def second(completions, **_):
    return [float(i == 1) for i in range(len(completions))]

def size(completions, completion_ids, **_):
    return [len(completions)] * len(completion_ids)

def broken(response, metadata):
    return metadata["level"] > 1

def picky(response):
    return response[0] in "LRUD" or {"1": False}[response]
"""


@pytest.fixture
def folder(lab):
    """Its data set `mine` has the first mazes, and no reward yet."""
    folder = lab()
    (folder / "r.py").write_text(REWARDS)
    mazes = read_prompts(folder / "data/prepared/maze_test/prompts.parquet")[:3]
    write_rows(folder / "mine.jsonl", [{"prompt": maze.prompt} for maze in mazes])
    return folder


def using(function, **settings):
    mine = {"file": "mine.jsonl", "reward": f"r.py:{function}"}
    own = {"data.mine": mine, "benchmarks": ["mine"], "train.data": "mine", "eval.cut_off": "grade"}
    return own | {"runtime.sample_batch": 5, "runtime.grading_workers": 1} | settings


def test_the_grader_gives_a_function_a_group_with_its_cut_off_responses(tmp_path):
    (tmp_path / "r.py").write_text(REWARDS)
    said = [("a", True), ("bbb", False), ("a", True), ("a", True), ("cc", True)]
    with grader(tmp_path, reward="r.py:longest") as judge:
        verdicts = judge.grade([Attempt("p", "custom", "", "{}", *s) for s in said], "xxyxy")
    assert [verdict.reward for verdict in verdicts] == [0, 0, 0, 0, 1]
    assert (tmp_path / "groups").read_text() == '["a", "bbb", "a"]\n["a", "cc"]\n'


def test_training_gives_each_group_whole_and_names_a_function_that_never_varies(folder):
    settings = using("second", **{"train.group_size": 12, "train.cut_off": "grade"})
    settings["data.mine"]["shaping"] = {"n": {"reward": "r.py:size"}}
    settings |= {"train.eval_data": ["mine"], "train.eval_samples": 16, "train.eval_steps": 3}
    do(folder, "prepare@mine", settings)
    (warning,) = do(folder, "train@fgrpo-0")
    assert "the shaping function n (r.py:size) never varies" in warning
    # With 3 problems for 8 prompts, a problem has several groups in a step.
    groups = pl.read_parquet(folder / "artifacts/runs/fgrpo-0/groups.parquet")
    assert groups["rewards"].to_list() == [[0, 1] + [0] * 10] * 24
    last = pl.read_csv(folder / "artifacts/steps/fgrpo-0.csv").row(-1, named=True)
    assert (last["shaping_n"], last["pass@1/mine"]) == (12, 1 / 8)


@pytest.mark.parametrize("stop", [None, 2])
def test_evaluation_gives_fixed_blocks_however_the_samples_are_stored(folder, stop, monkeypatch):
    monkeypatch.setattr(rollout_stage, "SHARD_TOKENS", 1)  # 1,024 rows, so that blocks are cut
    settings = {"rollout.n": 1035, "rollout.max_new_tokens": 1, "rollout.stop_after_correct": stop}
    settings["runtime.sample_batch"] = 5 if stop else 500
    for job in ("prepare@mine", "rollout@base-tiny-mine", "eval@base-tiny-mine"):
        do(folder, job, using("second", **settings))
    verdicts = pl.read_parquet(folder / "artifacts/evals/base-tiny-mine/verdicts/*")
    assert len(verdicts) == 3 * (10 if stop else 1035)
    assert verdicts["correct"].to_list() == (verdicts["sample"] % 8 == 1).to_list()


def test_the_rare_set_is_graded_in_the_same_blocks(folder):
    drift = {"mine": {"prompts": 3, "samples": 20, "share": 1.0}}
    for job in ("prepare@mine", "rare@tiny-mine"):
        do(folder, job, using("second", drift=drift))
    rare = pl.read_parquet(folder / "artifacts/rare/tiny-mine/rare.parquet")
    assert rare["sample"].to_list() == [1, 9, 17] * 3


def test_stored_responses_are_blocked_by_problem_wherever_they_lie(tmp_path, monkeypatch):
    monkeypatch.setattr(responses, "_CHUNK_ROWS", 3)
    (tmp_path / "r.py").write_text(REWARDS)
    rows = [{"problem": p, "response": f"{p}{i}"} for i in range(10) for p in "ab"]
    settings = ProblemSettings(task="custom")
    source = responses.Responses(write_rows(tmp_path / "rows.jsonl", rows), settings)
    with grader(tmp_path, reward="r.py:longest") as judge:
        responses.grade_responses(source, judge, None, Notes())
    seen = sorted(map(json.loads, (tmp_path / "groups").read_text().splitlines()))
    assert seen == [[f"{p}{i}" for i in block] for p in "ab" for block in (range(8), (8, 9))]


def test_a_reward_that_always_fails_is_refused_before_the_model_loads(folder, monkeypatch):
    class Loading(Exception):
        pass

    def load(*_, **__):
        raise Loading

    monkeypatch.setattr("fgrpo.train.stage.Learner", load)
    do(folder, "prepare@mine", using("broken"))
    with pytest.raises(InputError, match=r"r.py:broken fails on the first rows.*no column 'level'"):
        do(folder, "train@fgrpo-0")
    with pytest.raises(Loading):
        do(folder, "train@fgrpo-0", using("picky"))
