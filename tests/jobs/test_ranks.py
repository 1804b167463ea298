"""Real processes: two gloo ranks, with FSDP2."""

import signal
import subprocess
import time

import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal

from architectures import stock_model
from commands import ACTIVE, BIN, edit, fgrpo
from faults import assert_ended
from fgrpo.errors import InputError, JobError
from fgrpo.jobs.run import launch
from fgrpo.model.codec import load_tokenizer
from graders import write_rows
from job_runs import At, assert_same_training, details, do, outputs, planned, run, steps

pytestmark = pytest.mark.full
TRAIN, ROLLOUT = "train@fgrpo-0", "rollout@base-tiny-maze_test"
TWO = {"runtime.processes": 2}
SMALL = {"train.lr": 1e-4, "runtime.micro_batch_tokens": 200}


@pytest.mark.parametrize(
    "settings",
    [
        # A mini-batch of one group leaves a rank idle, or both where the group is uniform.
        {"train.mini_batch_prompts": 1, "train.prompts": 7, "train.steps": 2}
        | {"train.max_new_tokens": 128},  # with room for long responses, a group is dealt out
        {"train.kl_penalty": 0.1, "train.entropy_bonus": 0.01, "runtime.share_prompt": False},
        {"train.lora_rank": 4, "train.kl_penalty": 0.1, "runtime.activation_checkpointing": True}
        | {"train.prompts": 1, "train.dynamic_sampling": 30, "train.lr": 3e-4},
    ],
    ids=["unequal", "plain", "lora"],
)
def test_two_ranks_give_the_update_of_one_process(lab, settings):
    one, two = lab(), lab()
    do(one, TRAIN, SMALL | settings)
    do(two, TRAIN, SMALL | settings | TWO)
    assert details(two, TRAIN)["processes"] == 2
    assert_same_training(one, two)


@pytest.mark.parametrize("architecture", ["gemma3_text", "qwen3_moe", "qwen3_5_text"])
def test_dense_expert_and_hybrid_models_recompute_on_two_ranks(lab, architecture):
    one, two = lab(), lab()
    settings = SMALL | {"models.tiny": {"source": "own"}, "train.steps": 2, "train.prompts": 3}
    settings |= {"train.max_new_tokens": 6, "train.entropy_bonus": 0.1, "train.lr": 2e-4}
    recomputing = TWO | {"runtime.activation_checkpointing": True}
    for folder, runtime in ((one, {"runtime.share_prompt": False}), (two, recomputing)):
        load_tokenizer(folder / "artifacts/weights/base-tiny").save_pretrained(folder / "own")
        stock_model(architecture, vocab_size=8, initializer_range=0.05).save_pretrained(
            folder / "own"
        )
        do(folder, "start@tiny", settings | runtime)
        do(folder, TRAIN)
    assert details(two, TRAIN)["sampler"] == "shared_prompt"
    same = ["response_length", "entropy", "grad_norm"]
    assert_frame_equal(steps(one).select(same), steps(two).select(same), rel_tol=1e-4)
    assert steps(two)["grad_norm"].min() > 0


BY_RANK_IN_GROUP = """
def reward(completions, **_):
    order = sorted(map(str, completions))
    return [order.index(str(one)) / len(order) for one in completions]
"""


def test_a_reward_gets_whole_groups_whichever_ranks_sampled_them(lab):
    one, two = lab(), lab()
    settings = SMALL | {"train.max_new_tokens": 128, "train.prompts": 3}
    settings |= {"data.maze_train.shaping": {"place": {"reward": "own.py:reward"}}}
    for folder, runtime in ((one, {}), (two, TWO)):
        (folder / "own.py").write_text(BY_RANK_IN_GROUP)
        do(folder, TRAIN, settings | runtime)
    assert steps(one)["shaping_place"].equals(steps(two)["shaping_place"])
    assert_same_training(one, two)


def test_bfloat16_compute_keeps_float32_masters(lab):
    exact, mixed, settings = lab(), lab(), {"train.eval_data": ["maze_test"], "train.eval_steps": 3}
    do(exact, TRAIN, settings)
    do(mixed, TRAIN, settings | TWO | {"runtime.dtype": "bfloat16"})
    assert 1e-5 < steps(mixed)["logprob_gap"].max() < 0.02
    scores = [steps(folder)["pass@1/maze_test"][-1] for folder in (exact, mixed)]
    assert scores[1] == pytest.approx(scores[0], abs=0.03)
    saved = mixed / "artifacts/checkpoints/fgrpo-0/step-000003/model.safetensors"
    assert b"F32" in saved.read_bytes()[:200]


def started(folder, spec):
    """The job once it has a checkpoint, with all of its processes."""
    command = [BIN / "fgrpo", "train", "--spec", spec]
    job = subprocess.Popen(command, cwd=folder, env=ACTIVE, stderr=subprocess.PIPE, text=True)
    before = set(folder.glob(".work/train/*/*/scratch/state/*/state.json"))
    while set(folder.glob(".work/train/*/*/scratch/state/*/state.json")) <= before:
        assert job.poll() is None, job.stderr.read()
        time.sleep(0.01)
    return job, psutil.Process(job.pid).children(recursive=True)


def test_a_run_killed_at_two_ranks_resumes_at_two_and_at_one(lab):
    whole, folder, settings = lab(), lab(), SMALL | {"train.steps": 12, "train.lr": 3e-5}
    do(whole, TRAIN, settings)
    spec = planned(folder, TRAIN, settings | TWO | {"runtime.checkpoint_seconds": 0})
    fgrpo("plan", cwd=folder)

    job, processes = started(folder, spec)
    sockets = [one for process in processes for one in process.net_connections()]
    assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}
    processes[-1].kill()
    said = job.communicate()[1]
    assert "processes died" in said
    assert job.returncode == 1
    assert_ended(processes)

    job, processes = started(folder, spec)
    job.kill()
    assert_ended(processes)
    assert "Resuming after step" in job.communicate()[1]

    assert outputs(folder, spec) == {}
    edit(folder, {"runtime.processes": 1})
    assert "Resuming after step" in run(folder, spec)[-1]
    assert_same_training(whole, folder)


def test_two_nodes_continue_one_process_and_divide_a_rollout(lab, monkeypatch):
    one, two = lab(), lab()
    do(one, TRAIN, SMALL)
    do(one, ROLLOUT)
    do(two, TRAIN, SMALL | {"train.steps": 1})
    with subprocess.Popen([BIN / "fgrpo", "join", "--node", "1"], cwd=two, env=ACTIVE) as node:
        try:
            nodes = {"runtime.nodes": 2, "runtime.address": "127.0.0.1"}
            assert "Resuming after step 1." in do(two, TRAIN, nodes | {"train.steps": 3})
            do(two, ROLLOUT)
            monkeypatch.setattr(launch, "SILENCE_SECONDS", 3)
            with pytest.raises(JobError, match="no word from node1"):
                cut_off = At(0, lambda: node.send_signal(signal.SIGSTOP))
                do(two, "train@grpo-0", {"train.steps": 9999}, cut_off)
        finally:
            node.kill()
    assert_same_training(one, two)
    assert details(two, ROLLOUT)["processes"] == 2
    ours, theirs = (
        pl.read_parquet(f / "artifacts/rollouts/base-tiny-maze_test") for f in (one, two)
    )
    assert ours.drop("logprob").equals(theirs.drop("logprob"))


SHORT_OF_MEMORY = """
import os, pathlib, traceback, torch

def objective(logp, old_logp, advantages):
    once = pathlib.Path(__file__).with_name("ran_out")
    updating = "retrying" in [frame.name for frame in traceback.extract_stack()]
    if updating and os.environ.get("RANK") == "1" and not once.exists():
        once.touch()
        raise torch.OutOfMemoryError
    return (logp - old_logp).exp() * advantages
"""


def test_all_ranks_start_again_when_one_runs_out_of_memory(lab):
    one, two = lab(), lab()
    for folder, runtime in ((one, {}), (two, TWO)):
        (folder / "own.py").write_text(SHORT_OF_MEMORY)
        notes = do(folder, TRAIN, SMALL | runtime | {"train.surrogate": "own.py:objective"})
    assert "Out of memory; going on with 100 tokens a pass." in notes
    assert_same_training(one, two)


def test_ranks_give_a_reward_whole_groups_and_record_what_it_reads(lab):
    folder, mine = lab(), {"file": "mine.jsonl", "reward": "r.py:second"}
    write_rows(folder / "mine.jsonl", [{"prompt": "." * n} for n in range(45, 48)])
    (folder / "place").write_text("1")
    (folder / "r.py").write_text(
        "def second(completions):\n    place = int(open(__file__[:-4] + 'place').read())\n"
        "    return [i == place for i in range(len(completions))]"
    )
    train = {"train.data": "mine", "train.cut_off": "grade", "train.prompts": 3, "train.steps": 1}
    do(folder, "prepare@mine", TWO | train | {"data.mine": mine, "train.mini_batch_prompts": 3})
    do(folder, TRAIN)
    groups = pl.read_parquet(folder / "artifacts/runs/fgrpo-0/groups.parquet")
    assert groups["rewards"].to_list() == [[0, 1] + [0] * 6] * 3
    assert "file:place" in (folder / "artifacts/manifests/train/fgrpo-0.json").read_text()


def test_a_ranks_refusal_reaches_the_user(lab):
    with pytest.raises(InputError, match="exceeds the model's context"):
        do(lab(), ROLLOUT, TWO | {"rollout.max_new_tokens": 9999})
