"""Which checkpoints a run keeps, which is selected, and going on from finished work."""

import json
import shutil

import polars as pl
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from commands import edit
from fgrpo.config.train import Train
from fgrpo.errors import InputError
from fgrpo.formats.problems import read_problems
from fgrpo.train.schedule import kept_checkpoints
from job_runs import (
    At,
    details,
    do,
    flat_weights,
    interrupt,
    last_checkpoint,
    outputs,
    planned,
    run,
    steps,
)

TRAIN, ROLLOUT = "train@fgrpo-0", "rollout@base-tiny-maze_test"
EXAMINED = {"train.eval_data": ["maze_test"], "train.eval_steps": 2, "train.eval_samples": 4}


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"epochs": 3, "keep_checkpoints": None}, [3, 5, 8]),
        ({"epochs": 3, "keep_checkpoints": 2}, [5, 8]),
        ({"epochs": 3, "steps": 6}, [3, 5, 6]),
        ({"steps": 2}, [2]),
        ({"steps": 9, "checkpoint_steps": 4}, [4, 8, 9]),
    ],
)
def test_a_checkpoint_an_epoch_within_the_limit(options, kept):
    assert kept_checkpoints(Train(model="m", data="d", prompts=4, **options), 10) == kept


def as_dvc_would(folder, name, settings, report=None):
    spec = planned(folder, name, settings)
    for path in outputs(folder, spec):
        (folder / path).unlink()
    (folder / f"artifacts/manifests/{name.replace('@', '/')}.json").unlink()
    return spec, run(folder, spec, report)


def test_more_steps_continue_a_finished_run_to_the_same_bytes(lab):
    folder, fresh, settings = lab(), lab(), EXAMINED | {"train.checkpoint_steps": 2}
    do(folder, TRAIN, settings)
    spec, notes = as_dvc_would(folder, TRAIN, {"train.steps": 5}, At(1, interrupt))
    assert notes == ["Continuing the finished run fgrpo-0.", "Resuming after step 3."]
    do(fresh, TRAIN, settings | {"train.steps": 5})
    assert outputs(folder, spec) == outputs(fresh, spec)
    assert details(folder, TRAIN)["checkpoints"] == [2, 4, 5]
    assert steps(folder)["pass@1/maze_test"].is_null().to_list() == [True, False] * 2 + [True]
    set_aside = folder.glob(".work/train/*/kept-*/outputs/*/*")
    assert [path.name for path in set_aside] == ["step-000003"], "only its last checkpoint stays"

    twin = {"runs.twin": {"gamma": 1.0}}
    assert do(folder, "train@twin-0", twin, At(1, interrupt))[-1] == "Resuming after step 5."
    assert steps(folder, "twin-0").equals(steps(folder))


@pytest.mark.parametrize("change", [{"train.lr": 2e-4}, {"train.steps": 2}, "damage"])
def test_nothing_else_is_continued(lab, change):
    do(folder := lab(), TRAIN)
    if change == "damage":
        with (folder / "artifacts/runs/fgrpo-0/state/0.safetensors").open("r+b") as file:
            file.seek(-4, 2)
            file.write(b"oops")
    settings = {"train.steps": 4} | ({} if change == "damage" else change)
    assert as_dvc_would(folder, TRAIN, settings)[1] == []


def test_a_larger_n_samples_only_what_is_new(lab):
    folder, fresh = lab(), lab()
    do(folder, ROLLOUT, {"rollout.n": 24})
    spec, notes = as_dvc_would(folder, ROLLOUT, {"rollout.n": 64})
    assert notes == ["Resuming with 288 of 768 samples."]
    do(fresh, ROLLOUT)
    ours, theirs = (pl.read_parquet(*outputs(f, spec).values()) for f in (folder, fresh))
    assert ours.drop("logprob").equals(theirs.drop("logprob"))
    assert (ours["logprob"] - theirs["logprob"]).abs().max() < 1e-5
    as_dvc_would(folder, ROLLOUT, {"rollout.n": 65, "runtime.share_prompt": False})
    assert details(folder, ROLLOUT)["sampler"] == "plain+shared_prompt"


def exact_pass_at_1(folder, checkpoint):
    """A maze has one correct response, so this is its mean probability."""
    model, data = (
        AutoModelForCausalLM.from_pretrained(checkpoint),
        folder / "data/prepared/maze_test",
    )
    tokenizer, chances = AutoTokenizer.from_pretrained(checkpoint), []
    for problem in read_problems(data / "prompts.parquet", data / "golds.parquet"):
        ids = torch.tensor([tokenizer(f"{problem.text}<go>{problem.answer}<stop>").input_ids])
        logp = model(ids).logits[0, 49:-1].log_softmax(-1).gather(1, ids[0, 50:, None])
        chances.append(logp.sum().exp().item())
    return sum(chances) / len(chances)


@pytest.mark.full
def test_the_best_checkpoint_is_selected_within_the_baselines_steps(lab):
    folder = lab()
    settings = {"train.steps": 4, "train.checkpoint_steps": 1, "train.keep_checkpoints": 1}
    settings |= {"select.best_on": {"maze_test": 1000}, "train.lr": 3e-4}
    do(folder, TRAIN, settings | EXAMINED | {"train.eval_samples": 1000})
    third = folder / "artifacts/checkpoints/fgrpo-0/step-000003/model.safetensors"
    shutil.copy(folder / "artifacts/weights/base-tiny/model.safetensors", third)  # an odd one out
    do(folder, "validate@fgrpo-0-maze_test")
    do(folder, "select@fgrpo-0")
    scores = json.loads((folder / "artifacts/scores/fgrpo-0-maze_test.json").read_text())
    checkpoints = sorted((folder / "artifacts/checkpoints/fgrpo-0").iterdir())
    exact = [exact_pass_at_1(folder, checkpoint) for checkpoint in checkpoints]
    assert len(exact) == 4, "retention removed a candidate"
    assert max(exact) - min(exact) > 0.015, "the checkpoints cannot be told apart"
    assert list(scores.values()) == pytest.approx(exact, abs=0.005)
    assert steps(folder)["pass@1/maze_test"][1::2].to_list() == pytest.approx(
        exact[1::2], abs=0.005
    )
    assert str(details(folder, "select@fgrpo-0")["step"]) == max(scores, key=scores.get)

    shutil.copytree(checkpoints[0].parent, folder / "artifacts/checkpoints/grpo-0")
    for run_name, values in (("grpo", [0.1, 0.2, 0.5, 0.5]), ("fgrpo", [0.1, 0.3, 0.2, 0.9])):
        path = folder / f"artifacts/scores/{run_name}-0-maze_test.json"
        path.write_text(json.dumps(dict(zip("1234", values, strict=True))))
    assert do(folder, "select@fgrpo-0", {"select.not_after.fgrpo": "grpo"}) == ["Selected step 2."]
    chosen = (folder / "artifacts/weights/fgrpo-0/model.safetensors").read_bytes()
    assert chosen == (checkpoints[1] / "model.safetensors").read_bytes()

    edit(folder, {"extra.steps.fgrpo-0-s9": {"policy": "fgrpo-0", "step": 9}})
    with pytest.raises(InputError, match=r"no checkpoint at step 9\. It kept the steps 1, 2, 3, 4"):
        do(folder, "select@fgrpo-0-s9")


def test_a_checkpoint_keeps_the_start_models_files_and_no_trace_of_the_fast_path(lab):
    do(folder := lab(), TRAIN)
    start, trained = folder / "artifacts/weights/base-tiny", last_checkpoint(folder)
    for name in ("config.json", "generation_config.json", "chat_template.jinja"):
        assert (trained / name).read_text() == (start / name).read_text()
    assert "fgrpo" not in (trained / "config.json").read_text()


def test_skip_makes_a_split_that_shares_no_problem(lab):
    folder = lab()
    entries = {"rest": {"count": 5, "skip": 12}, "both": {"count": 17}}
    for name, entry in entries.items():
        do(folder, f"prepare@{name}", {f"data.{name}": entry | {"task": "maze", "split": "test"}})
    test, rest, both = (
        pl.read_parquet(folder / f"data/prepared/{name}/golds.parquet")
        for name in ("maze_test", *entries)
    )
    assert pl.concat([test, rest]).equals(both)
    (folder / "rows.csv").write_text("problem,answer\na,1\nb,2\nc,3\nd,4\n")
    do(folder, "prepare@rows", {"data.rows": {"file": "rows.csv", "skip": 1, "limit": 2}})
    assert pl.read_parquet(folder / "data/prepared/rows/golds.parquet")["answer"].to_list() == [
        "2",
        "3",
    ]


@pytest.mark.full
def test_weights_and_biases_gets_every_step(lab, monkeypatch):
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    do(folder := lab(), TRAIN, {"runtime.wandb": "mazes"})
    (log,) = (folder / "artifacts/wandb").glob("wandb/offline-run-*/*.wandb")
    for value in steps(folder)["entropy"]:
        assert f"{value!r}"[:12].encode() in log.read_bytes()


@pytest.mark.full
def test_weights_and_biases_keeps_a_runs_id_only_when_it_resumes(lab, monkeypatch):
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    folder, counts = lab(), []
    # The first attempt saves no state, so the second starts afresh. The third resumes.
    for seconds in (999, 0, 0):
        settings = {"runtime.wandb": "mazes", "runtime.checkpoint_seconds": seconds}
        with pytest.raises(KeyboardInterrupt):
            do(folder, TRAIN, settings, At(1, interrupt))
        counts.append(len({log.name for log in folder.glob("artifacts/wandb/*/*/*.wandb")}))
    assert counts == [1, 2, 2]


def test_a_run_starts_from_another_runs_checkpoint_as_from_a_copy_of_it(lab):
    folder, copied, child = lab(), lab(), {"start_from": "grpo:2", "gamma": 1.0, "steps": 2}
    planned(folder, TRAIN, {"runs.fgrpo": child})
    with pytest.raises(InputError, match=r"grpo-0 has no checkpoint at step 2\. Train it first"):
        do(folder, TRAIN)
    do(folder, "train@grpo-0")
    do(folder, TRAIN)

    do(copied, "train@grpo-0", {"train.steps": 2})
    shutil.copytree(last_checkpoint(copied, "grpo-0"), copied / "copy")
    do(copied, "start@copy", {"models.copy.source": "copy", "runs.fgrpo.model": "copy"})
    do(copied, TRAIN)
    assert flat_weights(last_checkpoint(folder)).equal(flat_weights(last_checkpoint(copied)))

    def key(settings):
        return (folder / planned(folder, TRAIN, settings)).read_text()

    assert key({}) == key({"runs.grpo.steps": 9}) != key({"runs.grpo.lr": 1e-3})
