"""Rewards that wait for a judge, and what they say beside their score. No test measures time."""

import json
import threading
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest

from commands import edit
from fgrpo.config.grading import GraderSettings
from fgrpo.config.rollout import Sampling
from fgrpo.config.runtime import Runtime
from fgrpo.errors import JobError
from fgrpo.formats.problems import Problem, read_prompts
from fgrpo.grading import grader as grader_module
from fgrpo.grading.grader import Grader
from fgrpo.grading.printing import LOG_VARIABLE, printed_for
from fgrpo.grading.verdict import Attempt, Verdict
from fgrpo.jobs import targets
from fgrpo.jobs.driver import Driver
from fgrpo.jobs.run.records import log_of
from fgrpo.jobs.workspace import Workspace
from fgrpo.ranks import ALONE
from fgrpo.sampling.sampler import Finished, Samples
from fgrpo.tasks.thinking import UNOPENED
from fgrpo.train.graded_sampler import GradedSampler
from fgrpo_cli.output import Format, inspection
from graders import write_rows
from job_runs import details, do, steps

JUDGES = """
import asyncio, collections, os, signal, threading, time
import numpy as np

busy, tries = set(), collections.Counter()
together, gathered = asyncio.Barrier(64), threading.Barrier(16)

async def waits(response):
    busy.add(response)
    print("asking about", response)
    await together.wait()  # it belongs to one loop, as a client does
    seen = len(busy)
    await together.wait()
    busy.remove(response)
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # only the main thread may, as math-verify does
    print("done with", response, end="")
    return {"score": int(response) % 2, "busy": seen}

def blocks(response):
    from utils import ODD
    busy.add(response)
    gathered.wait()
    seen = len(busy)
    gathered.wait()
    busy.remove(response)
    return {"score": int(response) % 2 == ODD, "busy": seen}

async def flaky(response):
    tries[response] += 1
    if tries[response] <= int(response):
        raise ConnectionError(f"try {tries[response]}")
    return True

async def hangs(response):
    while response.startswith("hang"):
        time.sleep(1)  # and so stops every other call of its process
    return True

def explains(response):
    print("read", len(response))
    why = {"key": os.environ["FGRPO_API_KEY"], "odds": np.array([np.nan, 0.5])}
    return {"score": "D" in response, "length": np.int64(len(response)), "why": why}

def shapes(response):
    return {"score": 0.5, "short": len(response) < 9}
"""


def judge_with(folder, name, timeout=60, workers=1, **runtime):
    (folder / "r.py").write_text(JUDGES)
    (folder / "utils.py").write_text("ODD = 1")
    settings = GraderSettings(reward=f"r.py:{name}", timeout=timeout)
    return Grader(settings, Runtime(grading_workers=workers, **runtime), folder)


def custom(responses):
    return [Attempt("p", "custom", "", "{}", str(response)) for response in responses]


@pytest.mark.parametrize(
    ("name", "runtime", "each"),
    [("waits", {}, 64), ("blocks", {"grading_concurrency": 32, "workers": 2}, 16)],
)
def test_so_many_calls_are_in_flight_and_no_more(tmp_path, name, runtime, each):
    with judge_with(tmp_path, name, **runtime) as judge:
        verdicts = judge.grade(custom(range(256)))
    assert [verdict.correct for verdict in verdicts] == [False, True] * 128
    assert {verdict.details for verdict in verdicts} == {json.dumps({"busy": each})}


def test_lines_of_overlapping_calls_are_told_apart(tmp_path, monkeypatch):
    monkeypatch.setenv(LOG_VARIABLE, str(log := tmp_path / "log"))
    with judge_with(tmp_path, "waits") as judge:
        judge.grade(custom(range(64)))
    for i in map(str, range(64)):
        assert printed_for(("", i), log) == [f"asking about {i}", f"done with {i}"]


def test_failures_are_retried_with_growing_pauses_and_the_rest_are_errors(tmp_path, monkeypatch):
    pauses = []
    monkeypatch.setattr(grader_module, "sleep", pauses.append)
    with judge_with(tmp_path, "flaky") as judge:
        verdicts = judge.grade(custom(range(6)))
    assert [verdict.status for verdict in verdicts] == ["graded"] * 5 + ["error"]
    assert "ConnectionError: try 5" in judge.first_error
    assert list(filter(None, pauses)) == [1, 2, 4]


def test_a_call_that_hangs_fails_no_other(tmp_path):
    with judge_with(tmp_path, "hangs", timeout=0.5, grading_retries=1) as judge:
        verdicts = judge.grade(custom(["hang", "a", "b"]))
    assert [verdict.status for verdict in verdicts] == ["timeout", "graded", "graded"]


def test_a_judge_that_is_never_in_time_is_not_asked_again(tmp_path, monkeypatch):
    monkeypatch.setattr(grader_module, "sleep", (tries := []).append)
    with judge_with(tmp_path, "hangs", timeout=0.1) as judge:
        judge.grade(custom(f"hang {i}" for i in range(20)))
    assert len(tries) == 1
    with pytest.raises(JobError, match=r"20 of 20 responses\. Raise grading\.timeout"):
        judge.require_health(finished=True)


def test_samples_that_finish_while_the_judge_is_busy_are_graded_together():
    all_sampled, sizes = threading.Event(), []

    def stream():
        for i in range(20):
            yield Finished(np.array([i]), Samples.of([[1]], [True], [[0.0]], [str(i)]))
        all_sampled.set()

    def grade(attempts, _):
        all_sampled.wait()
        sizes.append(len(attempts))
        return [Verdict(int(attempt.response), True) for attempt in attempts]

    engine = Mock(texts=lambda samples: samples.texts, **{"codec.thinking": lambda _: [UNOPENED]})
    judge = Mock(grade=grade, takes_groups=False, shaping={})
    graded = GradedSampler(engine, judge, [Problem("p", [], "custom", "")], Sampling(), 20, ALONE)
    assert [v.reward for v in graded._graded(stream(), [0], 20, 0).verdicts] == list(range(20))
    assert len(sizes) <= 2


def test_a_rewards_other_keys_and_output_are_kept_and_shown(lab, monkeypatch, capsys):
    monkeypatch.setenv("FGRPO_API_KEY", "sesame")
    (folder := lab()).joinpath("r.py").write_text(JUDGES)
    mazes = read_prompts(folder / "data/prepared/maze_test/prompts.parquet")[:3]
    write_rows(folder / "mine.jsonl", [{"prompt": maze.prompt} for maze in mazes])
    mine = {"file": "mine.jsonl", "reward": "r.py:explains"}
    mine["shaping"] = {"form": {"reward": "r.py:shapes"}}
    settings = {"data.mine": mine, "benchmarks": ["mine"], "train.data": "mine", "rollout.n": 4}
    settings["train.group_size"] = 8
    edit(folder, settings | {"runtime.grading_workers": 1, "eval.cut_off": "grade"})
    for job in ("prepare@mine", "train@fgrpo-0", "rollout@base-tiny-mine"):
        do(folder, job)
    assert steps(folder)["reward_length"].min() > 1
    assert steps(folder)["reward_form_short"].is_between(0, 1).all()
    sampled = (steps(folder)["response_length"] * 8 * 8).sum()
    assert details(folder, "train@fgrpo-0")["tokens"] == sampled > 0
    assert "reward_why" not in steps(folder)

    assert "eval@base-tiny-mine.log" in do(folder, "eval@base-tiny-mine")[-1]
    texts = pl.read_parquet(folder / "artifacts/rollouts/base-tiny-mine")["text"]
    metrics = json.loads((folder / "artifacts/metrics/eval/base-tiny-mine.json").read_text())
    assert metrics["reward_length"] == pytest.approx(texts.str.len_chars().mean())

    monkeypatch.setattr(Driver, "ensure", lambda *_: None)  # this workspace has no DVC
    sides = targets.evaluated_sides(Workspace(folder), "base", None, None, None, {}, False)
    shown = (sides, mazes[0].problem_id, inspection.ShownResponses(3, False, False))
    inspection.print_problem(*shown, Format.JSON)
    for row in (rows := json.loads(capsys.readouterr().out)["rows"]):
        why = {"key": "[key]", "odds": [None, 0.5]}
        assert row["details"] == {"length": len(row["text"]), "why": why}
        assert row["printed"] == [f"read {len(row['text'])}"]
    inspection.print_problem(*shown, Format.TABLE)
    assert f"[null, 0.5]}}\n-- Printed: read {len(rows[0]['text'])}\n" in capsys.readouterr().out

    # As when another reward's result comes back from the cache.
    job = Workspace(folder).plan().job("eval", "base-tiny-mine")
    earlier = (folder / job.manifest).read_bytes()
    do(folder, "eval@base-tiny-mine", {"data.mine.threshold": 0.5})
    assert log_of(job, folder)
    (folder / job.manifest).write_bytes(earlier)
    assert not log_of(job, folder)
