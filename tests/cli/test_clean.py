"""`fgrpo clean` says what it will remove, and spares what is planned or running."""

import re

import pytest
from filelock import FileLock

from commands import edit, fgrpo, rows
from faults import results
from job_runs import At, do, interrupt
from stored import unpack


def abandon(folder, name, settings):
    before = set(folder.glob(".work/train/*/[!k]*/"))
    with pytest.raises(KeyboardInterrupt):
        do(folder, name, settings, At(1, interrupt))
    (work,) = set(folder.glob(".work/train/*/[!k]*/")) - before
    return work


def test_only_abandoned_work_goes_and_only_when_asked(tmp_path):
    folder = unpack(tmp_path)
    unlisted = abandon(folder, "train@gone-0", {"runs.gone": {"gamma": 3}})
    running = abandon(folder, "train@busy-0", {"runs.busy": {"gamma": 4}})
    other = abandon(folder, "train@fgrpo-0", {"runs": {"fgrpo": {"gamma": 5}}})
    current = abandon(folder, "train@fgrpo-0", {"runs.fgrpo.gamma": 6})
    before = results(folder)
    with FileLock(running.parent / "lock"):
        found = {folder / row["path"]: row["reason"] for row in rows("clean", cwd=folder)}
        assert found == {unlisted: "no longer planned", other: "other settings"}
        assert all(path.exists() for path in found)
        fgrpo("clean", "--yes", cwd=folder)
    assert set(folder.glob(".work/train/*/[!k]*/")) == {running, current}
    assert results(folder) == before


def test_results_go_only_for_jobs_that_are_no_longer_listed(tmp_path):
    folder = unpack(tmp_path / "lab")
    edit(folder, {"drift": {}})
    outside = tmp_path / "mine"
    outside.touch()
    manifests = folder / "artifacts/manifests/rare"
    text = (manifests / "tiny-maze_train.json").read_text()
    (manifests / "odd.json").write_text(text.replace("rare/tiny-maze_train", "../../mine"))
    (manifests / "cut.json").write_text(text[:20])
    before = results(folder)
    fgrpo("clean", "--results", "--yes", cwd=folder)
    of_drift = {name for name in before if re.search("/(rare|drift)/", name)}
    removed = {name for name in of_drift if not re.search("/(specs/|inputs/|.keep)", name)}
    assert before.keys() - results(folder).keys() == removed
    assert outside.exists()
