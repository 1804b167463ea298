"""`fgrpo run` and `fgrpo sweep`, with real workers and real DVC."""

import json
import os
import pty
import re
import shutil
import subprocess
from contextlib import suppress

import pytest

from commands import ACTIVE, BIN, call, edit, fgrpo, repro, rows, stale
from faults import assert_no_process_in
from fgrpo.errors import InputError
from fgrpo.jobs.driver import Driver
from fgrpo.jobs.listing import define_runs
from fgrpo.jobs.workspace import Workspace
from fgrpo.layout import PRESETS
from fgrpo_cli.commands.sweep import grid
from fgrpo_cli.output import console
from fgrpo_cli.output.display import RunningJobs
from stored import unpack

SIMULATION = {"group_size": [2], "seeds": 1, "steps": 5, "actions": 20, "correct": 3}


@pytest.fixture
def folder(tmp_path):
    return unpack(tmp_path / "lab")


def test_python_runs_a_job_from_outside_the_workspace(folder):
    edit(folder, {"simulate.short": SIMULATION})
    driver = Driver(Workspace(folder), {})
    driver.ensure([driver.plan.job("simulate", "short")])
    states = {row["job"]: row["state"] for row in driver.status()}
    assert states["simulate@short"] == "done"


def test_a_grid_reuses_known_runs_and_names_the_rest(folder):
    points = grid(["gamma=1, 0.5,1.0", "train.group_size=8,4"])
    runs, edits = define_runs(Workspace(folder), points, {})
    assert (runs[0], len(edits)) == ("fgrpo", 3)
    params = Workspace(folder).params(edits)
    found = [(params.runs[run].gamma, params.runs[run].group_size) for run in runs]
    assert found == [(1, 8), (1, 4), (0.5, 8), (0.5, 4)]
    edit(folder, edits)
    assert define_runs(Workspace(folder), points, {}) == (runs, {})


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        (["gamma"], "as in gamma=0,0.5,1"),
        (["gamma=0,1", "gamma=2"], "each setting once"),
        (["gamma=0,,1"], "not a list"),
        (["gama=0,1"], "Did you mean"),
        (["gamma=0,-1"], "train.gamma"),
        (["gamma=1,1.0"], "two runs that differ"),
        (["seed=0,1"], "seeds="),
    ],
)
def test_a_bad_sweep_is_refused(folder, axes, message):
    with pytest.raises(InputError, match=message):
        define_runs(Workspace(folder), grid(axes), {})


def test_the_time_left_comes_from_the_jobs_so_far(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(console.time, "monotonic", lambda: now[0])
    board = RunningJobs(dict.fromkeys("abcd", ("train", 10)) | {"e": ("rollout", 3)})
    for name in "ab":
        board(name, "progress", 0, 100, {})
    assert board.seconds_left() is None
    now[0] = 25
    for name in "ab":
        board(name, "progress", 25, 100, {})
    assert board.seconds_left() == pytest.approx((2 * 75 + 2 * 100 + 30) / 2)
    board("e", "phase", "Storing in the cache", False)
    assert board.seconds_left() == pytest.approx((2 * 75 + 2 * 100 + 30) / 2)


@pytest.mark.full
def test_a_newer_dvc_yaml_reruns_nothing(folder):
    path = folder / "dvc.yaml"
    path.write_text(path.read_text().replace("fgrpo: env PATH", "fgrpo: env A=1 PATH"))
    said = fgrpo("run", cwd=folder)
    assert "1 of 1 jobs" in said.stderr
    assert "pass@1" in said.stdout
    assert repro(folder) == set()


@pytest.mark.full
def test_a_failed_job_stops_only_what_depends_on_it(folder):
    edit(folder, {"runs.bad": {"max_new_tokens": 9999}, "runs.good": {"lr": 1e-3}, "drift": {}})
    assert "context" in fgrpo("run", "--dry-run", cwd=folder, status=2).stderr
    said = fgrpo("run", "--jobs", "1", cwd=folder, status=2).stderr
    assert "train@bad-0 failed, as said above, so 4 other jobs could not run" in said
    log = said.partition("The traceback is in ")[2].splitlines()[0]
    assert "Traceback" in (folder / log).read_text()
    assert {job.partition("@")[2][:3] for job in stale(folder)} == {"bad", ""}
    assert_no_process_in(folder)


@pytest.mark.full
def test_status_shows_a_running_job_and_then_where_it_stopped(folder):
    def row():
        return next(row for row in rows("status", cwd=folder) if row["job"] == "train@fgrpo-0")

    edit(folder, {"train.steps": 99999})
    with subprocess.Popen([BIN / "fgrpo", "train"], cwd=folder, env=ACTIVE) as command:
        try:
            while ((running := row())["step"] or 0) <= 3:  # the stored run has 3 steps
                assert command.poll() is None
        finally:
            command.terminate()
    assert (running["state"], running["activity"], running["total"]) == ("stale", "running", 99999)
    assert 0 <= running["figures"]["reward"] <= 1
    assert_no_process_in(folder)
    status = fgrpo("status", cwd=folder)
    step = re.search(r"train@fgrpo-0 +interrupted +([\d,]+)/99,999 +reward", status.stdout)[1]
    assert int(step.replace(",", "")) >= running["step"] > 3
    assert "1 interrupted" in status.stderr
    assert "train@fgrpo-0 (begun earlier)" in fgrpo("train", "--dry-run", cwd=folder).stderr


@pytest.mark.full
def test_a_terminal_shows_the_jobs_and_a_model_is_loaded_once(folder):
    other = {"task": "maze", "split": "test", "count": 4, "skip": 12}
    edit(folder, {"data.other": other, "benchmarks": ["maze_test", "other"], "rollout.seed": 1})
    screen, terminal = pty.openpty()
    env = ACTIVE | {"TERM": "xterm"}
    command = [BIN / "fgrpo", "rollout", "base", "--set", "runtime.jobs=1"]
    with subprocess.Popen(command, cwd=folder, env=env, stdout=terminal, stderr=terminal) as run:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # the terminal has closed
            while part := os.read(screen, 4096):
                shown += part
    assert run.returncode == 0
    assert all(text in shown.decode() for text in ("━", "Starting, 0:00:0", "3 of 3 jobs"))

    said = fgrpo("rollout", "--set", "runtime.jobs=1", "--n", "65", cwd=folder).stderr
    assert "4 of 4 jobs" in said
    assert said.count("Starting the torch sampler") == 2


@pytest.mark.full
def test_a_colleague_pulls_a_partly_run_sweep_and_finishes_it(folder, tmp_path):
    def git(*args, cwd=folder):
        who = ["-c", "user.name=a", "-c", "user.email=a@example.org"]
        subprocess.run(["git", *who, *args], cwd=cwd, check=True, capture_output=True)

    edit(folder, {"drift": {}, "runs.half": {"gamma": 0.5}})
    fgrpo("train", "--name", "half", cwd=folder)
    (folder / ".gitignore").write_text("/artifacts/\n/data/prepared/\n/.work/\n/.dvc/cache/\n")
    git("init")
    call("dvc", "remote", "add", "--default", "shared", tmp_path / "storage", cwd=folder)
    call("dvc", "push", cwd=folder)
    git("add", "--all")
    git("commit", "--message", "Half a sweep")
    git("clone", folder, clone := tmp_path / "clone")
    call("dvc", "pull", "--allow-missing", cwd=clone)
    assert stale(clone) == {"rollout@half-0-maze_test", "eval@half-0-maze_test", "compare"}

    sweep = ["sweep", "gamma=0.5,1", "--format", "json"]
    theirs, ours = (fgrpo(*sweep, cwd=one) for one in (clone, folder))
    assert "2 of 2 jobs" in theirs.stderr
    assert json.loads(theirs.stdout)["rows"] == json.loads(ours.stdout)["rows"] != []
    assert (clone / "artifacts/sweep/report.html").exists()


@pytest.mark.full
def test_stages_start_under_a_shell_that_is_not_posix(folder):
    shutil.copy(PRESETS / "pipeline.yaml", folder / "dvc.yaml")
    edit(folder, {"simulate.short": SIMULATION})
    fgrpo("status", cwd=folder)  # leaves the link
    env = ACTIVE | {"SHELL": shutil.which("tcsh"), "PATH": os.defpath}
    call("dvc", "repro", "simulate", cwd=folder, env=env)
    assert "simulate@short" not in stale(folder)
