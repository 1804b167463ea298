import subprocess

import pytest

from commands import ROOT, call, fgrpo, stale
from fgrpo.files import write_text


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


def test_a_repository_made_afterwards_ignores_the_cache(tmp_path):
    fgrpo("init", cwd=tmp_path)
    for name in (".dvc/cache/files/md5/00/1", ".dvc/tmp/lock", "artifacts/weights/w"):
        write_text(tmp_path / name, "large")
    subprocess.run("git init -q && git add -A", shell=True, cwd=tmp_path, check=True)
    staged = subprocess.check_output(["git", "ls-files"], cwd=tmp_path, text=True).split()
    assert "params.yaml" in staged
    assert [name for name in staged if (tmp_path / name).read_text() == "large"] == []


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
