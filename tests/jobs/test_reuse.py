"""Never a stale result, and never training or sampling again for an edit that cannot change it."""

import os
from dataclasses import replace

import polars as pl
import pytest

from commands import edit
from fgrpo import files
from fgrpo.errors import InputError, JobError
from fgrpo.files import Checksums, link
from fgrpo.jobs.plan import Plan
from fgrpo.jobs.specs.base import written
from fgrpo.jobs.store.keys import write_keys
from fgrpo.jobs.store.locks import sweep
from fgrpo.jobs.store.manifest import outdated_graders, read_manifest, trained_with
from fgrpo.jobs.targets import expanded, with_steps
from fgrpo.jobs.workspace import Workspace
from fgrpo.tasks.registry import TASKS
from job_runs import (
    At,
    Counted,
    do,
    flat_weights,
    interrupt,
    last_checkpoint,
    outputs,
    run,
    steps,
    worked,
)
from stored import WITH_REWARD, unpack

TRAIN, ROLLOUT = "train@fgrpo-0", "rollout@base-tiny-maze_test"
HARDER = "def rights(text):\n    return text.count('R') - 2\n"


def changed(folder):
    """The jobs whose spec is not the one that their result was made with."""
    jobs = Plan(Workspace(folder).params(), folder).jobs[:-1]
    made = {job.name: read_manifest(folder / job.manifest)["spec"] for job in jobs}
    return {job.name for job in jobs if made[job.name] != written(job)}


def specs(folder):
    return {job.name: job.text() for job in Workspace(folder).plan().jobs[:-1]}


def differing(folder, before):
    return {name for name, text in specs(folder).items() if text != before[name]}


def stages(names):
    return {name.partition("@")[0] for name in names}


@pytest.fixture
def released(tmp_path):
    return unpack(tmp_path / "lab", WITH_REWARD)


def test_a_released_workspace_is_at_most_graded_again(released):
    assert stages(changed(released)) <= {"eval"}


@pytest.mark.parametrize(
    ("settings", "rerun"),
    [
        ({"grading.timeout": 60}, {"eval"}),
        ({"grading.memory_gb": 8}, {"eval"}),
        ({"data.grids.threshold": 0.7}, {"eval"}),
        ({"data.grids.reward": "reward.py:r", "data.grids.file": "./grids.jsonl"}, set()),
        ({"models.tiny.source": "model/"}, set()),
        # Beside a reward, a file may hold rows of a built-in task.
        ({"data.grids.loose": True}, {"train", "select", "eval"}),
        ({"runs.grpo.lora_alpha": 4, "train.eval_steps": 3, "train.eval_samples": 5}, set()),
        ({"data.grids.reward_range": [-1, 1]}, {"train", "select", "eval"}),
        ({"train.ds_positive": 0.1}, {"train", "select"}),
    ],
)
def test_only_settings_that_act_are_in_a_key(released, settings, rerun):
    plan = Workspace(released).plan()
    write_keys(plan.jobs, plan.store)  # a newer grader has outdated the stored evaluations' specs
    before = specs(released)
    edit(released, settings)
    assert stages(differing(released, before)) == rerun


def test_a_models_papers_are_no_part_of_it_and_its_template_is(released):
    before = specs(released)
    (released / "model/README.md").write_text("Reworded.")
    (released / "model/LICENSE").write_text("MIT")
    assert specs(released) == before
    (released / "model/chat_template.jinja").write_text("{{ messages[0].content }}")
    assert differing(released, before) == {"start@tiny"}


def test_editing_an_import_is_seen_in_a_released_workspace_and_can_be_undone(released):
    before, helper = specs(released), (released / "helper.py").read_text()
    (released / "helper.py").write_text(HARDER)
    assert stages(differing(released, before)) == {"train", "select", "eval"}
    (released / "helper.py").write_text(helper)
    assert specs(released) == before


def test_a_rewards_listed_files_are_in_its_key_and_its_log_is_not(released):
    files.write_text(released / "tables/least.json", "1")
    edit(released, {"data.grids.reward_inputs": ["tables"]})
    before = specs(released)
    (released / "reward.log").write_text("called")
    assert specs(released) == before
    (released / "tables/least.json").write_text("2")
    evaluations = {f"eval@{policy}-grids" for policy in ("base-tiny", "grpo-0", "grpo-0-s2")}
    assert differing(released, before) == {"train@grpo-0", "select@grpo-0-s2", *evaluations}


@pytest.mark.parametrize(
    ("data", "path", "cause"),
    [
        ("grids", "absent.json", "there is no"),
        ("grids", "data", "holds outputs of this workspace"),
        ("grids", "artifacts/steps", "is an output of this workspace"),
        ("sums", "helper.py", "goes with reward or shaping"),
    ],
)
def test_a_reward_input_that_cannot_be_tracked_is_refused(released, data, path, cause):
    edit(released, {f"data.{data}.reward_inputs": [path]})
    with pytest.raises(InputError, match=rf"data\.{data}\.reward_inputs: .*{cause}"):
        changed(released)


@pytest.mark.full
def test_a_clone_knows_what_a_released_checksum_stands_for(released):
    do(released, "train@grpo-0", {"train.steps": 5})
    before = specs(released)
    for lost in ("artifacts/upgrade.json", "artifacts/specs", ".work"):
        files.remove(released / lost)
    assert specs(released) == before
    (released / "artifacts/upgrade.json").unlink()
    (released / "helper.py").write_text(HARDER)
    assert "train@grpo-0" in changed(released)


def test_a_job_that_was_not_planned_again_does_not_mix_two_rewards(released):
    assert worked(released, "train@grpo-0", {"train.steps": 5, "grading.timeout": 30}) == 1
    (released / "helper.py").write_text(HARDER)
    run(released, "artifacts/specs/train/grpo-0.json", report := Counted(), forced=True)
    assert report.worked == 5
    assert "train@grpo-0" not in changed(released)
    assert steps(released, "grpo-0")["reward"][0] < 0.9


@pytest.mark.full
def test_a_forced_run_has_the_present_timeout_though_its_spec_has_the_old(released):
    files.remove(released / "artifacts/runs")
    stalls = "import time\ndef r(response):\n    time.sleep(0.3)\n    return True\n"
    (released / "slow.py").write_text(stalls)
    settings = {"data.grids.reward": "slow.py:r", "train.steps": 1, "train.prompts": 1}
    with pytest.raises(KeyboardInterrupt):
        do(released, "train@grpo-0", settings | {"train.group_size": 2}, At(0, interrupt))
    with pytest.raises(JobError, match="timed out on 2 of 2"):
        do(released, "train@grpo-0", {"grading.timeout": 0.05})
    records = map(read_manifest, released.glob(".work/train/grpo-0/*/record.json"))
    (manifest,) = (record for record in records if record["spec"]["train"]["steps"] == 1)
    assert (manifest["spec"]["judging"]["timeout"], manifest["grading"]["timeout"]) == (9, 0.05)


@pytest.mark.full
def test_a_corrected_grader_grades_again_and_is_named(released, monkeypatch):
    before = specs(released)
    for name, task in TASKS.items():  # beside a reward, every task's grader counts
        monkeypatch.setitem(TASKS, name, replace(task, version=1))
    assert outdated_graders(released, "grpo-0") is None
    monkeypatch.setitem(TASKS, "custom", replace(TASKS["custom"], version=7))
    assert stages(differing(released, before)) == {"eval"}
    assert outdated_graders(released, "grpo-0") == "trained with version 1 of the custom grader"
    assert worked(released, "train@grpo-0", {"train.steps": 5}) == 1
    twin = {"runs.twin": {"checkpoint_steps": 2, "warmup_steps": 0}}
    assert worked(released, "train@twin-0", twin) == 5
    assert trained_with(released, "grpo-0")["custom grader"] == "version 1"
    assert trained_with(released, "twin-0")["custom grader"] == "version 7"


def test_a_link_is_not_hashed_again_and_a_users_file_is_never_trusted(tmp_path, monkeypatch):
    hashed, real = [], files._sha256
    monkeypatch.setattr(Checksums, "REMEMBER_FROM_BYTES", 0)
    monkeypatch.setattr(files, "_sha256", lambda path: hashed.append(path) or real(path))
    (file := tmp_path / "weights").write_text("one")
    checksum, strict = Checksums(tmp_path / "memory"), Checksums(tmp_path / "memory", strict=True)
    first = checksum(file)
    link(file, tmp_path / "linked")
    assert (checksum(tmp_path / "linked"), checksum(file), len(hashed)) == (first, first, 1)
    assert strict(file) == first
    stat = file.stat()
    while file.stat().st_ctime_ns == stat.st_ctime_ns:
        file.write_text("two")
        os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert strict(file) != first


def test_a_run_that_sets_its_epochs_does_not_inherit_steps(lab):
    do(folder := lab(), TRAIN, {"runs.fgrpo.epochs": 1, "train.prompts": 50})
    assert len(steps(folder)) == 4


@pytest.mark.full
def test_training_goes_on_from_the_furthest_step_whichever_way_steps_moved(lab):
    folder, fresh = lab(), lab()
    assert [worked(folder, TRAIN, {"train.steps": n}) for n in (6, 3, 8, 6)] == [6, 3, 2, 0]
    assert worked(folder, TRAIN, {"train.steps": 7, "train.lr": 2e-4}) == 7
    assert worked(folder, TRAIN, {"train.steps": 9, "train.lr": 1e-4}) == 1
    do(fresh, TRAIN, {"train.steps": 9})
    spec = "artifacts/specs/train/fgrpo-0.json"
    assert outputs(folder, spec) == outputs(fresh, spec)


@pytest.mark.parametrize(("end", "trained"), [(7, 0), (6, 0), (9, 2)])
def test_a_stopped_run_can_be_made_to_end_there(lab, end, trained):
    folder, fresh = lab(), lab()
    settings = {"train.checkpoint_steps": 2, "train.keep_checkpoints": 2}
    settings |= {"runtime.checkpoint_seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        do(folder, TRAIN, settings | {"train.steps": 1000}, At(7, interrupt))
    on_the_way = sorted(path.name for path in folder.glob(".work/train/*/*/outputs/checkpoints/*"))
    assert on_the_way == ["step-000004", "step-000006"]
    assert worked(folder, TRAIN, {"train.steps": end}) == trained
    do(fresh, TRAIN, settings | {"train.steps": end})
    spec = "artifacts/specs/train/fgrpo-0.json"
    assert outputs(folder, spec) == outputs(fresh, spec)


def test_a_kept_checkpoint_ends_a_shorter_run(lab):
    do(folder := lab(), TRAIN, {"train.steps": 6, "train.checkpoint_steps": 2})
    fourth, metrics = (
        flat_weights(folder / "artifacts/checkpoints/fgrpo-0/step-000004"),
        steps(folder),
    )
    assert worked(folder, TRAIN, {"train.steps": 4}) == 0
    assert flat_weights(last_checkpoint(folder)).equal(fourth)
    assert steps(folder).equals(metrics.head(4))
    assert worked(folder, TRAIN, {"train.steps": 7}) == 1


@pytest.mark.parametrize("asked", ["before", "after", "in a fresh workspace"])
def test_the_end_of_a_shorter_run_is_kept(lab, asked):
    folder, listed = lab(), {"extra.steps.fgrpo-0-s3": {"policy": "fgrpo-0", "step": 3}}
    do(folder, TRAIN, listed if asked == "before" else {})
    third = flat_weights(last_checkpoint(folder))
    if asked == "in a fresh workspace":
        edit(folder := lab(), listed)
    do(folder, TRAIN, {"train.steps": 5})
    sweep(folder, lambda manifest: True)
    do(folder, "select@fgrpo-0-s3", listed)
    assert flat_weights(folder / "artifacts/weights/fgrpo-0-s3").equal(third)


def test_an_unfinished_run_is_evaluated_without_being_finished(lab):
    settings = {"train.steps": 1000, "train.checkpoint_steps": 2, "seeds": [0, 1]}
    with pytest.raises(KeyboardInterrupt):
        do(folder := lab(), TRAIN, settings, At(9, interrupt))
    workspace = Workspace(folder)
    names = expanded(workspace, ["base", "fgrpo:all"], {})
    assert names == ["base", "fgrpo:4", "fgrpo:6", "fgrpo:8"]
    with pytest.raises(InputError, match=r"at step 2\. It kept the steps 4, 6, 8"):
        with_steps(workspace, ["fgrpo:2"], {})
    edit(folder, with_steps(workspace, ["fgrpo:4"], {}))
    assert list(workspace.params().extra.steps) == ["fgrpo-0-s4"]

    def needs_training():
        plan = Plan(workspace.params(), folder)
        return "train" in stages(j.name for j in plan.with_ancestors([plan.job(*select)]))

    select = ("select", "fgrpo-0-s4")
    assert not needs_training()
    with pytest.raises(KeyboardInterrupt):
        do(folder, TRAIN, {}, At(14, interrupt))
    do(folder, "@".join(select))
    do(fresh := lab(), TRAIN, {"train.steps": 4})
    weights = flat_weights(folder / "artifacts/weights/fgrpo-0-s4")
    assert weights.equal(flat_weights(last_checkpoint(fresh)))
    edit(folder, {"models.tiny.warm_start.steps": 7})
    assert needs_training()


def test_sampling_goes_on_from_the_most_samples_whatever_came_between(lab):
    folder, problems = lab(), 12
    edits = [{"n": 8}, {"n": 2}, {"n": 12}, {"temperature": 0.5}, {"temperature": 1.0, "n": 13}]
    drawn = [worked(folder, ROLLOUT, {f"rollout.{k}": v for k, v in e.items()}) for e in edits]
    assert drawn == [problems * n for n in (8, 0, 4, 12, 1)]
    with pytest.raises(KeyboardInterrupt):
        settings = {"rollout.seed": 1, "rollout.n": 8, "runtime.sample_batch": 16}
        do(folder, ROLLOUT, settings, At(32, interrupt))
    assert worked(folder, ROLLOUT, {"rollout.n": 4}) == (problems - 4) * 4
    do(fresh := lab(), ROLLOUT, {"rollout.seed": 1, "rollout.n": 4})
    shard = "artifacts/rollouts/base-tiny-maze_test/shard-00000.parquet"
    ours, theirs = (pl.read_parquet(f / shard).drop("logprob") for f in (folder, fresh))
    assert ours.equals(theirs)
