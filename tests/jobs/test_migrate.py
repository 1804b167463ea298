"""Workspaces of format 1 keep their results, except where version 0.1.0 was wrong."""

import hashlib
import json

import polars as pl
import pytest

from commands import edit
from fgrpo.files import link, remove, write_text
from fgrpo.jobs import migrate
from fgrpo.jobs.driver import Driver
from fgrpo.jobs.workspace import Workspace
from job_runs import do, is_done, worked
from model_folders import scripted_model
from stored import WITH_REWARD, unpack

PARAMS = """
data: {sevens: {file: sevens.jsonl}}
models: {m: {source: model}}
train: {model: m, data: sevens}
runs: {grpo: {}}
seeds: [0]
benchmarks: [sevens]
rollout: {n: 1, max_new_tokens: 4}
"""


@pytest.mark.parametrize(
    ("eos", "released", "stale"),
    [("<|endoftext|>", True, True), ("<|im_end|>", True, False), ("<|endoftext|>", False, False)],
)
def test_only_samples_with_other_stop_tokens_go_stale(tmp_path, eos, released, stale):
    def finished():
        return [is_done(tmp_path, job) for job in ("start@m", "rollout@base-m-sevens")]

    scripted_model(tmp_path / "model", ["\\boxed{7}", "<|im_end|>"], eos=eos)
    (tmp_path / "sevens.jsonl").write_text('{"problem": "3 + 4?", "answer": "7"}')
    (tmp_path / "params.yaml").write_text(PARAMS)
    (tmp_path / "dvc.yaml").touch()
    for job in ("prepare@sevens", "start@m", "rollout@base-m-sevens"):
        do(tmp_path, job)
    if released:
        manifest = json.loads((path := tmp_path / "artifacts/manifests/start/m.json").read_text())
        manifest["format"] = 1
        path.write_text(json.dumps(manifest))
    assert finished()[0] != stale
    do(tmp_path, "start@m")
    assert finished() == [True, not stale]
    remove(tmp_path / "artifacts/upgrade.json")  # as in a clone
    assert finished() == [True, not stale]


@pytest.mark.parametrize("last", ["assistant", "user"])
def test_only_samples_of_a_closed_prefill_go_stale(tmp_path, last):
    chat = [{"role": "user", "content": "3 + 4?"}, {"role": last, "content": "It is"}]
    scripted_model(tmp_path / "model", ["\\boxed{7}", "<|im_end|>"], eos="<|im_end|>")
    (tmp_path / "sevens.jsonl").write_text(json.dumps({"prompt": chat, "answer": "7"}))
    (tmp_path / "params.yaml").write_text(PARAMS.replace("runs: {grpo: {}}", ""))
    (tmp_path / "dvc.yaml").touch()
    do(tmp_path, "prepare@sevens")
    prompts = tmp_path / "data/prepared/sevens/prompts.parquet"
    pl.read_parquet(prompts).drop("prefill", strict=False).write_parquet(prompts)
    for job in ("start@m", "rollout@base-m-sevens"):
        do(tmp_path, job)
    manifest = json.loads(
        (path := tmp_path / "artifacts/manifests/prepare/sevens.json").read_text()
    )
    manifest["format"] = 1
    path.write_text(json.dumps(manifest))

    for again in (last == "assistant", False):
        assert is_done(tmp_path, "prepare@sevens") != again
        do(tmp_path, "prepare@sevens")
        assert is_done(tmp_path, "rollout@base-m-sevens") == (last == "user")


@pytest.fixture(params=["0.1.0", "0.2.0"])
def released(request, tmp_path):
    return unpack(tmp_path / "lab", WITH_REWARD.with_name(f"{request.param}.tar.xz"))


def test_it_runs_once_and_goes_on_watching_what_a_reward_imported(released, monkeypatch):
    assert is_done(released, "train@grpo-0")
    monkeypatch.setattr(migrate, "_aliases", None)
    helper = (released / "helper.py").read_text()
    for text, done in ((helper + "# edited", False), (helper, True)):
        (released / "helper.py").write_text(text)
        assert is_done(released, "train@grpo-0") == done


def test_an_import_that_was_edited_before_the_upgrade_is_seen(tmp_path):
    folder = unpack(tmp_path, WITH_REWARD.with_name("0.2.0.tar.xz"))
    (folder / "helper.py").write_text("def rights(text):\n    return 0\n")
    assert not is_done(folder, "train@grpo-0")


def test_a_dtype_that_was_set_before_the_upgrade_trains_nothing(released):
    edit(released, {"runtime.dtype": "bfloat16"})
    assert is_done(released, "train@grpo-0")


def test_results_that_were_set_aside_are_still_found(tmp_path):
    folder = unpack(tmp_path, WITH_REWARD.with_name("0.2.0.tar.xz"))
    aside = folder / ".work/earlier/rollout-base-tiny-grids/0123"
    link(folder / "artifacts/rollouts/base-tiny-grids", aside / "rollouts")
    (folder / "artifacts/manifests/rollout/base-tiny-grids.json").rename(aside / "record.json")
    assert worked(folder, "rollout@base-tiny-grids", {}) == 0
    assert not (folder / ".work/earlier").exists()


def test_checkpoints_that_clean_dropped_leave_their_readers_done(tmp_path):
    folder = unpack(tmp_path, WITH_REWARD.with_name("0.2.0.tar.xz"))
    path = folder / "artifacts/manifests/select/grpo-0.json"
    manifest = json.loads(path.read_text())
    manifest["checksums"]["inputs"]["artifacts/checkpoints/grpo-0"] = "of the larger folder"
    path.write_text(json.dumps(manifest))
    assert is_done(folder, "select@grpo-0")


def test_data_that_was_read_as_windows_1252_stays_and_is_named(released):
    def md5(path):
        return hashlib.md5(path.read_bytes()).hexdigest()

    file, manifest = released / "sums.csv", released / "artifacts/manifests/prepare/sums.json"
    old, recorded = hashlib.sha256(file.read_bytes()).hexdigest(), md5(manifest)
    file.write_bytes("problem,answer\n.,1\n..,£2\n".encode("cp1252"))
    new = hashlib.sha256(file.read_bytes()).hexdigest()
    write_text(manifest, manifest.read_text().replace(old, new))
    lock = released / "dvc.lock"
    write_text(lock, lock.read_text().replace(recorded, md5(manifest)))
    rows = {row["job"]: row for row in Driver(Workspace(released), {}).status()}
    assert rows["prepare@sums"]["state"] == "done"
    assert "Windows-1252" in rows["prepare@sums"]["note"]
    assert rows["prepare@grids"]["note"] is None


@pytest.mark.parametrize("tools", [[], [{"name": "calc"}]])
def test_only_data_whose_tools_were_dropped_is_prepared_again(tmp_path, tools):
    row = {"problem": "3 + 4?", "answer": "7", "tools": tools}
    (tmp_path / "sevens.jsonl").write_text(json.dumps(row))
    (tmp_path / "params.yaml").write_text(PARAMS)
    (tmp_path / "dvc.yaml").touch()
    do(tmp_path, "prepare@sevens")
    path = tmp_path / "artifacts/manifests/prepare/sevens.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 1}))
    assert is_done(tmp_path, "prepare@sevens") != bool(tools)
