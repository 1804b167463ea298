from fractions import Fraction
from itertools import combinations, product
from math import comb

import numpy as np
import pytest
from scipy.stats import fisher_exact

from comparisons import compared
from fgrpo import pass_at_k
from fgrpo.formats.counts import ProblemCounts
from fgrpo.formats.results import Results
from fgrpo.stats.passk import doubling_ks
from fgrpo.stats.result import Counts, Significance
from fgrpo.stats.subsampling import average, draw, of_draws, shuffle, subsample


def exact(n, c, k):
    return 1 - Fraction(comb(n - c, k), comb(n, k))


def counts(n, correct):
    return Counts(np.broadcast_to(n, len(correct)), np.array(correct))


def subsampling_test(baseline, run, k, m, alpha=0.05, literal=False):
    if k in (1, m):
        return subsample(baseline, run, k, m).test(alpha)
    rng = np.random.default_rng(0)
    before, after = (draw(side, [k], m, rng, literal)[0] for side in (baseline, run))
    return of_draws(after - before).test(alpha)


def assert_agrees(result, draws):
    """Within four standard errors of the share of draws on the far side of zero."""
    draws = draws.round(12)
    tail = min((draws <= 0).mean(), (draws >= 0).mean())
    assert tail > 0.001
    error = np.sqrt(tail * (1 - tail) * (1 / len(draws) + 1 / 50_000))
    assert result.p == pytest.approx(min(1, 2 * tail), abs=8 * error)
    ends = np.quantile(draws, [0.025, 0.975])
    assert [result.low, result.high] == pytest.approx(ends, abs=draws.std() / 5)


def resampled(side, k, rng):
    n, correct = np.concatenate([seed[:2] for seed in side], axis=1)
    scores = np.array([float(exact(16, c, k)) for c in range(17)])
    return scores[rng.hypergeometric(correct, n - correct, 16, (20_000, len(n)))].mean(1)


def test_pass_at_k_equals_rational_arithmetic():
    rng = np.random.default_rng(0)
    n = np.repeat([1, 2, 7, 128, 1024, 20_000], 30)
    c, k = rng.integers(0, n + 1) // rng.choice([1, 50], len(n)), rng.integers(1, n + 1)
    expected = [float(exact(*map(int, case))) for case in zip(n, c, k, strict=True)]
    np.testing.assert_allclose(pass_at_k(n, c, k), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("c", "k"),
    [(1, 1), (3, 25_000), (300, 300), (50_000, 1), (99_999, 1), (20_000, 17), (2, 99_998)],
)
def test_pass_at_k_is_exact_at_100_000_samples(c, k):
    assert pass_at_k(100_000, c, k) == pytest.approx(float(exact(100_000, c, k)), rel=1e-12)


def test_pass_at_k_draws_without_replacement():
    assert pass_at_k(1024, 1, 256) == pytest.approx(0.25, abs=1e-15)
    assert type(pass_at_k(4, 2, 1)) is float
    assert pass_at_k(4, [[0], [4]], [1, 4]).tolist() == [[0, 0], [1, 1]]


@pytest.mark.parametrize("case", [(4, 2, 5), (4, 5, 1), (4, -1, 1), (4, 2, 0), (4, 1.5, 1)])
def test_pass_at_k_refuses_the_impossible(case):
    with pytest.raises(ValueError, match="must"):
        pass_at_k(*case)


@pytest.mark.parametrize("r", [1, 2, 3, 7])
def test_stopping_early_is_unbiased_over_every_sequence_of_draws(r):
    n, p = 7, Fraction(2, 7)
    means = dict.fromkeys(range(1, n + 1), Fraction(0))
    for draws in product((0, 1), repeat=n):
        t = next((t for t in range(1, n + 1) if sum(draws[:t]) == r), n)
        chance = p ** sum(draws) * (1 - p) ** (n - sum(draws))
        for k, estimate in zip(means, pass_at_k(t, sum(draws[:t]), list(means), r), strict=True):
            means[k] += chance * Fraction(estimate).limit_denominator(1000)
    assert means == {k: 1 - (1 - p) ** k for k in means}


def test_stopping_early_equals_rational_arithmetic_at_full_size():
    t, k = np.array([16, 17, 271, 272, 600, 1024]), 256
    expected = [1 if n - 16 < k else float(exact(n - 1, 15, k)) for n in t.tolist()]
    np.testing.assert_allclose(pass_at_k(t, 16, k, stop_after_correct=16), expected, rtol=1e-12)
    assert pass_at_k(1024, 15, k, stop_after_correct=16) == pass_at_k(1024, 15, k)
    with pytest.raises(ValueError, match="must not exceed"):
        pass_at_k(64, 17, 1, stop_after_correct=16)


def test_ks_double_up_to_n():
    assert (doubling_ks(1), doubling_ks(8), doubling_ks(10)) == (
        [1],
        [1, 2, 4, 8],
        [1, 2, 4, 8, 10],
    )


@pytest.mark.parametrize("k", [1, 2])
def test_the_exact_test_equals_enumerating_every_subsample(k):
    def outcomes(n, c):
        return [exact(2, sum(i < c for i in pair), k) for pair in combinations(range(n), 2)]

    cells = [(4, 1), (3, 0), (4, 3), (3, 2), (4, 2), (4, 4)]
    differences = sorted(
        sum(values[2:]) / 4 - sum(values[:2]) / 2
        for values in product(*(outcomes(*cell) for cell in cells))
    )
    tail = min(sum(d <= 0 for d in differences), sum(d >= 0 for d in differences))

    run = [counts([4, 3], [3, 2]), counts(4, [2, 4])]
    result = subsampling_test([counts([4, 3], [1, 0])], run, k, m=2, alpha=0.1)
    assert result.p == pytest.approx(max(1e-12, 2 * tail / len(differences)), rel=1e-9)
    ends = [float(differences[int(share * len(differences))]) for share in (0.05, 0.95)]
    assert [result.low, result.high] == pytest.approx(ends)


@pytest.mark.parametrize(("k", "literal"), [(1, False), (4, False), (16, False), (4, True)])
def test_it_agrees_with_literal_resampling(k, literal):
    rng = np.random.default_rng(1)
    rates = rng.beta(0.4, 1.5, 30)
    baseline, run = ([counts(64, rng.binomial(64, rates)) for _ in range(s)] for s in (2, 3))
    draws = resampled(run, k, rng) - resampled(baseline, k, rng)
    assert_agrees(subsampling_test(baseline, run, k, 16, literal=literal), draws)


@pytest.mark.parametrize(("k", "method"), [(1, "grid"), (4, "draws"), (16, "grid")])
def test_an_average_with_unequal_n_agrees_with_literal_resampling(k, method):
    rng = np.random.default_rng(2)
    runs, draws = (Results(), Results()), []
    for name, problems in zip("xyz", (7, 7, 20), strict=True):
        rates, sizes = rng.beta(0.4, 3, problems), rng.integers(40, 90, (2, problems))
        baseline, run = ([counts(n, rng.binomial(n, rates))] for n in sizes)
        for results, (seed,) in zip(runs, (baseline, run), strict=True):
            cells = enumerate(zip(seed.n, seed.correct, strict=True))
            results.counts += [ProblemCounts(name, str(i), "", *cell) for i, cell in cells]
        draws.append(resampled(run, k, rng) - resampled(baseline, k, rng))
    row = compared(*runs, k=[k], m=16)["rows"][-1]
    assert row["subsampling_method"] == method
    assert_agrees(Significance(**row["subsampling"]), np.mean(draws, axis=0))


def test_many_k_get_the_draws_that_each_gets_alone():
    side = [counts(32, [0, 1, 5, 17, 32]), counts(40, [2, 2, 9, 40, 39])]
    together = draw(side, range(1, 9), 8, np.random.default_rng(0))
    for k in (1, 3, 8):
        np.testing.assert_allclose(together[k - 1], draw(side, [k], 8, np.random.default_rng(0))[0])


def test_shuffling_is_fishers_exact_test():
    found = shuffle([counts(6, [1, 0, 6])], [counts(6, [5, 0, 6])], 1).test(0.05)
    assert found.p == pytest.approx(fisher_exact([[1, 5], [5, 1]]).pvalue)


def test_the_grid_keeps_ties_and_its_stated_error():
    rng = np.random.default_rng(3)
    sides = [[[counts(16, rng.integers(0, 4, size))] for _ in range(2)] for size in (3, 6, 7)]
    spreads = [subsample(*pair, 4, 4) for pair in sides]
    values = sum(np.ix_(*(spread.values for spread in spreads))).ravel().round(12) / 3
    mass = np.einsum("i,j,k", *(spread.mass for spread in spreads)).ravel()
    grid = average(spreads)
    result = grid.test(0.05)
    assert mass[values == 0].sum() > 0.001
    assert result.p == pytest.approx(2 * min(mass[values <= 0].sum(), mass[values >= 0].sum()))
    ends = np.sort(values)[np.searchsorted(mass[values.argsort()].cumsum(), [0.025, 0.975])]
    assert [result.low, result.high] == pytest.approx(ends, abs=grid.error)
    assert grid.error < 1e-4


def test_large_samples_have_the_hypergeometric_mean_and_variance():
    n, m, correct = 100_000, 25_000, np.arange(1000, 99_000, 2000)
    values, mass, *_ = subsample([counts(n, correct)], [counts(n, correct + 50)], 1, m)
    rates = np.concatenate([correct, correct + 50]) / n
    variance = (rates * (1 - rates)).sum() / m * (n - m) / (n - 1) / len(correct) ** 2
    assert (values @ mass, (values - 50 / n) ** 2 @ mass) == pytest.approx((50 / n, variance))


@pytest.mark.parametrize("k", [1, 2, 4])
def test_ties_give_one_and_certainty_never_gives_zero(k):
    same = [counts(16, [0, 16, 16])]
    assert subsampling_test(same, same, k, m=4).p == 1
    assert 0 < subsampling_test([counts(16, [0, 0, 0])], same, k, m=4).p < 1e-4
