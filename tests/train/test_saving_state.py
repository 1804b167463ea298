"""Saving the resume state: in the background, seldom enough, and never at an older one's cost."""

import json
import shutil
import threading
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import save_file

from fgrpo.config.runtime import Runtime
from fgrpo.jobs.specs.job import Job
from fgrpo.train import checkpoint
from fgrpo.train.checkpoint import Checkpointer
from fgrpo.train.optimizer import Optimizer
from tiny_models import Notes


def saver(folder, **runtime):
    module = torch.nn.Linear(3, 5)
    job = Job(None, folder, folder, Runtime(**runtime), Notes())
    return Checkpointer(job, Optimizer(module)), module.weight.data


def restored(folder):
    checkpointer, weight = saver(folder)
    return checkpointer.restore(), weight.unique().tolist()


def test_training_goes_on_during_a_save_and_a_kill_then_loses_no_earlier_one(tmp_path, monkeypatch):
    checkpointer, weight = saver(tmp_path / "job")
    half_written, go_on = threading.Event(), threading.Event()

    def slowly(tensors, path):
        path.write_bytes(b"half")
        half_written.set()
        go_on.wait()
        save_file(tensors, path)

    with checkpointer:
        for step in (1, 2):
            weight.fill_(step)
            checkpointer.save(step)
        checkpointer.wait()
        monkeypatch.setattr(checkpoint, "save_file", slowly)
        weight.fill_(3)
        checkpointer.save(3)
        weight.fill_(4)
        half_written.wait()
        killed = shutil.copytree(tmp_path / "job", tmp_path / "killed")
        go_on.set()
    assert restored(killed) == (2, [2.0])
    assert restored(tmp_path / "job") == (3, [3.0])


@pytest.mark.parametrize("name", ["{}.safetensors", "shard-{:05}-model-00001-of-00001.safetensors"])
def test_one_process_reads_the_rows_that_twelve_ranks_wrote(name, tmp_path):
    """The second form of name is that of versions 0.1.0 and 0.2.0."""
    folder, job = (
        tmp_path / "scratch/state/step-000007",
        Job(None, tmp_path, tmp_path, Runtime(), Notes()),
    )
    folder.mkdir(parents=True)
    written, read = (Optimizer(torch.nn.Linear(3, 23)) for _ in range(2))
    for rank in range(12):
        rows = {key: tensor.chunk(12)[rank] for key, tensor in written.tensors().items()}
        save_file(rows, folder / name.format(rank))
    sizes = {file.name: file.stat().st_size for file in folder.iterdir()}
    (folder / "state.json").write_text(json.dumps({"step": 7, "updates": 9, "files": sizes}))
    assert (Checkpointer(job, read).restore(), read.updates) == (7, 9)
    torch.testing.assert_close(read.tensors(), written.tensors(), rtol=0, atol=0)


def test_a_failed_write_stops_the_job(tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(checkpoint, "save_file", full_disk)
    with pytest.raises(OSError, match="No space"), saver(tmp_path)[0] as checkpointer:
        checkpointer.save(1)


@pytest.mark.parametrize("pause", [0.5, 5, 250, 2500])
def test_saving_takes_under_three_percent_of_a_long_run(pause, tmp_path, monkeypatch):
    """The clock is made up: a step takes 20 seconds, and each save holds it up for `pause`."""
    clock, saves = SimpleNamespace(now=0.0), []
    monkeypatch.setattr(checkpoint, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def no_room_for_a_copy():
        clock.now += pause
        return SimpleNamespace(available=0)

    monkeypatch.setattr(checkpoint.psutil, "virtual_memory", no_room_for_a_copy)
    checkpointer, step = saver(tmp_path)[0], 0
    while clock.now < max(6000, 400 * pause):
        clock.now, step = clock.now + 20, step + 1
        if checkpointer.due():
            checkpointer.save(step)
            saves.append(step)
    assert saves[0] == 15
    assert len(saves) >= 10
    assert len(saves) * pause < 0.03 * clock.now
