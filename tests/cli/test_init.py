import subprocess

import pytest

from commands import ROOT, call, fgrpo, stale


@pytest.mark.parametrize("place", ["own repository", "inside a repository", "ignored folder"])
def test_a_workspace_works_in_any_relation_to_git(tmp_path, place):
    folder = tmp_path / "lab"
    subprocess.run(
        ["git", "init", "-q", folder if place == "own repository" else tmp_path], check=True
    )
    if place == "ignored folder":
        (tmp_path / ".gitignore").write_text("lab/\n")
    fgrpo("init", folder, cwd=tmp_path)
    assert "compare" in stale(folder)


def test_switching_presets_needs_force_and_keeps_the_old_settings(tmp_path):
    (tmp_path / "params.yaml").write_text("mine: 1\n")
    (tmp_path / ".gitignore").write_text("secret")
    assert "--force" in fgrpo("init", "--preset", "small-llm", cwd=tmp_path, status=2).stderr
    assert not (tmp_path / "dvc.yaml").exists()

    fgrpo("init", "--preset", "small-llm", "--force", cwd=tmp_path)
    assert (tmp_path / "params.yaml.bak").read_text() == "mine: 1\n"
    assert (tmp_path / ".gitignore").read_text().startswith("secret\n/artifacts/\n")
    assert "prepare@sums_train" in stale(tmp_path / "data")


def test_dvc_can_read_the_checkout_itself():
    assert '"compare"' in call("dvc", "dag", "--dot", cwd=ROOT).stdout


def test_mistakes_say_what_to_do(tmp_path):
    assert "'small-llm'" in fgrpo("init", "--preset", "smal", cwd=tmp_path, status=2).stderr
    assert "fgrpo init" in fgrpo("train", cwd=tmp_path, status=2).stderr
