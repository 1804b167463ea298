"""What was made from a checkpoint goes stale when training again gives other weights."""

import hashlib
import re

import pytest

from commands import call, edit, fgrpo, stale
from fgrpo.files import remove
from fgrpo.jobs.plan import Plan
from fgrpo.jobs.scheduler.loop import predecessors
from fgrpo.jobs.workspace import Workspace
from job_runs import flat_weights, last_checkpoint, worked
from stored import WITH_REWARD, unpack

PARENT, CHILD = "train@grpo-0", "train@fgrpo-0"
READERS = ("select@grpo-0-s2", CHILD, "select@fgrpo-0-s1")
SETTINGS = {
    "runs.fgrpo": {"start_from": "grpo:2", "steps": 1},
    "extra.steps.grpo-0-s2": {"policy": "grpo-0", "step": 2},
    "extra.steps.fgrpo-0-s1": {"policy": "fgrpo-0", "step": 1},
}
OTHER_ROUNDING = {"runtime.dtype": "bfloat16"}


def unfinished(folder):
    plan = Plan(Workspace(folder).params(), folder)
    return [name for name in READERS if plan.store.why_stale(plan.job(*name.split("@")))]


@pytest.fixture
def folder(lab):
    edit(folder := lab(), SETTINGS)
    for name in (PARENT, *READERS):
        worked(folder, name, {})
    return folder


def test_other_weights_reach_every_reader_and_the_same_weights_none(folder):
    assert worked(folder, PARENT, {}) == 3
    assert worked(folder, PARENT, {"runs.grpo.steps": 4}) == 1
    assert unfinished(folder) == []

    weights = [folder / "artifacts/weights" / name for name in ("grpo-0-s2", "fgrpo-0-s1")]
    before = [flat_weights(path) for path in weights]
    assert worked(folder, PARENT, OTHER_ROUNDING) == 4
    assert unfinished(folder) == list(READERS)
    plan = Plan(Workspace(folder).params(), folder)
    assert plan.job("train", "fgrpo-0") in plan.upstream(plan.job("select", "fgrpo-0-s1"))

    assert [worked(folder, name, {"runtime.dtype": "auto"}) for name in READERS] == [0, 1, 0]
    assert unfinished(folder) == []
    assert not any(flat_weights(path).equal(old) for path, old in zip(weights, before, strict=True))
    assert flat_weights(weights[1]).equal(flat_weights(last_checkpoint(folder)))


def test_a_reader_waits_for_its_run_only_if_that_is_to_run_too(folder):
    plan = Plan(Workspace(folder).params(), folder)
    parent, child = (plan.job(*name.split("@")) for name in (PARENT, CHILD))
    assert predecessors([parent, child], plan, lambda job: [])[CHILD] == {PARENT}
    assert predecessors([child], plan, lambda job: [])[CHILD] == set()


def test_a_checkpoint_that_is_gone_or_damaged_leaves_its_readers_alone(folder):
    remove(folder / ".work")
    remove(damaged := last_checkpoint(folder) / "model.safetensors")
    damaged.write_text("damaged")
    assert unfinished(folder) == [CHILD]  # whose own output that is


@pytest.mark.full
def test_dvc_and_the_commands_see_a_forced_run(tmp_path):
    def repro():
        said = call("dvc", "repro", "train", "select_step", cwd=folder).stdout
        return set(re.findall(r"Running stage '(?!plan)(.+)'", said))

    def reward(least):
        """Another program reads it, so it is in no key."""
        (folder / "least").write_text(str(least))

    folder = unpack(tmp_path, WITH_REWARD)
    (folder / "helper.py").write_text(
        "import subprocess\nLEAST = int(subprocess.check_output(['cat', 'least']))\n"
        "def rights(text):\n    return text.count('R') - LEAST\n"
    )
    edit(folder, {"runs.child": {"start_from": "grpo:2", "steps": 1}, "benchmarks": ["grids"]})
    readers = {"train@child-0", "select@grpo-0-s2"}
    reward(0)
    repro()

    reward(2)
    call("dvc", "repro", "-s", "-f", PARENT, cwd=folder)
    assert repro() == {"train@child-0", "select_step@grpo-0-s2"}
    assert not readers & stale(folder)

    reward(1)
    log = folder / "artifacts/steps/grpo-0.csv"
    name = hashlib.md5(log.read_bytes()).hexdigest()
    for lost in (log, folder / ".dvc/cache/files/md5" / name[:2] / name[2:]):
        lost.unlink()
    said = fgrpo("train", cwd=folder).stderr
    assert "train@child-0 (input changed)" in said
    assert readers & stale(folder) == {"select@grpo-0-s2"}
