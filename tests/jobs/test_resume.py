"""Real jobs, killed with SIGKILL and run again."""

import shutil
import subprocess
import time

import pytest

import warm
from commands import ACTIVE, TINY_MAZE, edit, fgrpo, init
from faults import assert_no_process_in
from fgrpo.errors import JobError
from job_runs import At, interrupt, outputs, run

TRAIN = "artifacts/specs/train/fgrpo-0.json"
ROLLOUT = "artifacts/specs/rollout/base-tiny-maze_test.json"


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """A workspace with its start model, and a copy in which both jobs ran undisturbed."""
    settings = {
        "data.maze_train.count": 50,  # so that the run crosses the ends of epochs
        "train.steps": 40,
        "rollout.n": 100,
        "rollout.max_new_tokens": 2000,  # so that there are two shards
        "runtime.sample_batch": 16,
        "runtime.checkpoint_seconds": 0,
    }
    ready = init(tmp_path_factory.mktemp("resume") / "ready", TINY_MAZE | settings)
    fgrpo("plan", cwd=ready)
    for spec in ("prepare/maze_train", "prepare/maze_test", "start/tiny"):
        run(ready, f"artifacts/specs/{spec}.json")
    undisturbed = shutil.copytree(ready, ready.with_name("undisturbed"))
    for spec in (TRAIN, ROLLOUT):
        run(undisturbed, spec)
    return ready, undisturbed


@pytest.fixture
def folder(folders, tmp_path):
    return shutil.copytree(folders[0], tmp_path / "copy")


def kill_when(folder, command, spec, reached):
    env = warm.with_command(ACTIVE)
    process = subprocess.Popen(["fgrpo", command, "--spec", spec], cwd=folder, env=env)
    try:
        while not reached():
            assert process.poll() is None, "the job ended before it could be killed"
            time.sleep(0.002)
    finally:
        process.kill()
        process.wait()
    assert_no_process_in(folder)
    assert outputs(folder, spec) == {}


def test_killed_training_ends_with_the_same_bytes(folders, folder):
    def logged(steps):
        logs = folder.glob(".work/train/*/*/scratch/log.jsonl")
        saved = any(folder.glob(".work/train/*/*/scratch/state/*/state.json"))
        return saved and any(log.read_bytes().count(b"\n") >= steps for log in logs)

    kill_when(folder, "train", TRAIN, lambda: logged(10))
    kill_when(folder, "train", TRAIN, lambda: logged(25))
    assert "Resuming after step" in run(folder, TRAIN)[0]
    assert outputs(folder, TRAIN) == outputs(folders[1], TRAIN)
    start = (folder / "artifacts/weights/base-tiny/model.safetensors").read_bytes()
    assert (
        folder / "artifacts/checkpoints/fgrpo-0/step-000040/model.safetensors"
    ).read_bytes() != start


@pytest.mark.full
def test_a_killed_rollout_ends_with_the_same_bytes(folders, folder):
    def pieces():
        return sorted(folder.glob(".work/rollout/*/*/scratch/pieces/*.parquet"))

    kill_when(folder, "rollout", ROLLOUT, lambda: len(pieces()) >= 5)
    damaged = next(piece for piece in pieces() if piece.stem == "48-63")
    damaged.write_bytes(damaged.read_bytes()[:200])
    whole = 16 * (len(pieces()) - 1)
    assert run(folder, ROLLOUT) == [f"Resuming with {whole} of 1,200 samples."]
    assert outputs(folder, ROLLOUT) == outputs(folders[1], ROLLOUT)
    assert len(outputs(folder, ROLLOUT)) == 2


def test_a_truncated_checkpoint_is_not_trusted(folders, folder):
    with pytest.raises(KeyboardInterrupt):
        run(folder, TRAIN, At(30, interrupt))
    _, newest = sorted(folder.glob(".work/train/*/*/scratch/state/*/*.safetensors"))
    newest.write_bytes(newest.read_bytes()[:-10])
    assert run(folder, TRAIN) == [
        "The checkpoint of step 30 is damaged; going back.",
        "Resuming after step 29.",
    ]
    assert outputs(folder, TRAIN) == outputs(folders[1], TRAIN)


@pytest.mark.full
def test_results_are_not_filed_under_settings_that_changed_meanwhile(folders, folder):
    def replan(gamma):
        edit(folder, {"runs.fgrpo.gamma": gamma})
        fgrpo("plan", cwd=folder)

    with pytest.raises(JobError, match="changed while it ran"):
        run(folder, TRAIN, At(5, lambda: replan(2.0)))
    assert outputs(folder, TRAIN) == {}
    replan(1.0)
    run(folder, TRAIN, At(1, interrupt))  # which would fire if it trained again
    assert outputs(folder, TRAIN) == outputs(folders[1], TRAIN)
