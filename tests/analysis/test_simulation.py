import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from fgrpo.analysis.simulate import summary, sweep
from fgrpo.config.theory import Simulation
from fgrpo.theory.categorical import Categorical, simulate

SMALL = {"actions": 200, "correct": 15}


class Progress:
    def __init__(self, stop_at=None):
        self._stop_at = stop_at

    def progress(self, done, total, figures):
        if done == self._stop_at:
            raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("objective", "optimizer", "lr"),
    [
        ("log_prob", "adam", 0.01),
        ("prob", "adam", 0.01),
        ("log_prob", "sgd", 1),
        ("prob", "sgd", 5),
    ],
)
@pytest.mark.parametrize(("size", "gamma"), [(4, 0.0), (64, 1.0)])
def test_each_step_agrees_with_plain_torch(objective, optimizer, lr, size, gamma):
    policy = Categorical(Simulation(objective=objective, optimizer=optimizer, lr=lr, **SMALL))
    z = torch.tensor([5.0] + [3.0] * 14 + [0.0] * 185, dtype=torch.float64, requires_grad=True)
    start = z.detach().softmax(0)[:15]
    ascent = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}[optimizer]([z], lr, maximize=True)
    rng = np.random.default_rng(0)
    for _ in range(220):
        draws = policy.draw(size, rng)
        policy.learn(draws, gamma)
        rewards = torch.tensor(np.where(draws < 15, 1.0, -1.0))
        advantages = (rewards < 0).double().mean() ** gamma * (rewards - rewards.mean())
        p = z.softmax(0)[draws]
        ascent.zero_grad()
        (advantages * (p if objective == "prob" else p.log())).mean().backward()
        ascent.step()

    now = z.detach().softmax(0)[:15]
    assert now.sum() > start.sum() + 0.05
    assert policy.logits == pytest.approx(z.detach().numpy(), abs=1e-3)
    retained = 1 - (start - now).clamp(min=0).sum() / start.sum()
    assert policy.masses() == pytest.approx((now.sum().item(), retained.item()), abs=1e-4)


def test_draws_follow_the_softmax():
    weights = np.exp([5.0] + [3.0] * 14 + [0.0] * 185)
    draws = Categorical(Simulation(**SMALL)).draw(200_000, np.random.default_rng(0))
    expected = len(draws) * weights / weights.sum()
    assert chisquare(np.bincount(draws, minlength=200), expected).pvalue > 0.001


def test_the_papers_policy_starts_with_its_stated_mass():
    assert simulate(Simulation(steps=1), 2, 0.0, 0)[0] == pytest.approx([0.63, 1.0], abs=1e-3)


def test_an_interrupted_sweep_resumes_to_the_same_curves(tmp_path):
    settings = Simulation(group_size=[8, 2], gamma=[1.0], seeds=2, steps=20, **SMALL)
    with pytest.raises(KeyboardInterrupt):
        sweep(settings, Progress(stop_at=3), tmp_path)
    kept = {path: path.stat().st_ino for path in tmp_path.iterdir()}
    resumed = sweep(settings, Progress(), tmp_path)

    assert len(kept) == 3
    assert {path: path.stat().st_ino for path in kept} == kept
    assert resumed.equals(sweep(settings, Progress()))
    ends = [simulate(settings, 8, 1.0, seed)[-1] for seed in range(2)]
    assert ends[0][0] != ends[1][0]
    assert summary(resumed).row(1) == pytest.approx((8, 1.0, *np.mean(ends, 0)))


@pytest.mark.full
@pytest.mark.parametrize(
    ("size", "gamma", "q_pos", "m_ret"),
    [
        (2, 0.0, 0.632, 0.994),
        (256, 0.0, 0.994, 0.039),
        (256, 1.0, 0.976, 0.138),
        (32_768, 1.0, 0.965, 0.994),
    ],
)
def test_the_three_regimes_agree_with_another_implementation(size, gamma, q_pos, m_ret):
    """The values are 4-seed means from a prototype that shares no code with this one."""
    found = summary(sweep(Simulation(group_size=[size], gamma=[gamma]), Progress()))
    assert found.row(0)[2:] == pytest.approx((q_pos, m_ret), abs=0.05)
