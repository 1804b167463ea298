"""Deadlines, memory caps and dead workers, with real processes."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import warm
from fgrpo.errors import InputError, JobError, full_traceback
from fgrpo.grading.verdict import Attempt
from fgrpo.user_code import load_function
from graders import grader, math

TOWER = r"\boxed{9^{9^{9^9}}}"
MISBEHAVE = """
import os, signal, sys, time

def reward(response):
    with open(os.path.join(os.path.dirname(__file__), "calls"), "a") as calls:
        print(os.getpid(), response, file=calls)
    print("noise", sys.stdin.read())
    if response == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if response == "grow":
        bytearray(2**30)
    if response.startswith("raise"):
        raise KeyError("oops")
    stalls = response == "stall" and open(calls.name).read().count("stall") in (1, 2, 3)
    while response.startswith("hang") or stalls:
        time.sleep(1)
    return True
"""


def custom(*responses):
    return [Attempt("p1", "custom", "", "{}", response) for response in responses]


def calls(folder):
    file = folder / "calls"
    return (
        [line.split(maxsplit=1) for line in file.read_text().splitlines()] if file.exists() else []
    )


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


@pytest.fixture
def judge(tmp_path):
    (tmp_path / "r.py").write_text(MISBEHAVE)
    with grader(tmp_path, reward="r.py:reward", timeout=0.5, memory_gb=0.8) as judge:
        yield judge
    if not warm.enabled:  # a fork outlives its client for a moment
        assert not any(alive(pid) for pid, _ in calls(tmp_path))


@pytest.mark.parametrize(
    "response",
    [
        TOWER,
        r"\boxed{" + "{" * 10_000 + "1" + "}" * 10_001,
        "so $x$ is 3, or the answer \\[ is " * 32_000,
        "\\boxed{" * 150_000,
    ],
    ids=["tower", "braces", "megabyte", "open boxes"],
)
def test_a_hostile_answer_gets_a_verdict_and_the_next_is_graded(response):
    with grader(timeout=1) as judge:
        hostile, normal = judge.grade([math("2", response), math("2", "2")])
    assert (hostile.correct, normal.correct, normal.status) == (False, True, "graded")
    assert response != TOWER or hostile.status == "timeout"


def test_a_long_response_with_a_box_is_graded_normally():
    with grader() as judge:
        assert judge.grade([math("2", "$x$ and " * 130_000 + r"\boxed{2}")])[0].correct


@pytest.mark.cold
def test_each_failure_has_its_status_and_the_worker_is_replaced(judge):
    verdicts = judge.grade(custom("hang", "a", "die", "b", "grow", "raise", "c"))
    statuses = ["timeout", "graded", "error", "graded", "error", "error", "graded"]
    assert [(v.status, v.correct) for v in verdicts] == [(s, s == "graded") for s in statuses]
    assert verdicts[4].extracted.startswith("MemoryError")
    assert verdicts[5].extracted == "KeyError: 'oops' (r.py:13)"


def test_an_answer_is_judged_once_for_each_gold(judge, tmp_path):
    judge.grade(custom("a", "b", "a"))
    judge.grade([*custom("b"), Attempt("p2", "custom", "other gold", "{}", "b")])
    assert [response for _, response in calls(tmp_path)] == ["a", "b", "b"]


def test_a_failure_is_tried_again_and_not_remembered(judge, tmp_path):
    rounds = [[v.status for v in judge.grade(custom("stall", "stall"))] for _ in range(3)]
    assert rounds == [["timeout"] * 2, ["graded"] * 2, ["graded"] * 2]
    assert len(calls(tmp_path)) == 4


def test_a_high_error_rate_fails_the_job(judge):
    judge.grade(custom(*["raise"] * 10, *["fine"] * 200))
    judge.require_health(finished=False)
    judge.grade(custom("raise again"))
    with pytest.raises(
        JobError, match="failed on 11 of 211 responses, first on problem p1: KeyError"
    ):
        judge.require_health(finished=False)


@pytest.mark.parametrize(
    ("responses", "message"),
    [
        (["hang", "hang", "fine"], "timed out on 2 of 3"),
        (["raise", "raise", "hang", "fine", "good"], "failed on 2 of 5"),
    ],
)
def test_a_job_whose_verdicts_are_mostly_missing_fails_however_small(judge, responses, message):
    judge.grade(custom(*responses))
    judge.require_health(finished=False)
    with pytest.raises(JobError, match=message):
        judge.require_health(finished=True)
    judge.grade(custom("fine"))
    judge.require_health(finished=True)


LEAKY = """
import os, sys, urllib.parse
KEY = os.environ["FGRPO_API_KEY"]

def reward(response):
    print("calling with", KEY, file=sys.stderr, flush=True)
    if response == "return":
        return "x" * 70 + KEY
    padding = "x" * 1975 * (response == "long")
    raise ValueError(padding + KEY + " " + urllib.parse.quote(KEY, safe=""))
"""


def test_the_api_key_is_in_no_verdict_error_or_log(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("FGRPO_API_KEY", "sesame/opens+the-door")
    (tmp_path / "r.py").write_text(LEAKY)
    (tmp_path / "broken.py").write_text(LEAKY + "raise OSError(KEY)")
    with grader(tmp_path, reward="r.py:reward") as judge:
        short, long = judge.grade(custom("short", "long"))
        with pytest.raises(InputError) as returned:
            judge.grade(custom("return"))
    with pytest.raises(InputError) as loading:
        load_function("broken.py:reward", tmp_path)
    assert short.extracted == "ValueError: [key] [key] (r.py:10)"
    said = ""
    while "calling with" not in said:  # a thread passes it on
        said += capfd.readouterr().err
    errors = [str(returned.value), str(loading.value), full_traceback(loading.value)]
    for text in (long.extracted, judge.first_error, said, *errors):
        assert "[key]" in text and "ses" not in text.replace("raises", "")


def test_a_stuck_worker_does_not_outlive_a_killed_command(tmp_path):
    (tmp_path / "r.py").write_text(MISBEHAVE)
    code = (
        "import graders, test_pool, pathlib;"
        f"judge = graders.grader(pathlib.Path({str(tmp_path)!r}), reward='r.py:reward', timeout=2);"
        "judge.grade(test_pool.custom('hang'))"
    )
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(
        [sys.executable, "-c", code], cwd=Path(__file__).parent, env=env
    ) as parent:
        while not calls(tmp_path) and parent.poll() is None:
            time.sleep(0.01)
        parent.kill()
    worker = int(calls(tmp_path)[0][0])
    for _ in range(600):
        if not alive(worker):
            return
        time.sleep(0.1)
    os.kill(worker, signal.SIGKILL)
    pytest.fail("the worker was still running")
