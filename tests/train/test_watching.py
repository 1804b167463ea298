"""What can be seen of a run before it ends, and what it stores."""

import shutil
import struct

import pytest
import torch
from safetensors.torch import load_file
from tensorboardX.proto.event_pb2 import Event
from transformers import AutoModelForCausalLM

from commands import edit, fgrpo, repro, rows, stale
from fgrpo.jobs.run.watch import progress_of
from fgrpo.jobs.specs import read_spec
from fgrpo.train.tracking import TensorBoardWriter
from job_runs import At, Counted, details, do, interrupt, last_checkpoint, planned, steps
from stored import unpack

TRAIN = "train@fgrpo-0"


def events(folder):
    """Each tag's values by step, from TensorFlow's record format."""
    (file,) = folder.iterdir()
    data, found = file.read_bytes(), {}
    while data:
        (size,) = struct.unpack("<Q", data[:8])
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        for value in event.summary.value:
            held = value.tensor.string_val[0].decode() if value.tensor.string_val else None
            found.setdefault(value.tag, {})[event.step] = held or value.simple_value
    return found


def test_a_run_shows_its_curves_and_its_step_as_it_goes_and_after_a_stop(lab, monkeypatch):
    monkeypatch.setattr("fgrpo.train.tracking._FLUSH_SECONDS", 0)
    folder, seen = lab(), {}
    settings = {"train.eval_data": ["maze_test"], "train.eval_steps": 2, "train.eval_samples": 4}
    settings |= {"train.steps": 5, "runtime.checkpoint_seconds": 0}
    spec = read_spec(folder / planned(folder, TRAIN, settings))
    assert progress_of(spec, folder) is None

    def look():
        seen.update(board=events(folder / "tensorboard/fgrpo-0"), job=progress_of(spec, folder))
        interrupt()

    with pytest.raises(KeyboardInterrupt):
        do(folder, TRAIN, {}, At(3, look))
    stopped = progress_of(spec, folder)
    assert (seen["job"].running, list(seen["board"]["reward"])) == (True, [1, 2, 3])
    assert stopped[:3] == (False, 3, 5)

    do(folder, TRAIN)
    table, board = steps(folder), events(folder / "tensorboard/fgrpo-0")
    assert progress_of(spec, folder) is None
    assert stopped.figures["entropy"] == table["entropy"][2]
    assert stopped.figures["pass@1/maze_test"] == table["pass@1/maze_test"][1]
    assert board["entropy"] == pytest.approx(dict(table.select("step", "entropy").rows()))
    assert list(board["pass@1/maze_test"]) == [2, 4]
    assert "reward" in board["responses/text_summary"][1]


def test_a_response_stays_text_in_tensorboard(tmp_path):
    from markdown_it import MarkdownIt

    board = TensorBoardWriter(tmp_path / "run")
    sample = {"problem_id": "<b>", "reward": 1, "text": "a\r# ![x](http://y)\n\n```\n<img>"}
    board.add({"step": 1, "metrics": {}, "samples": [sample]})
    board.close()
    text = events(tmp_path / "run")["responses/text_summary"][1]
    assert [token.type for token in MarkdownIt().parse(text)] == ["code_block"]


def test_bfloat16_checkpoints_are_the_same_run_rounded(lab):
    folder, fresh, halved = lab(), lab(), {"train.checkpoint_dtype": "bfloat16"}
    do(folder, TRAIN, {"train.checkpoint_steps": 2})
    full = load_file(shutil.copy(last_checkpoint(folder) / "model.safetensors", folder))
    do(folder, TRAIN, halved, report := Counted())
    assert report.worked == 0
    do(fresh, TRAIN, halved | {"train.keep_optimizer": False})
    for place in (folder, fresh):
        stored = load_file(last_checkpoint(place) / "model.safetensors")
        assert stored.keys() == full.keys()
        assert all(stored[name].equal(full[name].bfloat16()) for name in full)
        assert AutoModelForCausalLM.from_pretrained(last_checkpoint(place)).dtype == torch.bfloat16
    assert not (fresh / "artifacts/runs/fgrpo-0/state").exists()
    do(fresh, TRAIN, {"train.checkpoint_dtype": "float32"})
    stored = load_file(last_checkpoint(fresh) / "model.safetensors")
    assert all(stored[name].equal(full[name]) for name in full)


@pytest.mark.full
def test_dropping_what_selection_passed_over_reruns_nothing(tmp_path):
    folder = unpack(tmp_path)
    edit(folder, {"train.steps": 4, "train.checkpoint_steps": 1, "drift": {}, "rollout.n": 8})
    edit(folder, {"select.best_on": {"maze_test": 8}})
    assert rows("clean", "--checkpoints", cwd=folder) == []
    fgrpo("run", cwd=folder)
    selected = details(folder, "select@fgrpo-0")["step"]
    also = 1 + selected % 4
    assert {row["run"] for row in rows("eval", f"fgrpo:{also}", cwd=folder)} == {f"fgrpo:{also}"}
    fgrpo("run", cwd=folder)
    assert len(rows("clean", "--checkpoints", "--yes", cwd=folder)) == 2
    assert details(folder, TRAIN)["checkpoints"] == sorted([selected, also])
    assert len(list((folder / "artifacts/checkpoints/fgrpo-0").iterdir())) == 2
    assert (stale(folder), repro(folder)) == (set(), set())

    said = fgrpo("train", "--name", "fgrpo", "--steps", "5", cwd=folder).stderr
    assert "Resuming after step 4." in said
    assert "has dropped some" in said
