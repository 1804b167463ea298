"""Commands that submit their jobs to a real Slurm."""

import json
import os
import pty
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from commands import BIN, ROOT, edit, fgrpo, repro, rows
from faults import assert_no_process_in, differing
from fgrpo.errors import InputError, JobError
from fgrpo.jobs.plan import Plan
from fgrpo.jobs.scheduler import slurm as scheduler
from fgrpo.jobs.scheduler.slurm_task import resources
from fgrpo.jobs.workspace import Workspace
from fgrpo.progress import Display
from job_runs import assert_same_training, details
from slurm_cluster import cluster, slurm, until
from stored import unpack

SMALL = {"drift": {}, "runtime.device": "cpu", "runtime.checkpoint_seconds": 0}
ON_SLURM = SMALL | {"runtime.slurm": {"minutes": 10}}


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("slurm")) as env:
        yield env


@pytest.fixture
def folder(tmp_path):
    edit(folder := unpack(tmp_path / "a lab"), ON_SLURM)
    return folder


def begin(folder, env, *args, stdin=subprocess.DEVNULL):
    with (folder.parent / "said").open("a") as said:
        return subprocess.Popen(
            [BIN / "fgrpo", *args],
            cwd=folder,
            env=env,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=said,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )


def midway(folder, env, run, command):
    """The id of the run's Slurm job, once it has a checkpoint."""
    until(lambda: any(folder.glob(f".work/train/{run}-0/**/state.json")), command)
    return slurm(env, "squeue", "-h", "-o", "%i", "--name", f"train@{run}-0")


@pytest.mark.peers
def test_a_sweep_survives_a_kill_a_time_limit_and_the_end_of_its_command(env, folder, tmp_path):
    sweep = ["sweep", "gamma=0.5,2", "--set", "train.steps=150", "--format", "json"]
    first = begin(folder, env, *sweep)
    killed = midway(folder, env, "fgrpo_g0p5_steps150", first)
    timed_out = midway(folder, env, "fgrpo_g2_steps150", first)
    slurm(env, "scancel", "--signal=USR2", timed_out)  # what Slurm sends before the time limit
    pids = [line.split()[0] for line in slurm(env, "scontrol", "listpids", killed).splitlines()[1:]]
    (task,) = (p for p in map(psutil.Process, map(int, pids)) if p.name().startswith("python"))
    task.kill()
    until(lambda: "Requeueing" in (tmp_path / "said").read_text(), first)
    first.terminate()
    first.communicate()
    assert "Leaving Slurm job" in (tmp_path / "said").read_text()

    second = begin(folder, env, *sweep)
    table = json.loads(second.communicate()[0])
    said = (tmp_path / "said").read_text()
    assert second.returncode == 0, said
    assert "Found it in flight" in said
    for run in ("fgrpo_g0p5_steps150", "fgrpo_g2_steps150"):
        assert f"train@{run}-0: Resuming after step" in said
    assert "Restarts=1" in slurm(env, "scontrol", "show", "job", timed_out)
    names = slurm(env, "squeue", "-h", "--states=all", "-o", "%j").split()
    assert sum(name.startswith("train@") for name in names) == 3

    edit(here := unpack(tmp_path / "here"), SMALL)
    assert json.loads(fgrpo(*sweep, cwd=here).stdout)["rows"] == table["rows"]
    assert differing(folder, here) == set()
    assert repro(folder) == {"compare"}
    assert_no_process_in(folder)


@pytest.mark.peers
def test_two_nodes_give_the_update_of_one(env, folder, tmp_path):
    train = ["train", "--name", "fgrpo", "--set", "train.lr=1e-4", "--set", "train.warmup_steps=0"]
    edit(folder, {"runtime.nodes": 2, "runtime.slurm.partition": "pair"})
    fgrpo(*train, cwd=folder, env=env)
    assert details(folder, "train@fgrpo-0")["processes"] == 2
    edit(here := unpack(tmp_path / "here"), SMALL)
    fgrpo(*train, cwd=here)
    assert_same_training(here, folder)
    until(lambda: not slurm(env, "squeue", "-h"))


@pytest.mark.peers
def test_ctrl_c_asks_before_it_cancels(env, folder, tmp_path):
    keys, terminal = pty.openpty()
    for answer in (b"n\n", b"y\n"):
        (tmp_path / "said").write_text("")
        command = begin(folder, env, "train", "--name", "long", "--steps", "99999", stdin=terminal)
        until(lambda: "Slurm job" in (tmp_path / "said").read_text(), command)
        job = midway(folder, env, "long", command)
        command.send_signal(signal.SIGINT)
        until(lambda: "Cancel Slurm job" in (tmp_path / "said").read_text(), command)
        os.write(keys, answer)
        command.communicate()
        assert command.returncode == 130
        running = slurm(env, "squeue", "-h", "-o", "%T", "-j", job) == "RUNNING"
        assert running == (answer == b"n\n")
    until(lambda: not slurm(env, "squeue", "-h"))
    (row,) = (row for row in rows("status", cwd=folder) if row["job"] == "train@long-0")
    assert row["activity"] == "interrupted"


@pytest.mark.peers
def test_a_refused_submission_is_bad_input(env, folder):
    wrong = ["--set", "runtime.slurm.partition=none"]
    said = fgrpo("train", "--gamma", "3", *wrong, cwd=folder, env=env, status=2).stderr
    assert "Slurm refused it: invalid partition" in said


def test_resources_come_from_the_runtime():
    settings = {"partition": "gpu", "cpu_partition": "cpu", "gpu": "h100", "memory_gb": 30}
    params = Workspace(ROOT).params({"runtime": {"processes": 8, "nodes": 2, "slurm": settings}})
    asked = {job.stage: resources(job, params.runtime) for job in Plan(params, ROOT).jobs}
    names = ("partition", "nodes", "gres", "cpus_per_task", "mem")
    assert [asked["train"][name] for name in names] == ["gpu", 2, "gpu:h100:8", 32, "240G"]
    assert [asked["drift"][name] for name in names] == ["gpu", 1, "gpu:h100:1", 4, "30G"]
    assert [asked["eval"][name] for name in names] == ["cpu", 1, None, 4, "30G"]


@pytest.mark.parametrize(
    "slurm", [{"partition": "a\nb"}, {"gpu": "a\rb"}, {"options": {"qos": "a\nb"}}]
)
def test_a_line_break_in_a_setting_is_refused(slurm):
    with pytest.raises(InputError, match=r"runtime\.slurm\.\w+: must hold no line break"):
        Workspace(ROOT).params({"runtime": {"slurm": slurm}})


@pytest.mark.full
def test_a_job_is_submitted_again_only_once_slurm_says_that_it_has_ended(folder, monkeypatch):
    """Stand-ins, since one machine has no second cluster, and root sees hidden partitions."""
    (tools := folder.parent / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    monkeypatch.setattr(scheduler, "QUEUE_SECONDS", 0)
    monkeypatch.setattr(scheduler, "EVENT_SECONDS", 0)

    def program(name, script):
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)

    def by_id(answer):
        program("squeue", f'case "$*" in "--clusters=far --jobs=1 "*) {answer};; esac')

    def submissions_after_a_command():
        pool = scheduler.SlurmPool(folder, params.runtime, Display())
        pool.start([job])
        for _ in range(4):
            list(pool.poll())
        return len((tools / "calls").read_text().split())

    program("srun", "")
    program("sbatch", f"echo x >> {tools}/calls; echo Submitted batch job $(wc -l < {tools}/calls)")
    edit(folder, {"runtime.slurm.options": {"clusters": "far"}, "train.steps": 99})
    params = Workspace(folder).params()
    job = next(job for job in Plan(params, folder).jobs if job.stage == "train")
    for answer in ("", "echo No controller >&2; exit 1", f"echo '1|RUNNING|None|{job.name}|'", ""):
        by_id(answer)
        with suppress(JobError):
            submissions_after_a_command()
        assert (tools / "calls").read_text() == "x\n"
    assert scheduler.in_flight(folder)[job.name].id == "1"
    by_id("echo slurm_load_jobs error: Invalid job id specified >&2; exit 1")
    assert submissions_after_a_command() == 2
