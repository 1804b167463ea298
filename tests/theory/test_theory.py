from decimal import Decimal, localcontext
from itertools import product

import numpy as np
import pytest
import torch

from fgrpo import theory
from fgrpo.config.theory import Advice
from fgrpo.objective.advantages import focal_advantages
from fgrpo.theory.advice import advise

RARE, COMMON, WRONG = range(3)


def is_active(groups):
    return (groups == WRONG).any(-1) & (groups != WRONG).any(-1)


def is_missed(groups):
    return is_active(groups) & (groups != RARE).all(-1)


def exact_tail_miss(mu, tau, n):
    with localcontext(prec=700):
        mu, tau = Decimal(mu), Decimal(tau)
        return (1 - tau) ** n - (mu - tau) ** n - (1 - mu) ** n


@pytest.mark.parametrize(("mu", "tau"), [(0.3, 0.015), (0.9, 0.5), (0.02, 0.019), (1.0, 0.1)])
@pytest.mark.parametrize("n", [1, 2, 3, 8])
def test_tail_miss_agrees_with_enumeration(mu, tau, n):
    groups = np.array(list(product(range(3), repeat=n)))
    chance = np.array([tau, mu - tau, 1 - mu])[groups].prod(-1)
    assert theory.tail_miss(mu, tau, n) == pytest.approx(chance @ is_missed(groups), abs=1e-14)
    assert theory.active_probability(mu, n) == pytest.approx(chance @ is_active(groups), abs=1e-14)


@pytest.mark.parametrize("n", [2, 8, 64])
def test_tail_miss_agrees_with_sampling(n):
    groups = np.random.default_rng(0).choice(3, (100_000, n), p=[0.015, 0.285, 0.7])
    four_errors = 4 * 0.5 / len(groups) ** 0.5
    assert theory.tail_miss(0.3, 0.015, n) == pytest.approx(
        is_missed(groups).mean(), abs=four_errors
    )


@pytest.mark.parametrize(
    ("mu", "tau"), [(0.3, 1e-18), (1e-15, 1e-17), (1 - 1e-13, 1e-7), (0.004, 0.004 - 1e-16)]
)
def test_tail_miss_keeps_its_digits_at_the_extremes(mu, tau):
    sizes = [2, 3, 1000, 2**17]
    exact = [float(exact_tail_miss(mu, tau, n)) for n in sizes]
    assert theory.tail_miss(mu, tau, sizes) == pytest.approx(exact, rel=1e-11, abs=0)


@pytest.mark.parametrize(
    ("mu", "tau"), [(0.3, 0.015), (0.9, 0.8), (0.5, 1e-30), (1e-5, 1e-9), (0.999, 1e-6)]
)
def test_the_peak_is_above_its_neighbours(mu, tau):
    n = theory.tail_miss_peak(mu, tau)
    before, peak, after = (exact_tail_miss(mu, tau, n + step) for step in (-1, 0, 1))
    assert before < peak >= after


@pytest.mark.parametrize(
    "arguments", [(0.3, 0.4, 8), (1.1, 0.1, 8), (np.nan, 0.1, 8), (0.3, 0.1, 0), (0.3, 0.1, 2.5)]
)
def test_tail_miss_refuses_impossible_arguments(arguments):
    with pytest.raises(ValueError, match="must"):
        theory.tail_miss(*arguments)


def softmax_step(p, correct, draws, lr, rewards):
    """The new logits, by autograd."""
    z = torch.tensor(np.log(p), requires_grad=True)
    objective = sum(rewards[int(correct[i])] * z.softmax(0)[i] for i in set(draws)) / len(draws)
    objective.backward()
    return (z + lr * z.grad).detach()


@pytest.mark.parametrize("rewards", [(0.0, 1.0), (-1.0, 1.0), (0.5, 2.0)])
@pytest.mark.parametrize("seed", range(4))
def test_mass_changes_agree_with_a_small_softmax_step(rewards, seed):
    rng = np.random.default_rng(seed)
    p, correct = rng.dirichlet(np.ones(30)), np.arange(30) < 12
    draws = rng.choice(30, 8, p=p).tolist()
    step = (p, correct, draws, 1e-4, rewards)
    z = softmax_step(*step)
    change = z.softmax(0).numpy() - p
    unsampled = correct & ~np.isin(np.arange(30), draws)

    close = {"rel": 1e-4, "abs": 1e-15}
    assert theory.logit_change(*step) == pytest.approx(z.numpy() - np.log(p), **close)
    assert theory.correct_mass_change(*step) == pytest.approx(change[correct].sum(), **close)
    assert theory.unsampled_mass_change(*step) == pytest.approx(change[unsampled].sum(), **close)


def test_mass_changes_equal_the_papers_closed_forms():
    p, correct = np.random.default_rng(0).dirichlet(np.ones(10)), np.arange(10) < 5
    a, b, u_pos, u_neg = p[:2], p[5:8], p[2:5], p[8:]
    a2, b2, u_pos2, u_neg2 = (part @ part for part in (a, b, u_pos, u_neg))
    r_w, r_c, q_pos, q_neg = -0.5, 2.0, p[:5].sum(), p[5:].sum()
    s = r_c * a.sum() + r_w * b.sum()
    total = (r_c - s) * q_neg * a2 + (s - r_w) * q_pos * b2 + s * (q_pos * u_neg2 - q_neg * u_pos2)
    unseen = -s * u_pos2 - u_pos.sum() * ((r_c - s) * a2 + (r_w - s) * b2 - s * (u_pos2 + u_neg2))

    step = (p, correct, [0, 1, 1, 5, 6, 7], 0.3, (r_w, r_c))
    assert theory.correct_mass_change(*step) == pytest.approx(0.3 / 6 * total)
    assert theory.unsampled_mass_change(*step) == pytest.approx(0.3 / 6 * unseen)


def test_unsampled_correct_mass_falls_while_correct_mass_rises():
    p, correct = np.array([0.5, 0.1, 0.3, 0.1]), np.array([True, True, False, False])
    step = (p, correct, [0, 0, 0, 2], 0.1, (0.0, 1.0))
    after = softmax_step(*step).softmax(0).numpy()
    assert after[1] < p[1]
    assert after[:2].sum() > p[:2].sum()
    assert theory.unsampled_mass_change(*step) < 0 < theory.correct_mass_change(*step)


@pytest.mark.parametrize(
    ("p", "correct", "draws"),
    [
        ([0.5, 0.6], [True, False], [0]),
        ([0.5, 0.5], [0, 1], [0]),
        ([0.5, 0.5], [True, False], [2]),
        ([0.5, 0.5], [True, False], []),
    ],
)
def test_mass_changes_refuse_impossible_arguments(p, correct, draws):
    with pytest.raises(ValueError, match="must"):
        theory.correct_mass_change(p, correct, draws, 0.1)


def test_advice_agrees_with_the_trainers_advantages_over_every_group():
    rates, n = np.array([0.0, 0.05, 0.3, 0.3, 0.5, 0.9, 1.0]), 5
    groups = np.array(list(product(range(3), repeat=n)))
    chance = np.stack([0.2 * rates, 0.8 * rates, 1 - rates], 1)[:, groups].prod(-1)
    rewards = torch.tensor(groups != WRONG).double()

    def weights(gamma):
        return chance @ focal_advantages(rewards, gamma).abs().mean(-1).numpy()

    rows = list(advise(rates, Advice(group_size=[n], gamma=[0.5, 2.0], rare_share=0.2)))
    assert [row["gamma"] for row in rows] == [0.5, 2.0]
    for row in rows:
        weight = weights(row["gamma"])
        expected = {
            "group_size": n,
            "gamma": row["gamma"],
            "active": (chance @ is_active(groups)).mean(),
            "tail_miss": (chance @ is_missed(groups)).mean(),
            "easy_weight": weight[4:].sum() / weight.sum(),
            "hard_weight": weight[:4].sum() / weight.sum(),
            "update_size": weight.sum() / weights(0.0).sum(),
        }
        assert row == pytest.approx(expected, rel=1e-5)


def test_advice_tends_to_its_limit_in_large_groups():
    (row,) = advise(np.array([0.2, 0.8]), Advice(group_size=[2**17], gamma=[1.0]))
    assert (row["hard_weight"], row["update_size"]) == pytest.approx((0.8, 0.5), rel=1e-4)


def test_advice_has_no_shares_where_no_group_is_active():
    (row,) = advise(np.array([0.0, 1.0]), Advice(group_size=[8], gamma=[1.0]))
    assert (row["active"], row["easy_weight"], row["update_size"]) == (0, None, None)
