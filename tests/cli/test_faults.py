"""Kills, a full disk and damaged files. Each ends with the results of an undisturbed run."""

import os
import random
import resource
import subprocess
import sys
from itertools import cycle

import pytest

from commands import ACTIVE, BIN, ROOT, call, edit, fgrpo, repro, stale
from faults import BLOWS, assert_no_process_in, differing, results, under_fire
from job_runs import planned
from stored import unpack


@pytest.fixture
def folder(tmp_path):
    return unpack(tmp_path / "lab")


@pytest.mark.full
def test_kills_at_random_moments_change_no_byte(tmp_path):
    def fresh(name):
        folder = unpack(tmp_path / name)
        edit(folder, {"train.lr": 1e-3, "runs.grpo": {"gamma": 0}, "drift": {}})
        (folder / "artifacts/inputs/start/.keep").touch()  # the archive lacks this placeholder
        return folder

    assert "train@fgrpo-0" in repro(undisturbed := fresh("undisturbed"))
    rng, commands = random.Random(0), ["fgrpo run --jobs 2", "dvc repro"]
    blows = rng.sample(sorted(BLOWS), len(BLOWS))
    left = [(command, blow) for blow in blows for command in commands]
    # The first copy is under fire to its end. How many turns that takes depends on the machine,
    # so fresh copies get those that it had no room for.
    turns = cycle(left)
    for copy in range(2 * len(left)):
        dealt = set(under_fire(folder := fresh(f"lab{copy}"), turns, rng, most_files=30))
        assert repro(folder) == set()
        assert differing(folder, undisturbed) == set()
        turns = left = [turn for turn in left if turn not in dealt]
        if not left:
            break
    assert left == []


def test_a_job_whose_dvc_died_before_it_began_does_no_work(folder):
    spec = planned(folder, "train@fgrpo-0", {"train.steps": 99999})
    script = '(while kill -0 $$ 2>/dev/null; do sleep 0.05; done; exec "$0" train --spec "$1") &'
    subprocess.run(
        ["sh", "-c", script, BIN / "fgrpo", spec],
        cwd=folder,
        env=ACTIVE | {"DVC_STAGE": "train@fgrpo-0"},
        start_new_session=True,
        check=True,
    )
    assert_no_process_in(folder)
    assert not any(folder.glob(".work/train/*/*/scratch"))


def test_what_a_reward_function_started_ends_with_a_killed_command(tmp_path):
    (tmp_path / "r.py").write_text(
        "import subprocess\n"
        "def reward(response):\n"
        "    return float(subprocess.Popen(['sleep', '60']).poll() is None)\n"
    )
    code = (
        "import os, graders; judge = graders.grader(reward='r.py:reward');"
        "(verdict,) = judge.grade([graders.Attempt('p', 'custom', '', '{}', 'a')]);"
        "os._exit(7 if verdict.correct else 1)"
    )
    path = os.pathsep.join([str(ROOT / "tests"), *sys.path])
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=ACTIVE | {"PYTHONPATH": path}
    )
    assert done.returncode == 7
    assert_no_process_in(tmp_path)


@pytest.mark.full
def test_a_full_disk_is_named_and_the_same_command_then_finishes(folder):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    spec, before = planned(folder, "train@fgrpo-0", {"train.lr": 1e-3}), results(folder)
    command = [BIN / "fgrpo", "train", "--spec", spec]
    done = subprocess.run(command, cwd=folder, env=ACTIVE, preexec_fn=limit, capture_output=True)
    assert done.returncode == 1
    assert b"The disk is full" in done.stderr
    assert results(folder) == before
    fgrpo("train", "--spec", spec, cwd=folder)
    assert results(folder) != before


@pytest.mark.full
def test_damaged_files_are_named_or_come_back_from_the_cache(folder):
    before, lock = results(folder), folder / "dvc.lock"
    text = lock.read_text()
    lock.write_text(text[: text.index("deps:", len(text) // 2) + 2])
    assert "dvc.lock is damaged" in fgrpo("status", cwd=folder, status=2).stderr
    lock.write_text(text[: text.index("hash: md5", len(text) // 2) + 8])  # this one still parses
    assert "dvc.lock is damaged" in call("dvc", "repro", cwd=folder, status=255).stderr
    lock.unlink()
    for name in (
        "checkpoints/fgrpo-0/step-000003/model.safetensors",
        "rollouts/fgrpo-0-maze_test/shard-00000.parquet",
        "manifests/eval/fgrpo-0-maze_test.json",
    ):
        (folder / "artifacts" / name).write_bytes(before[f"artifacts/{name}"][:50])
    assert repro(folder) == {"compare"}
    for name in ("runtime.json", "compare/compare.json"):  # each version plans these anew
        del before[f"artifacts/specs/{name}"]
    assert results(folder).items() >= before.items()


@pytest.mark.full
def test_dvcs_list_of_running_jobs_is_mended_when_cut_short(folder):
    (folder / ".dvc/tmp").mkdir(exist_ok=True)
    (folder / ".dvc/tmp/rwlock").write_text('{"write": {')
    assert stale(folder) == {"compare"}
    call("dvc", "repro", "plan", cwd=folder)


@pytest.mark.parametrize("writes_before", [0, 1])  # fgrpo's own entry, then one that DVC makes
def test_a_kill_while_listing_a_job_does_not_stop_plain_dvc(folder, writes_before):
    edit(folder, {"train.lr": 1e-3})
    code = (
        "import itertools, json, os, types, dvc.rwlock;"
        "from fgrpo_cli.main import main;"
        f"dumps = itertools.chain([json.dump] * {writes_before}, [lambda *_: os._exit(9)]);"
        "dvc.rwlock.json = types.SimpleNamespace(**vars(json) | "
        "{'dump': lambda *args: next(dumps)(*args)});"
        "main()"
    )
    killed = subprocess.run([sys.executable, "-c", code, "run"], cwd=folder, env=ACTIVE)
    assert killed.returncode == 9
    assert_no_process_in(folder)
    call("dvc", "repro", "plan", cwd=folder)
