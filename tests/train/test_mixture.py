import json
from fractions import Fraction
from itertools import islice, pairwise
from math import ceil, floor

import numpy as np
import polars as pl
import pytest

from agents import call, workspace
from commands import edit
from fgrpo.config.data import ProblemSettings
from fgrpo.config.train import Train
from fgrpo.evaluate.responses import Responses, grade_responses
from fgrpo.formats.problems import Problem
from fgrpo.grading.verdict import Verdict
from fgrpo.jobs.targets import training_jobs
from fgrpo.jobs.workspace import Workspace
from fgrpo.sampling.sampler import Samples
from fgrpo.train.collect import Batch
from fgrpo.train.mixture import MixedBatch
from fgrpo.train.schedule import prompts_taken
from graders import grader, read, write_rows
from job_runs import do, is_done, outputs, planned, steps, worked
from tiny_models import Notes

TRAIN = "train@fgrpo-0"
REWARDS = """
def odd(response):
    return 5 if len(response) % 2 else -5

def size(response):
    return len(response)
"""
GRIDS = {"file": "grids.jsonl", "reward": "own.py:odd", "reward_range": [-5, 5], "stop": ["D"]}


@pytest.fixture
def mixed(lab):
    """Gives workspaces that train on mazes, and on grids with a reward of their own."""

    def make():
        (folder := lab()).joinpath("own.py").write_text(REWARDS)
        mazes = pl.read_parquet(folder / "data/prepared/maze_test/prompts.parquet")["prompt"]
        write_rows(folder / "grids.jsonl", [{"prompt": chat} for chat in mazes.to_list()[:5]])
        grids = GRIDS | {"shaping": {"size": {"reward": "own.py:size"}}}
        settings = {"data.grids": grids, "train.data": {"maze_train": 3, "grids": 1}}
        do(folder, "prepare@grids", settings | {"train.prompts": 6, "runtime.grading_workers": 1})
        return folder

    return make


def test_every_step_has_each_share_rounded_and_the_totals_never_drift():
    rng = np.random.default_rng(0)
    for _ in range(60):
        weights, size = rng.integers(1, 30, rng.integers(1, 6)).tolist(), int(rng.integers(1, 20))
        quotas = [Fraction(size * weight, sum(weights)) for weight in weights]
        taken = islice(prompts_taken([quota / size for quota in quotas], size), 50)
        for step, (before, after) in enumerate(pairwise(taken), 1):
            assert sum(after) == step * size
            for had, has, quota in zip(before, after, quotas, strict=True):
                assert floor(quota) <= has - had <= ceil(quota)
                assert abs(has - step * quota) < 1.5


def batch_of(rewards, reward_range):
    train, count = Train(model="m", data="d", gamma=1.0, group_size=4), len(rewards) // 4
    samples = Samples.of([[3]] * len(rewards), [True] * len(rewards), [[-0.5]] * len(rewards))
    verdicts = [Verdict(reward, reward == reward_range[1]) for reward in rewards]
    asked = [Problem("p", [], "maze", "")] * count, [np.ones(1, np.int32)] * count
    return Batch(train, *asked, samples, [""] * len(rewards), verdicts, reward_range)


def test_each_group_is_weighted_within_its_own_range_and_the_data_sets_alternate():
    rare, common = batch_of([1, 0, 0, 0] * 4, (0, 1)), batch_of([5, 5, 5, -5] * 2, (-5, 5))
    mixed = MixedBatch({"rare": rare, "common": common})
    # GRPO gives a right answer 1.5 and 0.5, and the focal weights are 1 - 1/4 and 1 - 3/4.
    firsts = [group[0][1] for group in mixed.groups().groups]
    assert firsts == pytest.approx([1.125, 0.125, 1.125] * 2, rel=1e-5)
    expected = {"success/rare": 0.25, "success/common": 0.75, "reward": 1, "focal_weight": 7 / 12}
    assert {name: mixed.metrics()[name] for name in expected} == pytest.approx(expected)


@pytest.mark.full
def test_a_run_trains_on_each_data_set_by_its_own_rules_and_continues_exactly(mixed):
    whole, continued = mixed(), mixed()
    do(whole, TRAIN, {"train.steps": 4})
    groups = pl.read_parquet(whole / "artifacts/runs/fgrpo-0/groups.parquet")
    grids, mazes = groups.filter(data="grids"), groups.filter(data="maze_train")
    assert (grids["step"].to_list(), len(mazes)) == ([1, 1, 2, 3, 3, 4], 18)
    assert (grids["problem_id"][:5].n_unique(), mazes["problem_id"].n_unique()) == (5, 18)
    assert set(grids["rewards"].explode()) == {-5, 5}
    for name, own in (("grids", grids), ("maze_train", mazes)):
        shares = own.group_by("step").agg(pl.mean("correct") / 8).sort("step")["correct"]
        assert steps(whole)[f"success/{name}"].to_list() == pytest.approx(shares.to_list())
    assert steps(whole)["shaping_size"].min() >= 1
    texts = pl.read_parquet(whole / "artifacts/runs/fgrpo-0/samples.parquet")
    goes_on = texts.group_by("data").agg(pl.col("text").str.contains("D.").any())
    assert dict(goes_on.rows()) == {"grids": False, "maze_train": True}
    manifest = json.loads((whole / "artifacts/manifests/train/fgrpo-0.json").read_text())
    assert list(manifest["graders"]) == ["custom", "maze"]

    assert [worked(continued, TRAIN, {"train.steps": n}) for n in (1, 4)] == [1, 3]
    spec = planned(continued, TRAIN)
    assert outputs(continued, spec) == outputs(whole, spec)
    same = {"train.data": {"grids": 0.1, "maze_train": 0.3}, "runtime.threads": 1}
    edit(continued, same)
    assert is_done(continued, TRAIN)
    # With a quarter of two prompts, the grids are in every other step.
    assert worked(continued, TRAIN, {"train.prompts": 2}) == 4
    assert steps(continued)["success/grids"].null_count() == 2


@pytest.mark.full
def test_a_data_set_of_a_mixture_may_have_tools(tmp_path):
    code = 'def ping():\n    """Says pong."""\n    return "pong"\n'
    data, rows = {"tools": ["own.py:ping"], "max_turns": 3}, [{"problem": "3+4?", "answer": 7}]
    folder = workspace(tmp_path, [call("ping"), "7", "8"], data, rows, code)
    edit(folder, {"data.plain": {"file": "rows.jsonl"}, "train.data": {"d": 1, "plain": 1}})
    for job in ("prepare@d", "prepare@plain", "start@m", "train@r-0"):
        do(folder, job)
    logged = steps(folder, "r-0")
    assert logged["turns"].max() > 1 and logged["logprob_gap"].max() < 1e-4
    assert logged["success/d"].max() > 0 and logged["success/plain"].max() > 0


def test_what_decides_a_mixtures_work(mixed):
    def recipe(settings):
        return Workspace(folder).plan(settings).job("train", "fgrpo-0").recipe()

    folder = mixed()
    first = recipe({})
    assert recipe({"train.data": {"maze_train": 2}}) == recipe({"train.data": "maze_train"})
    assert recipe({"grading.timeout": 9}) == first
    for change in ({"train.data.grids": 2}, {"data.grids.reward_range": [-6, 6]}):
        assert recipe(change) != first
    driver, (job,) = training_jobs(Workspace(folder), {"train.data.grids": 3}, "even")
    assert driver.plan.job("train", job.key).train.data == {"grids": 0.5, "maze_train": 0.5}
    (folder / "own.py").write_text(REWARDS.replace("5", "4"))
    assert recipe({}) != first


def test_in_a_prepared_file_each_row_is_graded_by_its_own_task(tmp_path):
    (tmp_path / "own.py").write_text("def long(response): return len(response) > 3")
    maths = [{"problem": "Half of 1?", "answer": "1/2"}]
    (halved,) = read(write_rows(tmp_path / "math.jsonl", maths)).problems
    (story,) = read(write_rows(tmp_path / "s.jsonl", [{"prompt": "Tell"}]), task="custom").problems
    by_hand = vars(story) | {"problem_id": "h", "prompt": "Say", "metadata": {}}
    rows = [vars(halved), vars(story), by_hand]
    path = write_rows(tmp_path / "both.jsonl", rows)
    assert [p.task for p in read(path, task="custom").problems] == ["math", "custom", "custom"]
    answered = [row | {"response": ["0.5", "0.5", "seven"]} for row in rows]
    responses = write_rows(tmp_path / "responses.jsonl", answered)
    with grader(tmp_path, reward="own.py:long") as judge:
        for file in (str(path), None):
            source = Responses(responses, ProblemSettings(file=file, task="custom"))
            assert grade_responses(source, judge, None, Notes())["correct"].to_list() == [2, 1, 1]
    # Where no row is custom, the reward is meant for them all.
    assert read(write_rows(path, rows[:1]), task="custom").problems[0].task == "custom"
