"""What a released version stored stays usable. If one of these fails, mend the code."""

import json
import re

import pytest
from transformers import AutoModelForCausalLM

from commands import call, edit, fgrpo, repro, rows, stale
from fgrpo.jobs.store.manifest import FORMAT
from job_runs import do, steps
from stored import ARCHIVES, WITH_EPISODES, WITH_REWARD, unpack


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.name)
def folder(request, tmp_path):
    return unpack(tmp_path / "lab", request.param)


def flat(value):
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [leaf for part in parts for leaf in flat(part)]
    return [value]


@pytest.mark.parametrize(
    "archive", ARCHIVES + WITH_EPISODES, ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_no_stored_job_is_stale_and_compare_gives_the_stored_numbers(tmp_path, archive):
    folder = unpack(tmp_path, archive)
    assert stale(folder) == {"compare"}
    expected = json.loads((folder / "expected.json").read_text())
    found = rows("compare", "base", "fgrpo", cwd=folder)
    assert any(row["value"] > 0 for row in expected)
    for now, then in zip(found, expected, strict=True):
        assert flat([now[key] for key in then]) == pytest.approx(flat(then))


def test_a_corrected_grader_grades_again_and_neither_trains_nor_samples(tmp_path):
    folder = unpack(tmp_path, WITH_REWARD.with_name("0.2.0.tar.xz"))
    assert {name.partition("@")[0] for name in stale(folder)} == {"eval", "compare"}
    key = next(folder.glob("artifacts/evals/base-*")).name
    before = (counts := folder / "artifacts/evals" / key / "counts.csv").read_text()
    assert do(folder, f"eval@{key}") == []
    assert counts.read_text() == before


@pytest.mark.full
def test_dvc_reruns_nothing_and_makes_the_report(folder):
    assert repro(folder) == {"compare"}
    assert (folder / "artifacts/compare/report.html").exists()
    (folder / "artifacts/manifests/drift/.keep").unlink()  # as in a clone, after `dvc pull`
    assert stale(folder) == set()


def test_the_weights_load_and_more_steps_continue_the_run(folder):
    weights = folder / "artifacts/weights/fgrpo-0"
    _, found = AutoModelForCausalLM.from_pretrained(weights, output_loading_info=True)
    assert not found["missing_keys"]
    before = steps(folder)
    notes = do(folder, "train@fgrpo-0", {"train.steps": 5})
    assert "Resuming after step 3." in notes
    assert len(steps(folder)) == 5
    assert steps(folder).select(before.columns).head(3).equals(before)


@pytest.mark.parametrize("command", [["plan"], ["compare", "base", "fgrpo"]])
def test_a_newer_format_is_refused_and_left_alone(tmp_path, command):
    manifest = unpack(tmp_path) / "artifacts/manifests/train/fgrpo-0.json"
    manifest.write_text(newer := json.dumps({"format": FORMAT + 1}))
    said = fgrpo(*command, cwd=tmp_path, status=2).stderr
    assert f"has format {FORMAT + 1}, and this fgrpo reads up to {FORMAT}. Upgrade" in said
    assert manifest.read_text() == newer


@pytest.mark.full
def test_dvc_keeps_a_released_run_with_a_reward_until_what_it_imports_changes(tmp_path):
    folder = unpack(tmp_path, WITH_REWARD)
    edit(folder, {"grading.timeout": 30, "data.grids.reward": "reward.py:r"})
    said = call("dvc", "repro", "rollout", "rollout_base", "rollout_step", cwd=folder).stdout
    assert re.findall(r"Running stage '(?!plan)(.+)'", said) == []

    (folder / "helper.py").write_text("def rights(text):\n    return 0\n")
    call("dvc", "repro", "-s", "-f", "train@grpo-0", cwd=folder)
    assert steps(folder, "grpo-0")["reward"].to_list() == [0] * 4
    assert {"train@grpo-0", "eval@grpo-0-grids"} & stale(folder) == {"eval@grpo-0-grids"}


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.name)
def test_a_stored_run_with_a_reward_is_not_trained_or_sampled_again(tmp_path, archive):
    folder = unpack(tmp_path, WITH_REWARD.with_name(archive.name))
    assert {job.partition("@")[0] for job in stale(folder)} <= {"eval", "overlap", "compare"}
