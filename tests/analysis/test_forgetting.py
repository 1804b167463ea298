"""Drift, inspect, advise and the cached simulation, in a workspace whose run really forgets."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
from scipy.stats import fisher_exact
from transformers import AutoModelForCausalLM

from commands import TINY_MAZE, edit, fgrpo, init, rows
from fgrpo.formats.problems import read_problems
from fgrpo.jobs.plan import Plan
from fgrpo.jobs.run.execute import execute
from fgrpo.jobs.workspace import Workspace
from fgrpo.model.codec import load_codec
from fgrpo.model.sequences import Episode
from tiny_models import Notes, plain_logprobs

pytestmark = pytest.mark.full
RARE_SPEC = "artifacts/specs/rare/tiny-maze_train.json"
RARE = "artifacts/rare/tiny-maze_train/rare.parquet"
SETTINGS = {
    "models.tiny.warm_start.steps": 150,
    "runs": {"grpo": {"steps": 20, "lr": 1e-2, "warmup_steps": 0, "group_size": 12}},
    "compare.baseline": "base",
    "drift": {"maze_train": {"prompts": 20, "samples": 100, "share": 0.07}},
    "simulate": {"small": {"group_size": [2, 64], "actions": 200, "correct": 15, "steps": 20}},
    "runtime.sample_batch": 250,
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = init(tmp_path_factory.mktemp("forgetting") / "lab", TINY_MAZE | SETTINGS)
    # In this process, to load torch once. Commands then find the work done, and record it.
    fgrpo("plan", cwd=folder)
    plan = Plan(Workspace(folder).params(), folder)
    for job in plan.with_ancestors(job for job in plan.jobs if job.stage in ("eval", "drift")):
        run(folder, job.path)
    return folder


@pytest.fixture(scope="module")
def drift(lab):
    (row,) = rows("drift", cwd=lab)
    return row


@pytest.fixture
def copy(lab, drift, tmp_path):
    return shutil.copytree(lab, tmp_path / "copy")


def problems(folder, data):
    files = (folder / f"data/prepared/{data}/{name}.parquet" for name in ("prompts", "golds"))
    return {problem.problem_id: problem for problem in read_problems(*files)}


def stock_nll(folder, policy, data, samples):
    """By the stock transformers model, from pairs of problem id and token ids."""
    weights, known = folder / "artifacts/weights" / policy, problems(folder, data)
    prompts = load_codec(weights).encode_prompts([known[key] for key, _ in samples])
    episodes = [Episode(p, np.array(ids)) for p, (_, ids) in zip(prompts, samples, strict=True)]
    scores = plain_logprobs(AutoModelForCausalLM.from_pretrained(weights), episodes, 1.0)
    return np.array([-score.mean().item() for score in scores])


def run(folder, spec, settings=None, report=None):
    if settings:
        edit(folder, settings)
        fgrpo("plan", cwd=folder)
    report = report or Notes()
    execute(folder / spec, folder, Workspace(folder).params().runtime, report)
    return report.notes


def test_drift_is_the_rise_in_the_stock_models_nll(lab, drift):
    rare = pl.read_parquet(lab / RARE)
    samples = rare.select("problem_id", "token_ids").rows()
    before, after = (stock_nll(lab, p, "maze_train", samples) for p in ("base-tiny", "grpo-0"))
    assert rare["nll"].to_numpy() == pytest.approx(before, abs=1e-4)
    assert drift["drift"] == pytest.approx((after - before).mean(), abs=1e-4)
    assert abs(drift["drift"]) > 0.01
    assert [drift[key] for key in ("run", "seed", "data")] == ["grpo", 0, "maze_train"]
    assert drift["rare"] == len(rare)


def test_the_rare_set_is_the_least_likely_share_of_the_correct_samples(copy):
    rare = pl.read_parquet(copy / RARE)
    run(copy, RARE_SPEC, {"drift.maze_train.share": 1.0})
    every, known = pl.read_parquet(copy / RARE), problems(copy, "maze_train")
    assert all(known[key].answer == text for key, text in every["problem_id", "text"].rows())
    assert len(rare) == -(-7 * len(every) // 100) > 1
    highest = every["nll"].sort().tail(len(rare))
    assert rare["nll"].sort().to_list() == pytest.approx(highest.to_list(), abs=1e-4)


class Interrupt(Notes):
    def progress(self, done, total, figures):
        if done == 600:
            raise KeyboardInterrupt


def test_an_interrupted_rare_job_resumes_past_a_damaged_batch(lab, copy):
    shutil.rmtree(copy / ".work")
    with pytest.raises(KeyboardInterrupt):
        run(copy, RARE_SPEC, report=Interrupt())
    (damaged,) = copy.glob(".work/rare/*/*/scratch/pieces/200-*")
    damaged.write_bytes(b"PAR1")
    (copy / RARE).unlink()
    assert run(copy, RARE_SPEC)[0] == "Resuming with 400 of 2,000 samples."
    assert (copy / RARE).read_bytes() == (lab / RARE).read_bytes()


def test_no_correct_sample_gives_no_drift(copy):
    assert "no rare set" in run(copy, RARE_SPEC, {"train.max_new_tokens": 2})[-1]
    run(copy, "artifacts/specs/drift/grpo-0-maze_train.json")
    found = json.loads((copy / "artifacts/metrics/drift/grpo-0-maze_train.json").read_text())
    assert (found["drift"], found["rare"]) == (None, 0)


def counts(folder, policy):
    path = folder / f"artifacts/evals/{policy}-maze_test/counts.csv"
    return dict(pl.read_csv(path)["problem_id", "correct"].rows())


def test_forgotten_lists_what_only_base_solves(lab):
    base, trained = counts(lab, "base-tiny"), counts(lab, "grpo-0")
    found = rows("inspect", "grpo", "--forgotten", cwd=lab)
    lost = {key: correct for key, correct in base.items() if correct and not trained[key]}
    assert {row["problem_id"]: row["start"] for row in found} == lost != {}
    for row in found:
        table = [[row["start"], 64 - row["start"]], [0, 64]]
        assert row["p"] == pytest.approx(fisher_exact(table, alternative="greater").pvalue)


def test_a_problem_shows_answers_verdicts_and_rarity(lab):
    base = counts(lab, "base-tiny")
    key = max(base, key=base.get)
    command = ("inspect", "grpo", "--beside", "base", "--problem", key[:-1], "--limit", 1)
    found = json.loads(fgrpo(*command, "--rarest", "--format", "json", cwd=lab).stdout)
    gold = problems(lab, "maze_test")[key].answer
    assert [found["answers"][0][column] for column in ("answer", "start")] == [gold, base[key]]
    assert sum(row["run"] for row in found["answers"]) == 64

    right, wrong = (row for row in found["rows"] if row["run"] == "base")
    stored = pl.read_parquet(lab / "artifacts/rollouts/base-tiny-maze_test/*").filter(
        problem_id=key
    )
    sample = stored.row(right["sample"], named=True)
    assert (right["verdict"], right["text"], right["count"]) == ("correct", gold, base[key])
    assert right["start_nll"] == pytest.approx(-sample["logprob"] / sample["tokens"], abs=1e-4)
    assert wrong["count"] == stored.filter(pl.col("text") != gold)["text"].unique_counts().max()
    assert "# S " in fgrpo(*command, "--no-score", cwd=lab).stdout


def test_advise_uses_the_start_model_and_adds_the_runs_group_size(lab):
    mu = np.array(list(counts(lab, "base-tiny").values())) / 64
    found = {row["group_size"]: row["active"] for row in rows("advise", "grpo", cwd=lab)}
    assert found[12] == pytest.approx(np.mean(1 - mu**12 - (1 - mu) ** 12))


def test_the_cached_simulation_is_the_one_that_flags_give(lab):
    flags = ("--group-size", "2,64", "--actions", 200, "--correct", 15, "--steps", 20)
    cached = rows("simulate", "small", cwd=lab)
    assert cached == [{"sweep": "small"} | row for row in rows("simulate", *flags, cwd=lab)]
    assert "up to date" in fgrpo("simulate", "--dry-run", cwd=lab).stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("inspect grpo --problem nope", "has no problem 'nope'"),
        ("drift base", "no trained run called 'base'"),
        ("simulate --set simulate={}", "edit params.yaml"),
        ("simulate smal", "Did you mean 'small'"),
    ],
)
def test_a_wrong_name_is_explained(lab, command, message):
    assert message in fgrpo(*command.split(), cwd=lab, status=2).stderr
