"""`rollout.stop_after_correct`, against the first samples of a full rollout."""

import json
import time

import numpy as np
import polars as pl
import pytest

from fgrpo import pass_at_k
from fgrpo.jobs.specs import read_spec
from fgrpo.rollout.early_stopping import round_sizes
from job_runs import Counted, details, do, planned
from sampling.test_server import server  # noqa: F401
from stored import WITH_REWARD, unpack

KEY = "base-tiny-maze_test"
ROLLOUT, EVAL, R = f"rollout@{KEY}", f"eval@{KEY}", "rollout.stop_after_correct"
SAMPLE = ["problem_id", "sample", "text"]


class KilledAfterAPiece(Counted):
    def progress(self, done, total, figures):
        if figures:
            raise KeyboardInterrupt


def evaluated(folder, settings=None, report=None):
    """Each sample with its verdict."""
    do(folder, ROLLOUT, settings, report)
    do(folder, EVAL)
    samples = pl.read_parquet(folder / "artifacts/rollouts" / KEY)
    verdicts = pl.read_parquet(
        folder / read_spec(folder / planned(folder, EVAL)).outputs["eval"] / "verdicts"
    )
    return samples.select(SAMPLE).with_columns(verdicts["correct"])


def up_to(full, r):
    rows, seen = [], {}
    for row in full.rows():
        if seen.setdefault(row[0], 0) < r:
            rows.append(row)
            seen[row[0]] += row[3]
    return rows


def test_it_keeps_each_problems_samples_up_to_the_third_correct_one_and_resumes(lab):
    full, folder = evaluated(lab()), lab()
    with pytest.raises(KeyboardInterrupt):
        do(folder, ROLLOUT, {R: 3}, KilledAfterAPiece())
    assert evaluated(folder, report=(report := Counted())).rows() == up_to(full, 3)
    assert "Resuming with" in report.notes[0]

    spec = read_spec(folder / planned(folder, EVAL))
    counts = pl.read_csv(folder / spec.outputs["eval"] / "counts.csv")
    assert counts.select("stop_after_correct", "max_n").unique().rows() == [(3, 64)]
    assert counts["n"].min() < counts["n"].max() == 64
    assert ((counts["correct"] == 3) | (counts["n"] == 64)).all()
    metrics = json.loads((folder / spec.outputs["metrics"]).read_text())
    for k in (1, 64):
        expected = pass_at_k(counts["n"], counts["correct"], k, 3).mean()
        assert metrics[f"pass@{k}"] == pytest.approx(expected)


def test_stored_samples_serve_whichever_way_it_is_switched(lab):
    folder = lab()
    evaluated(folder, {R: 1})
    full = evaluated(folder, {R: None}, report := Counted())
    assert "Resuming with" in report.notes[0]
    assert full.equals(evaluated(lab()))
    assert evaluated(folder, {R: 2}, report := Counted()).rows() == up_to(full, 2)
    assert not any("Resuming" in note for note in report.notes), "it opened a sampler"


def test_the_grader_is_in_the_key_only_while_it_is_on(tmp_path):
    folder, name = unpack(tmp_path, WITH_REWARD), "rollout@base-tiny-grids"

    def keys(settings):
        found = [read_spec(folder / planned(folder, name, settings)).text()]
        for file, addition in (("reward.py", "\nCHANGED = 1\n"), ("grids.jsonl", "\n")):
            with (folder / file).open("a") as opened:
                opened.write(addition)
            found.append(read_spec(folder / planned(folder, name)).text())
        return set(found)

    assert len(keys({})) == 1
    assert len(keys({R: 2})) == 3


def test_with_a_server_whose_replies_overtake_each_other(lab, server):  # noqa: F811
    golds = pl.read_parquet((folder := lab()) / "data/prepared/maze_test/golds.parquet")["answer"]

    def answer(number, body):
        time.sleep(0.02 * (number % 3 == 0))
        texts = [golds[(body["seed"] + i) % 12] for i in range(body["n"])]
        return 200, {"choices": [{"text": text, "finish_reason": "stop"} for text in texts]}

    server.answer = answer
    found = evaluated(folder, server.settings | {R: 2})
    assert found.rows() == up_to(found, 2)
    for _, one in found.group_by("problem_id"):
        assert one["sample"].to_list() == list(range(len(one)))
        assert one["correct"].sum() == 2 or len(one) == 64
    assert len(found) < 12 * 32


@pytest.mark.full
def test_two_ranks_keep_the_same_samples(lab):
    found = evaluated(folder := lab(), {R: 3, "runtime.processes": 2})
    assert details(folder, ROLLOUT)["processes"] == 2
    assert found.rows() == up_to(evaluated(lab()), 3)


@pytest.mark.parametrize("rate", [0.0, 0.02, 0.1, 0.5, 1.0])
def test_rounds_are_few_and_waste_little(rate):
    hits = (np.random.default_rng(0).random((500, 1024)) < rate).cumsum(1)
    drawn, correct, rounds = np.zeros(500, int), np.zeros(500, int), 0
    while (sizes := round_sizes(drawn, correct, 16, 1024)).any():
        drawn, rounds = drawn + sizes, rounds + 1
        correct = hits[np.arange(500), drawn - 1]
    needed = np.minimum((hits < 16).sum(1) + 1, 1024)
    assert (drawn >= needed).all()
    assert drawn.sum() <= 1.25 * needed.sum()
    assert rounds <= 12
