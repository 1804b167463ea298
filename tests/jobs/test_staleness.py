"""What a job was seen to read, and how it ran, decide whether its result is used again."""

import json
import os
import re
import sqlite3
import sys
from contextlib import closing

import polars as pl
import pytest

from commands import call, edit, fgrpo, stale
from fgrpo.errors import JobError
from fgrpo.files import files_under, remove, write_text
from fgrpo.jobs.clean import Cleanup
from fgrpo.jobs.driver import Driver
from fgrpo.jobs.run import watch
from fgrpo.jobs.store.manifest import outdated_graders
from fgrpo.jobs.workspace import Workspace
from job_runs import (
    At,
    Counted,
    do,
    flat_weights,
    interrupt,
    last_checkpoint,
    planned,
    run,
    steps,
    worked,
)
from stored import WITH_REWARD, unpack

TRAIN, EVAL, ROLLOUT = "train@grpo-0", "eval@base-tiny-grids", "rollout@base-tiny-grids"
READS_RULES = "def r(response):\n    return response.count('R') > int(open('rules.json').read())\n"
TWIN = {"runs.twin": {"checkpoint_steps": 2, "warmup_steps": 0}}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = unpack(tmp_path / "lab", WITH_REWARD.with_name("0.2.0.tar.xz"))
    edit(folder, {"benchmarks": ["grids"], "extra": {}, "train.steps": 2})
    (folder / "reward.py").write_text(READS_RULES)
    (folder / "rules.json").write_text("0")
    monkeypatch.chdir(folder)
    monkeypatch.setattr(watch, "LOOK_SECONDS", 0)
    monkeypatch.setattr(watch, "LOOK_SHARE", float("inf"))
    return folder


def why(folder, name, settings=None):
    plan = Workspace(folder).plan(settings)
    return plan.store.why_stale(plan.job(*name.split("@")))


def correct(folder):
    return pl.read_csv(folder / "artifacts/evals/base-tiny-grids/counts.csv")["correct"].sum()


def test_a_file_that_the_reward_opens_makes_runs_and_their_twins_stale(folder):
    assert worked(folder, TRAIN, {}) == 2
    lenient = steps(folder, "grpo-0")
    (folder / "rules.json").write_text("99")
    assert why(folder, TRAIN) == "rules.json changed"
    assert worked(folder, "train@twin-0", TWIN) == 2
    assert worked(folder, TRAIN, {}) == 0  # it copies the twin, with what that read
    assert steps(folder, "grpo-0")["reward"].sum() == 0 < lenient["reward"].sum()
    (folder / "rules.json").write_text("0")
    assert worked(folder, TRAIN, {}) == 0
    assert steps(folder, "grpo-0").equals(lenient)


def test_a_stopped_run_resumes_only_with_what_it_read(folder):
    with pytest.raises(KeyboardInterrupt):
        do(folder, TRAIN, {"train.steps": 3, "runtime.checkpoint_seconds": 1e9}, At(3, interrupt))
    (row,) = [row for row in Driver(Workspace(folder), {}).status() if row["job"] == TRAIN]
    assert (row["activity"], row["step"], row["total"]) == ("interrupted", 2, 3)
    (folder / "rules.json").write_text("99")
    assert worked(folder, TRAIN, {}) == 3
    (folder / "rules.json").write_text("0")
    assert worked(folder, TRAIN, {}) == 1
    (folder / "reward.py").rename(folder / "renamed.py")
    assert worked(folder, TRAIN, {"data.grids.reward": "renamed.py:r"}) == 0


def test_a_run_outlives_a_cache_that_its_reward_read_and_later_filled(folder):
    code = "import os\nopen('cache.txt').read()\ndef r(response):\n"
    code += "    if os.path.exists('.work/miss'): open('cache.txt', 'a').write('.')\n    return 1\n"
    (folder / "reward.py").write_text(code)
    (folder / "cache.txt").touch()
    do(folder, TRAIN, {}, At(1, (folder / ".work/miss").touch))
    assert (folder / "cache.txt").read_text()
    remove(folder / ".work")  # as in a clone
    (folder / "cache.txt").unlink()
    assert why(folder, TRAIN) is None


def test_a_released_run_is_not_trained_again_once_an_edit_to_its_data_is_undone(tmp_path):
    folder = unpack(tmp_path / "lab", WITH_REWARD.with_name("0.2.0.tar.xz"))
    text = (path := folder / "grids.jsonl").read_text()
    for data, expected in ((text.partition("\n")[2], 4), (text, 0)):
        path.write_text(data)
        do(folder, "prepare@grids")
        assert worked(folder, TRAIN, {}) == expected
    with Cleanup(Workspace(folder), results=True, checkpoints=False) as cleanup:
        assert [one.reason for one in cleanup.found] == ["result, other settings"]


def test_equal_files_in_two_folders_are_not_twins(folder):
    for name, sign in (("a", 1), ("b", -1)):
        write_text(folder / name / "utils.py", f"SIGN = {sign}\n")
        code = "import utils\ndef r(response):\n    return utils.SIGN > 0\n"
        write_text(folder / name / "reward.py", code)
        assert worked(folder, TRAIN, {"data.grids.reward": f"{name}/reward.py:r"}) == 2
    assert steps(folder, "grpo-0")["reward"].sum() == 0


@pytest.mark.full
@pytest.mark.parametrize("name", ["reward.py", "rules.json"])
def test_an_edit_during_training_fails_the_job_and_costs_only_the_steps_after_it(folder, name):
    class Editing(Counted):
        def progress(self, done, total, figures):
            if done == 1:
                (folder / name).write_text(text.replace("0", "99").replace(">", "<"))

    text, settings = (folder / name).read_text(), {"runtime.checkpoint_seconds": 0}
    with pytest.raises(JobError, match=f"{name} changed while train@grpo-0 ran"):
        do(folder, TRAIN, settings | {"train.steps": 3}, Editing())
    (folder / name).write_text(text)
    assert worked(folder, TRAIN, {}) in (2, 3)  # the first step is saved in the background
    resumed = steps(folder, "grpo-0")
    remove(folder / ".work")
    run(folder, planned(folder, TRAIN), forced=True)
    assert steps(folder, "grpo-0").equals(resumed)


def test_a_model_that_is_replaced_and_put_back_fails_the_job(folder):
    def swap():
        weights.rename(away := folder / "away")
        away.rename(weights)

    weights = folder / "model/model.safetensors"
    with pytest.raises(JobError, match="model changed while rollout"):
        do(folder, ROLLOUT, {"rollout.seed": 1}, At(0, swap))
    assert worked(folder, ROLLOUT, {}) == 6 * 8

    spec = planned(folder, ROLLOUT, {"rollout.seed": 2})
    (folder / "model/chat_template.jinja").write_text("{{ messages[0].content }}")
    with pytest.raises(JobError, match="model has changed since rollout"):
        run(folder, spec)


def test_a_folder_of_reward_inputs_is_read_through_its_links(folder):
    write_text(folder / "elsewhere/table.md", "1")
    write_text(folder / "tables/config.json", "{}")  # which does not make it a model
    (folder / "tables/link").symlink_to(folder / "elsewhere")
    (folder / "elsewhere/circle").symlink_to(folder / "tables")
    do(folder, EVAL, {"data.grids.reward_inputs": ["tables"]})
    assert why(folder, EVAL) is None
    (folder / "elsewhere/table.md").write_text("2")
    assert why(folder, EVAL) == "tables changed"


def test_reading_a_database_among_the_reward_inputs_is_no_change(folder):
    (folder / "tables").mkdir()
    with closing(sqlite3.connect(folder / "tables/golds.db")) as database:
        database.executescript("pragma journal_mode=wal; create table t(x)")
    (folder / "reward.py").write_text(
        "import os, sqlite3\ngolds = sqlite3.connect('tables/golds.db')\ndef r(response):\n"
        "    os.listdir('tables')\n    return not golds.execute('select * from t').fetchall()\n"
    )
    do(folder, EVAL, {"data.grids.reward_inputs": ["tables"]})
    assert (correct(folder), why(folder, EVAL)) == (48, None)


@pytest.mark.full
def test_timeouts_are_graded_again_until_two_gradings_agree(folder, monkeypatch):
    stalls = "    if os.environ['BUSY'] and response == 'RDDDDR':\n        time.sleep(600)\n"
    (folder / "reward.py").write_text(f"import os, time\ndef r(response):\n{stalls}    return 1\n")
    edit(folder, {"grading.timeout": 1})

    def graded(busy):
        monkeypatch.setenv("BUSY", busy)
        worked(folder, EVAL, {})
        return correct(folder), why(folder, EVAL)

    assert [graded("1"), graded("1")] == [(46, "timeouts or errors to grade again: 2"), (46, None)]
    edit(folder, {"grading.memory_gb": 5})
    assert [graded("1"), graded("")] == [(46, "timeouts or errors to grade again: 2"), (48, None)]


def test_a_dtype_that_is_asked_for_counts_and_auto_accepts_any(folder):
    counts = [worked(folder, TRAIN, {"runtime.dtype": d}) for d in ("bfloat16", "float32")]
    assert counts == [2, 2]
    assert why(folder, TRAIN, {"runtime.dtype": "auto"}) is None
    assert why(folder, TRAIN, {"runtime.dtype": "bfloat16"}) == "made in float32"
    assert worked(folder, TRAIN, {"runtime.dtype": "bfloat16"}) == 0
    second = flat_weights(last_checkpoint(folder, "grpo-0"))
    assert worked(folder, "train@twin-0", TWIN | {"runtime.dtype": "float32"}) == 0
    assert worked(folder, TRAIN, {"runtime.dtype": "auto", "train.steps": 3}) == 1
    assert flat_weights(folder / "artifacts/checkpoints/grpo-0/step-000002").equal(second)
    assert why(folder, TRAIN, {"runtime.dtype": "float32"}) == "made in bfloat16+float32"


@pytest.mark.full
def test_an_upgraded_package_grades_again_and_is_named_beside_the_run(folder, monkeypatch):
    def install(version):
        metadata = f"Metadata-Version: 2.1\nName: judge\nVersion: {version}\n"
        write_text(site / "judge-1.dist-info/METADATA", metadata)

    write_text((site := folder.parent / "site") / "judge.py", "LEAST = 0\n")
    install("1.0")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(site), *sys.path[1:]]))
    (folder / "reward.py").write_text(f"import judge\n{READS_RULES}")
    for name in (TRAIN, EVAL):
        worked(folder, name, {})
    install("2.0")
    assert (why(folder, TRAIN), why(folder, EVAL)) == (None, "judge changed")
    assert outdated_graders(folder, "grpo-0") == "trained with judge 1.0"
    assert worked(folder, "train@twin-0", TWIN) == 2


def test_sampling_that_stops_early_is_graded_again_and_keeps_its_samples(folder):
    (folder / "rules.json").write_text("99")
    do(folder, ROLLOUT, {"rollout.seed": 1, "rollout.stop_after_correct": 1})
    (folder / "rules.json").write_text("0")
    assert why(folder, ROLLOUT) == "rules.json changed"
    assert worked(folder, ROLLOUT, {}) == 0
    assert len(pl.read_parquet(folder / "artifacts/rollouts/base-tiny-grids")) < 6 * 8


def test_an_unchecked_servers_samples_count_only_while_it_is_named(folder):
    path, url = folder / "artifacts/manifests/rollout/base-tiny-grids.json", "http://127.0.0.1:1/v1"
    manifest = json.loads(path.read_text())
    manifest["details"]["unchecked_server"] = url
    path.write_text(json.dumps(manifest))
    assert why(folder, ROLLOUT, {"runtime.servers.base-tiny.url": url}) is None
    assert why(folder, ROLLOUT) == "from an unchecked server"
    assert worked(folder, ROLLOUT, {"rollout.n": 9}) == 6 * 9


@pytest.mark.full
def test_plain_dvc_sees_what_was_read_and_a_forced_run_trains(folder):
    def repro(*args):
        said = call("dvc", "repro", *args, cwd=folder)
        return set(re.findall(r"Running stage '(?!plan)(.+)'", said.stdout)), said.stderr

    edit(folder, TWIN)
    assert repro("train")[0] == {"overlap", TRAIN, "train@twin-0"}
    lenient = steps(folder, "grpo-0")
    assert repro("train")[0] == set()
    assert "Continuing" not in repro("-s", "-f", TRAIN)[1]
    (folder / "rules.json").write_text("99")
    assert repro(TRAIN)[0] == {TRAIN}
    assert steps(folder, "grpo-0")["reward"].sum() == 0
    (folder / "rules.json").write_text("0")
    assert repro("train")[0] == set()
    assert steps(folder, "grpo-0").equals(lenient)
    assert not {TRAIN, "train@twin-0"} & stale(folder)


@pytest.mark.full
def test_what_is_set_aside_outlives_dvcs_cache_under_symbolic_links(folder):
    call("dvc", "config", "cache.type", "symlink", cwd=folder)
    fgrpo("train", "--name", "grpo", "--steps", "3", cwd=folder)
    assert all(file.is_symlink() for file in files_under(folder / "artifacts/checkpoints"))
    edit(folder, {"runs.grpo.lr": 1e-3})
    fgrpo("plan", cwd=folder)
    remove(folder / ".dvc/cache")  # as `dvc gc` does to what dvc.lock no longer names
    edit(folder, {"runs.grpo.lr": 3e-3, "runs.grpo.steps": 4})
    said = fgrpo("train", cwd=folder).stderr
    assert "Resuming after step 3." in said
