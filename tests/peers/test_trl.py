"""FocalGRPOTrainer, and this package's own gradient, against the real TRL."""

import copy
import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from transformers import TrainerCallback

from commands import ROOT
from fgrpo.config.train import Train
from fgrpo.errors import InputError, JobError
from fgrpo.model.sequences import Episode
from fgrpo.objective import advantages as ours
from fgrpo.train.loss import Loss
from fgrpo.train.update import MiniBatch
from tiny_models import tiny

pytestmark = pytest.mark.peers

NAN = float("nan")


@pytest.fixture
def runs(monkeypatch):
    pytest.importorskip("trl", reason="run `make test-trainers`")
    monkeypatch.setattr(ours, "STD_EPSILON", 1e-4)  # TRL's
    return __import__("trl_runs")


def check_each_gamma(found, rewards):
    assert found["0"] == found["trl"]
    for gamma in (0, 1):
        expected = ours.focal_advantages(rewards, gamma).flatten().tolist()
        assert found[str(gamma)] == pytest.approx(expected, abs=1e-6)


def test_advantages_on_one_rank(runs, tmp_path):
    check_each_gamma(runs.at_each_gamma(tmp_path), runs.REWARDS)


def test_advantages_when_a_group_spans_two_ranks(runs, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launch += ["--master-addr=127.0.0.1", f"--master-port={port}", runs.__file__, tmp_path]
    path = os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", str(ROOT))])
    loopback = "lo" if sys.platform == "linux" else "lo0"
    env = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "PYTHONPATH": path}
    subprocess.run(launch, env=env, check=True)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert len(first["1"]) == len(second["1"]) == 6
    check_each_gamma({name: first[name] + second[name] for name in first}, runs.REWARDS)


def weights_applied(runs, folder, rewards, config=None, **focal):
    """One a group: the ratio of the focal advantages to TRL's own."""
    plain = runs.advantages(runs.make_trainer(folder, rewards, config))
    trainer = runs.make_trainer(folder, rewards, config, focal_gamma=1, **focal)
    weights = (runs.advantages(trainer) / plain).view(3, 4).nanmean(1)
    assert trainer.state.log_history[0]["focal_weight"] == pytest.approx(weights.mean().item())
    return weights.tolist()


def test_the_success_rate_follows_the_range_the_weights_and_the_named_reward(runs, tmp_path):
    signed = runs.from_table(2 * runs.REWARDS - 1)
    found = weights_applied(runs, tmp_path, signed, focal_reward_range=(-1, 1))
    assert found == pytest.approx([0.75, 0.25, 0.5])

    both = [runs.from_table(torch.ones(3, 4), "tidy"), runs.from_table(runs.REWARDS)]
    config = {"reward_weights": [0.2, 0.8]}
    assert weights_applied(runs, tmp_path, both, config) == pytest.approx([0.6, 0.2, 0.4])
    found = weights_applied(runs, tmp_path, both, focal_reward="correct")
    assert found == pytest.approx([0.75, 0.25, 0.5])


def test_a_missing_reward_is_left_out_of_the_success_rate(runs, tmp_path):
    table = runs.from_table(torch.tensor([[1, 0, NAN, NAN], [NAN] * 4, [1, 1, 1, 0]]))
    plain = runs.advantages(runs.make_trainer(tmp_path, table))
    focal = runs.advantages(runs.make_trainer(tmp_path, table, focal_gamma=1))
    assert focal.equal(plain * torch.tensor([0.5, 1, 0.25]).repeat_interleave(4))


def test_evaluation_has_its_own_group_size(runs, tmp_path):
    config = {"num_generations_eval": 2, "per_device_eval_batch_size": 6}
    table = runs.from_table(torch.tensor([1.0, 0, 0, 1, 1, 0]))
    trainer = runs.make_trainer(tmp_path, table, config, focal_gamma=2)
    found = runs.advantages(trainer, lambda: trainer.evaluate(trainer.train_dataset))
    expected = ours.focal_advantages(torch.tensor([[1.0, 0], [0, 1], [1, 0]]), 2)
    assert found.tolist() == pytest.approx(expected.flatten().tolist())


@pytest.mark.parametrize(
    ("focal", "message"),
    [
        ({"focal_gamma": -1}, "0 or more"),
        ({"focal_gamma": NAN}, "0 or more"),
        ({"focal_gamma": 1, "focal_reward_range": (1, 0)}, r"\[wrong, correct\]"),
        ({"focal_gamma": 1, "focal_reward_range": (0, 0.5)}, "A reward of 1 lies outside"),
        ({"focal_gamma": 1, "focal_reward": "corect"}, "Did you mean 'correct'"),
    ],
)
def test_bad_settings_are_refused(runs, tmp_path, focal, message):
    with pytest.raises(InputError, match=message):
        runs.make_trainer(tmp_path, runs.from_table(runs.REWARDS), **focal).train()


@pytest.mark.parametrize("hook", ["_calculate_rewards", "_generate_and_score_completions"])
def test_a_missing_hook_is_named(runs, tmp_path, monkeypatch, hook):
    monkeypatch.delattr(runs.GRPOTrainer, hook)
    with pytest.raises(JobError, match=f"has no {hook}"):
        runs.make_trainer(tmp_path, runs.from_table(runs.REWARDS), focal_gamma=1)


@pytest.mark.parametrize("hook", ["_calculate_rewards", "_generate_and_score_completions"])
def test_a_hook_that_is_no_longer_called_is_named(runs, tmp_path, hook):
    trainer = runs.make_trainer(tmp_path, runs.from_table(runs.REWARDS), focal_gamma=1)
    setattr(trainer, hook, getattr(runs.GRPOTrainer, hook).__get__(trainer))
    with pytest.raises(JobError, match=hook):
        trainer.train()


class LastGradient(TrainerCallback):
    def on_pre_optimizer_step(self, args, state, control, model, **_):
        self.weights = copy.deepcopy(model.state_dict())
        self.gradient = flat_gradient(model)


def flat_gradient(model):
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


@pytest.mark.parametrize("gamma", [0, 1])
@pytest.mark.parametrize(
    ("train", "config", "other_high"),
    [
        ({"method": "grpo", "aggregation": "sequence_mean"}, {"loss_type": "grpo"}, 0.28),
        ({"method": "grpo"}, {"loss_type": "dapo"}, 0.28),
        ({"method": "dapo"}, {"loss_type": "dapo", "epsilon_high": 0.28}, 0.2),
        (
            {"method": "cispo"},
            {"loss_type": "cispo", "epsilon_high": 6.0, "learning_rate": 0.05},
            6,
        ),
    ],
    ids=["grpo_by_sequence", "grpo", "dapo", "cispo"],
)
def test_the_gradient_equals_trls(
    runs, tmp_path, train, config, other_high, gamma, record_property
):
    """On TRL's second pass over one batch, when the ratios have left the clip range."""
    episodes = []

    def reward(prompts, completion_ids, **_):
        pairs = zip(runs.tokenizer()(prompts).input_ids, completion_ids, strict=True)
        episodes.extend(Episode(*(np.array(ids, np.int32) for ids in pair)) for pair in pairs)
        return runs.REWARDS.flatten().tolist()

    passes = {"max_steps": 2, "num_iterations": 2, "learning_rate": 0.002, "max_grad_norm": 0}
    split = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 3}
    config = passes | split | config | {"temperature": 0.7}
    trainer = runs.make_trainer(tmp_path, reward, config, **({"focal_gamma": 1} if gamma else {}))
    trainer.add_callback(theirs := LastGradient())
    trainer.train()

    rows = list(
        zip(episodes, ours.focal_advantages(runs.REWARDS, gamma).flatten().tolist(), strict=True)
    )
    assert len({len(episode.response) for episode in episodes}) > 1

    def error(**clip):
        lm, settings = tiny()[0], Train(model="m", data="d", temperature=0.7, **train, **clip)
        mini = MiniBatch(Loss(lm, settings), [rows[0:4], rows[4:8], rows[8:12]])
        mini.record_old_policy(10_000)
        lm.module.load_state_dict(theirs.weights)
        mini.backward(10_000)
        difference = flat_gradient(lm.module) - theirs.gradient
        return (difference.abs().max() / theirs.gradient.abs().max()).item()

    record_property("relative_error", error())
    assert error() < 2e-5
    assert error(clip_high=other_high) > 1e-3, "the upper bound went untested"
