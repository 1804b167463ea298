from collections import Counter

import numpy as np
import pytest
import torch
from transformers import get_scheduler

from fgrpo.config.train import Train
from fgrpo.formats.problems import Problem
from fgrpo.grading.verdict import Verdict
from fgrpo.model.sequences import Episode
from fgrpo.sampling.sampler import Samples
from fgrpo.train.collect import Batch
from fgrpo.train.log import RunLog, table_rows
from fgrpo.train.optimizer import Optimizer
from fgrpo.train.schedule import batch_indices, learning_rate
from groups import take_step
from job_runs import steps, worked
from tiny_models import count_tokens, tiny

TRAIN = Train(model="m", data="d")
EPISODE = Episode(np.array([1, 2], dtype=np.int32), np.array([3, 4], dtype=np.int32))


def weights(lm):
    return torch.cat([p.detach().flatten() for p in lm.module.parameters()])


def test_every_epoch_holds_every_problem_once():
    order = [i for step in range(1, 11) for i in batch_indices(10, 3, seed=0, step=step)]
    epochs = [order[0:10], order[10:20], order[20:30]]
    assert all(sorted(epoch) == list(range(10)) for epoch in epochs)
    assert epochs[0] != epochs[1]
    assert batch_indices(10, 3, seed=0, step=4) == order[9:12]
    assert batch_indices(10, 10, seed=1, step=1) != epochs[0]
    assert Counter(batch_indices(2, 6, seed=0, step=1)) == {0: 3, 1: 3}


@pytest.mark.parametrize("schedule", ["constant", "linear", "cosine"])
def test_after_its_warm_up_a_schedule_is_that_of_transformers(schedule):
    train = Train(model="m", data="d", warmup_steps=4, lr_schedule=schedule)
    ours = [learning_rate(8.0, train, step, last=12) for step in range(1, 13)]
    (share,) = get_scheduler(schedule, torch.optim.SGD([torch.zeros(1)]), 4, 12).lr_lambdas
    assert ours[:4] == [2, 4, 6, 8]
    assert ours[4:] == pytest.approx([8 * share(done) for done in range(4, 12)])
    assert learning_rate(8.0, train.model_copy(update={"warmup_steps": 0}), 1, last=1) == 8


def test_a_run_whose_learning_rate_falls_is_not_continued(lab):
    folder, job = lab(), "train@fgrpo-0"
    assert worked(folder, job, {"train.steps": 2, "train.lr_schedule": "linear"}) == 2
    assert worked(folder, job, {"train.steps": 4}) == 4
    assert steps(folder)["lr"].to_list() == pytest.approx([1e-4, 0.75e-4, 0.5e-4, 0.25e-4])
    assert worked(folder, job, {"train.steps": 2}) == 0  # the first run was kept


def test_an_idle_batch_takes_its_optimiser_step_without_a_forward_pass():
    lm, _ = tiny()
    optimizer = Optimizer(lm.module, weight_decay=0)
    take_step(lm, optimizer, [[(EPISODE, 1.0)]], TRAIN, 1e-2, 100)
    before, seen = weights(lm), count_tokens(lm.module)
    metrics = take_step(lm, optimizer, [[(EPISODE, 0.0)], []], TRAIN, 1e-2, 100)
    assert (seen, metrics["grad_norm"]) == ([], 0)
    assert not weights(lm).equal(before), "momentum did not act"


def test_a_non_finite_gradient_is_never_applied():
    lm, _ = tiny()
    optimizer, before = Optimizer(lm.module), weights(lm)
    metrics = take_step(lm, optimizer, [[(EPISODE, float("nan"))]], TRAIN, 1e-2, 100)
    assert metrics["skipped_updates"] == 1
    assert weights(lm).equal(before)
    assert take_step(lm, optimizer, [[(EPISODE, 1.0)]], TRAIN, 1e-2, 100)["skipped_updates"] == 0


@pytest.mark.parametrize(("cut_off", "kept"), [("wrong", [1, 3]), ("mask", [1])])
def test_a_batch_gives_its_metrics_and_applies_the_cut_off_policy(cut_off, kept, tmp_path):
    responses = [np.ones(length, dtype=np.int32) for length in (1, 3, 2, 2)]
    samples = Samples.of(responses, [True, False, True, True], [[-0.5] * len(r) for r in responses])
    wrong = Verdict(-1, False)
    verdicts = [Verdict(1, True), wrong, wrong, wrong._replace(status="timeout")]
    train = Train(model="m", data="d", gamma=2.0, group_size=2, cut_off=cut_off)
    problems = [Problem("p", [], "maze", "")] * 2
    batch = Batch(train, problems, [EPISODE.prompt] * 2, samples, [""] * 4, verdicts, (-1, 1))

    (first, second), totals = batch.groups()
    assert [len(episode.response) for episode, _ in first] == kept
    assert first[0][1] == pytest.approx(0.25 * 0.5**0.5, rel=1e-5)
    assert second == []
    assert totals == [(sum(kept), len(kept)), (4, 2)]
    log = RunLog(tmp_path, 0)
    for step, gap in enumerate([float("nan"), 0.5], 1):
        log.append(step, {"gap": gap}, [table_rows(batch, "", None)])
    log.export(tmp_path / "run", tmp_path / "steps.csv", tmp_path / "last.json")
    assert (tmp_path / "steps.csv").read_text() == "step,gap\n1,\n2,0.5\n"
    assert batch.metrics() == {
        "reward": -0.5,
        "entropy": 0.5,
        "active_groups": 0.5,
        "focal_weight": 0.625,
        "response_length": 2,
        "cut_off_rate": 0.25,
        "grader_timeouts": 1,
        "grader_errors": 0,
    }


@pytest.mark.parametrize("method", ["dr_grpo", "maxrl"])
def test_shaping_moves_the_advantage_but_not_the_success_rate(method):
    samples = Samples.of([[1]] * 4, [True] * 4, [[-0.5]] * 4)
    rows = [(1, (1, 4)), (0, (0, 2)), (0, (1, 8)), (0, (1, 2))]
    verdicts = [Verdict(reward, bool(reward), shaping=shaping) for reward, shaping in rows]
    train = Train(model="m", data="d", method=method, gamma=1.0, group_size=2)
    problems, weights = [Problem("p", [], "maze", "")] * 2, {"format": 0.5, "length": -0.125}
    batch = Batch(
        train, problems, [EPISODE.prompt] * 2, samples, [""] * 4, verdicts, (0, 1), weights
    )

    # The totals are (1, -0.25) and (-0.5, 0.25), and the focal weights 0.5 and 1.
    expected = {"dr_grpo": [0.3125, -0.3125, -0.375, 0.375], "maxrl": [0.5, -0.5, -1, 1]}
    found = [advantage for group in batch.groups().groups for _, advantage in group]
    assert found == pytest.approx(expected[method], rel=1e-5)
    wanted = {"reward": 0.25, "focal_weight": 0.75, "active_groups": 1}
    assert (
        wanted | {"shaping_format": 0.75, "shaping_length": 4}
    ).items() <= batch.metrics().items()
