import numpy as np
import pytest
import torch

import fgrpo
from fgrpo.config.train import Train
from fgrpo.objective.advantages import focal_advantages
from fgrpo.objective.aggregation import Totals, sequence_mean, token_mean
from fgrpo.objective.surrogates import cispo, ppo_clip

TWO_OF_EIGHT = torch.tensor([[1.0, 1, 0, 0, 0, 0, 0, 0]], dtype=torch.float64)


@pytest.mark.parametrize(
    ("gamma", "right", "wrong"), [(0.0, 1.620182, -0.540061), (0.5, 1.403118, -0.467706)]
)
def test_reference_advantages(gamma, right, wrong):
    expected = [right] * 2 + [wrong] * 6
    assert focal_advantages(TWO_OF_EIGHT, gamma)[0].tolist() == pytest.approx(expected, abs=1e-6)


def test_success_rate_follows_the_reward_scale():
    signed = focal_advantages(2 * TWO_OF_EIGHT - 1, 0.5, wrong=-1, correct=1)
    torch.testing.assert_close(signed, focal_advantages(TWO_OF_EIGHT, 0.5), atol=1e-5, rtol=0)


@pytest.mark.parametrize("reward", [0.0, 0.1, 1.0])
def test_a_uniform_group_has_exactly_no_advantage(reward):
    assert focal_advantages(torch.full((2, 7), reward), 0.0).count_nonzero() == 0


def test_focal_weight_takes_scalars_and_arrays():
    assert fgrpo.focal_weight(1.0, 0) == 1
    assert fgrpo.focal_weight(1, 0.5) == 0
    assert fgrpo.focal_weight(0.75, 0.5) == 0.5
    assert fgrpo.focal_weight([0, 0.5, 1], 2).tolist() == [1, 0.25, 0]
    assert fgrpo.focal_weight(0.5, np.array([0, 1])).tolist() == [1, 0.5]


@pytest.mark.parametrize(("mu", "gamma"), [(1.5, 1), (-0.1, 1), (0.5, -1), (float("nan"), 1)])
def test_focal_weight_refuses_values_out_of_range(mu, gamma):
    with pytest.raises(ValueError, match="must"):
        fgrpo.focal_weight(mu, gamma)


@pytest.mark.parametrize(
    ("method", "ratio", "advantage", "gradient", "clipped"),
    [
        ("grpo", 1.1, 2.0, 2.2, False),
        ("grpo", 1.25, 2.0, 0.0, True),
        ("dapo", 1.25, 2.0, 2.5, False),
        ("dapo", 1.3, 2.0, 0.0, True),
        ("grpo", 0.7, 2.0, 1.4, False),
        ("grpo", 0.7, -2.0, 0.0, True),
        ("grpo", 9.0, -2.0, -18.0, False),
        ("grpo", 1e60, 2.0, 0.0, True),
        ("cispo", 0.01, -2.0, -0.02, False),
        ("cispo", 5.5, 2.0, 11.0, False),
        ("cispo", 9.0, 2.0, 12.0, True),
    ],
)
def test_gradient_of_each_surrogate(method, ratio, advantage, gradient, clipped):
    logp = torch.tensor([-1.0], requires_grad=True)
    old = logp.detach() - float(np.log(ratio))
    clip_range = Train(model="m", data="d", method=method).clip_range
    result = (cispo if method == "cispo" else ppo_clip)(
        logp, old, torch.tensor([advantage]), *clip_range
    )
    result.value.sum().backward()
    assert logp.grad.item() == pytest.approx(gradient, rel=1e-5)
    assert result.clipped.item() is clipped


def test_aggregation_divides_by_the_whole_mini_batch():
    values, lengths = torch.tensor([1.0, 2, 3, 10]), torch.tensor([3, 1])
    assert token_mean(values, lengths, Totals(tokens=8, responses=4)) == 2
    assert sequence_mean(values, lengths, Totals(tokens=8, responses=4)) == 3
