"""The rival estimators, against their sources' values and against enumeration."""

from itertools import combinations
from math import comb

import numpy as np
import pytest
import torch

from fgrpo.objective.rivals import pass_at_k_training, pkpo, unlikeliness, w_reinforce

TWO_OF_EIGHT = torch.tensor([[0.0, 1, 0, 0, 0, 0, 1, 0]], dtype=torch.float64)
LIKELIEST_AND_LEAST = torch.tensor([[-2.0, -1, -3, -4, -5, -6, -8, -7]])


@pytest.mark.parametrize(
    ("found", "first", "second", "wrong"),
    [
        (pass_at_k_training(TWO_OF_EIGHT, 4), 0.522232, 0.522232, -0.174077),
        (pkpo(TWO_OF_EIGHT, 4, (0, 1)) / 8, 0.285714, 0.285714, 0),
        (w_reinforce(TWO_OF_EIGHT, 0.1, (0, 1)), 0.1, 0.1, -1),
        (w_reinforce(2 * TWO_OF_EIGHT - 1, 0.0, (-1, 1)), 0, 0, -1),
        (
            unlikeliness(TWO_OF_EIGHT, LIKELIEST_AND_LEAST, 0.25, (0, 1)),
            *(1.341468, 1.866798, -0.534711),
        ),
    ],
)
def test_reference_values(found, first, second, wrong):
    expected = [wrong, first, *[wrong] * 4, second, wrong]
    assert found[0].tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("k", range(1, 7))
@pytest.mark.parametrize("levels", [2, 4])
def test_against_every_set_of_k(k, levels):
    groups = np.random.default_rng(k).integers(0, levels, (20, 6)) / (levels - 1)
    sets = list(combinations(range(6), k))
    holds = np.array([[i in chosen for chosen in sets] for i in range(6)])
    trained = pass_at_k_training(torch.tensor(groups), k).numpy()
    added = pkpo(torch.tensor(groups), k, (0, 1)).numpy()
    for rewards, ours, ours_pkpo in zip(groups, trained, added, strict=True):
        best = np.array([rewards[list(chosen)].max() for chosen in sets])
        standard = (best - best.mean()) / (best.std() + 1e-6)
        assert ours == pytest.approx(holds @ standard / holds.sum(1), abs=1e-8)
        without = [[max([0, *rewards[[j for j in s if j != i]]]) for s in sets] for i in range(6)]
        assert ours_pkpo == pytest.approx(6 * (holds * (best - without)).sum(1) / comb(6, k))


def test_groups_that_teach_nothing_get_exactly_0_and_so_are_skipped():
    uniform = torch.tensor([[0.0] * 8, [0.1] * 8, [1.0] * 8], dtype=torch.float64)
    solved = torch.cat([uniform, 1 - TWO_OF_EIGHT])  # every set of 4 holds a correct rollout
    assert not pass_at_k_training(solved, 4).any()
    assert not pkpo(solved, 4, (0, 1)).any()
    assert not unlikeliness(uniform, LIKELIEST_AND_LEAST.expand(3, 8), 0.25, (0, 1)).any()
