"""The tests over problems and over seeds."""

import runpy
from itertools import product

import numpy as np
import pytest
from scipy import stats

from commands import ROOT
from comparisons import compared, run_of
from fgrpo.stats.bootstrap import problem_test, resample
from fgrpo.stats.result import holm

SIMULATION = runpy.run_path(str(ROOT / "benchmarks/compare_rates.py"))


def over_problems(changes, alpha=0.05):
    return problem_test(resample(np.array(changes, float)[:, None], "b")[..., 0], alpha)


def test_many_problems_give_scipys_bootstrap_interval():
    changes = np.random.default_rng(0).normal(0.02, 0.2, 400)
    theirs = stats.bootstrap([changes], np.mean, method="percentile", rng=0).confidence_interval
    result = over_problems(changes)
    assert (result.low, result.high) == pytest.approx(theirs, abs=0.0015)


@pytest.mark.parametrize("moved", [[1, 1, 1, 1], [0.5, 0.25, 1, -0.25, 0.75, 0.5]])
def test_few_untied_problems_give_the_exact_sign_flip_p(moved):
    flipped = [np.dot(signs, moved) for signs in product((1, -1), repeat=len(moved))]
    result = over_problems([*moved, *[0] * 26])
    assert result.p == pytest.approx(2 * np.mean(np.array(flipped) >= sum(moved)), abs=0.015)
    assert result.low <= 0


def test_the_interval_leaves_out_zero_just_where_p_is_below_alpha():
    changes = np.random.default_rng(1).normal(0.08, 0.2, 30)
    p = over_problems(changes).p
    assert over_problems(changes, p * 1.001).low > 0 >= over_problems(changes, p * 0.999).low
    assert over_problems([1] * 100).p == 2 / 10_001
    assert over_problems([0] * 100).p == 1


def test_an_average_is_resampled_within_each_benchmark():
    before, after = run_of(x=[0] * 40, y=[16] * 20), run_of(x=[16] * 40, y=[8] * 20)
    row = compared(before, after, k=[1])["rows"][-1]
    assert (row["benchmark"], row["delta"]) == ("average", pytest.approx(0.25))
    assert (row["problems"]["low"], row["problems"]["high"]) == (0.25, 0.25)


def test_seeds_get_welchs_test_on_their_averages():
    rng = np.random.default_rng(2)
    tables = rng.binomial(16, rng.uniform(0.2, 0.8, (2, 1, 3, 1)), (2, 2, 3, 25))
    row = compared(*(run_of(x=x, y=y) for x, y in tables), k=[1])["rows"][-1]
    theirs = stats.ttest_ind(*tables.mean(axis=(1, 3))[::-1] / 16, equal_var=False)
    low, high = theirs.confidence_interval()
    assert row["seeds"] == pytest.approx({"p": theirs.pvalue, "low": low, "high": high})


def test_one_seed_is_unknown_unless_it_is_a_start_model():
    start, run = run_of(x=[0, 16] * 10), run_of(x=[[c, 16] * 10 for c in (4, 6, 9)])
    assert compared(start, run, k=[1])["rows"][0]["seeds"] is None
    start.start_model = True
    theirs = stats.ttest_1samp(np.array([4, 6, 9]) / 32, 0)
    assert compared(start, run, k=[1])["rows"][0]["seeds"]["p"] == pytest.approx(theirs[1], 0.01)


def test_seeds_that_tie_by_chance_prove_nothing():
    before, after = (run_of(n=1, x=[[1] * c + [0] * (30 - c)] * 2) for c in (15, 16))
    assert compared(before, after)["rows"][0]["seeds"]["p"] > 0.05


def test_holm_by_hand():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.7]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.7])
    assert holm([0.6, 0.7]) == [1, 1]


@pytest.mark.full
@pytest.mark.parametrize(
    "name", [name for name, case in SIMULATION["SCENARIOS"].items() if not case.skewed]
)
def test_a_true_null_is_rejected_at_most_7_percent_of_the_time(name):
    case = SIMULATION["SCENARIOS"][name]
    found = SIMULATION["rates"](case, 0, 1000, subsampling=False)
    assert max(rate for test, rate in found.items() if case.null_holds(test)) <= 0.07


def test_a_true_difference_is_found():
    found = SIMULATION["rates"](SIMULATION["SCENARIOS"]["3 seeds"], 1.5, 100)
    assert min(found[test] for test in ("subsampling", "problems", "seeds")) > 0.9
