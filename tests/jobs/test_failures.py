"""What a user is told when a job fails, and what is kept for debugging."""

import errno
import os
import resource
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from safetensors.torch import save_file

from fgrpo.errors import InputError, JobError, explained
from fgrpo.jobs.run import events
from fgrpo.jobs.run.execute import logged
from fgrpo.jobs.run.launch import Launch
from fgrpo_cli.output.console import say_error
from job_runs import At, do


def throw(error):
    raise error


@pytest.mark.parametrize(
    "action",
    [
        lambda: torch.empty(2**50),
        lambda: np.empty(2**50),
        lambda: throw(torch.OutOfMemoryError("in any words")),
    ],
)
def test_each_librarys_lack_of_memory_is_known(action):
    with pytest.raises(JobError, match=r"Out of memory\. Do this\."), explained("Do this."):
        action()


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_bytes(bytes(10**7)),
        lambda path: save_file({"a": torch.zeros(10**7)}, path),
        lambda path: pl.DataFrame({"a": np.arange(2e6)}).write_csv(path),
        lambda path: pl.DataFrame({"a": np.arange(2e6)}).write_parquet(
            path, compression="uncompressed"
        ),
    ],
)
def test_each_librarys_full_disk_is_known(tmp_path, write):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5 * 10**6, limits[1]))
    try:
        with pytest.raises(JobError, match="The disk is full"), explained():
            write(tmp_path / "file")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    "error",
    [
        KeyError("out of memory"),
        RuntimeError("the answer was: no space left"),
        ValueError("a quoted (os error 28)"),
        FileNotFoundError(errno.ENOENT, "No such file", "file too large.csv"),
    ],
)
def test_an_errors_words_do_not_decide_its_kind(error):
    with pytest.raises(type(error)) as raised, explained():
        raise error
    assert raised.value is error


@pytest.mark.parametrize(
    ("job", "named", "unnamed"),
    [
        ("train@grpo-0", "micro_batch_tokens", "warm_start"),
        ("rollout@base-tiny-maze_test", "sample_batch", "lora_rank"),
    ],
)
def test_advice_on_memory_fits_the_stage(lab, job, named, unnamed):
    with pytest.raises(JobError, match=named) as raised:
        do(lab(), job, report=At(0, lambda: throw(MemoryError())))
    assert unnamed not in str(raised.value)


def test_a_failed_job_names_a_log_that_has_the_hidden_cause(tmp_path, capsys, monkeypatch):
    with pytest.raises(InputError, match="Bad file") as raised, logged(tmp_path, "eval@x"):
        try:
            int("the cause")
        except ValueError:
            raise InputError("Bad file.") from None
    log = Path(str(raised.value).rpartition("The traceback is in ")[2])
    assert 'int("the cause")' in log.read_text()

    for setting, shown in [("0", False), ("1", True)]:
        monkeypatch.setenv("FGRPO_DEBUG", setting)
        say_error("Bad file.", raised.value)
        assert ('int("the cause")' in capsys.readouterr().err) == shown
    with logged(tmp_path, "eval@x"):
        assert not log.exists()


def test_a_bug_is_a_failed_job_with_its_type(tmp_path):
    with pytest.raises(JobError, match="Unexpected KeyError: 'k'"), logged(tmp_path, "compare"):
        raise KeyError("k")


def test_a_failed_read_of_shared_storage_is_tried_again(tmp_path, monkeypatch):
    launch = Launch(token="t", spec="", work="w", checksums={}, runtime={}, port=1)
    (tmp_path / ".work").mkdir()
    (tmp_path / ".work/launch.json").write_text(launch.model_dump_json())
    faults, read = [errno.ESTALE, errno.EIO], Path.read_bytes

    def flaky(path):
        return throw(OSError(code := faults.pop(), os.strerror(code))) if faults else read(path)

    monkeypatch.setattr(events, "RETRY_SECONDS", (0, 0))
    monkeypatch.setattr(Path, "read_bytes", flaky)
    assert Launch.current(tmp_path) == launch
    faults += [errno.ESTALE] * 3
    with pytest.raises(OSError, match="Stale"):
        Launch.current(tmp_path)


def test_half_an_event_waits_for_its_end(tmp_path):
    file = events.EventFile(tmp_path / "events")
    assert file.news() == []
    file.path.write_text('["note", "a"]\n["no')
    assert file.news() == [["note", "a"]]
    file.path.write_text('["note", "a"]\n["note", "b"]\n')
    assert file.news() == [["note", "b"]]
