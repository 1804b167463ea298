"""Votes, bands, frontiers and power."""

import runpy
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from scipy import stats
from scipy.spatial import ConvexHull

from commands import ROOT, fgrpo, rows
from comparisons import compared, run_of
from fgrpo.compare.load.study import study_of
from fgrpo.compare.testing.power import power_rows
from fgrpo.config.compare import Compare
from fgrpo.stats.frontier import frontier, value_at
from fgrpo.stats.result import Counts, sampling_variance, scores
from fgrpo.stats.votes import Answers, distinct_correct, majority

SIMULATION = runpy.run_path(str(ROOT / "benchmarks/compare_coverage.py"))


@pytest.mark.parametrize("k", [1, 2, 4, 9])
def test_votes_agree_with_enumerating_every_draw(k):
    samples = "AAABxxxy-"  # capitals are correct, and the dash gave no answer

    def share(drawn):
        votes = Counter(drawn)
        votes.pop("-", None)
        winners = [answer for answer in votes if votes[answer] == max(votes.values())]
        return np.mean([answer.isupper() for answer in winners]) if winners else 0

    draws, answers = list(combinations(samples, k)), Answers(9, [3, 1], [3, 1])
    found = majority(answers, k, 20_000, np.random.default_rng(0))
    assert found == pytest.approx(np.mean(list(map(share, draws))), abs=0.012)
    distinct = np.mean([len(set(drawn) & set("AB")) for drawn in draws])
    assert distinct_correct([answers, Answers(9, [], [9])], k) == pytest.approx(distinct / 2)


def test_a_clear_lead_decides_the_vote():
    assert [majority(Answers(1024, [c], [1024 - c]), 256, 0, None) for c in (900, 100)] == [1, 0]


def test_the_frontier_is_the_top_of_scipys_convex_hull():
    points = np.random.default_rng(0).random((40, 2))
    hull = ConvexHull(points)
    top = np.unique(hull.simplices[hull.equations[:, 1] > 0])
    assert frontier(map(tuple, points)) == sorted(map(tuple, points[top]))
    with pytest.raises(ValueError, match="never extrapolated"):
        value_at(frontier(map(tuple, points)), 1.0)


def test_the_band_brackets_the_crossing():
    rates = SIMULATION["Pair"](400, shift=2, sharper=1.8).rates(rng := np.random.default_rng(0))
    found = compared(*(run_of(256, x=rng.binomial(256, r)) for r in rates.values()), k=[1])
    (band,), (row,) = found["bands"], found["rows"]
    truth = SIMULATION["Pair"](0, shift=2, sharper=1.8).truth(range(1, 33))
    (crossing,) = band["crossings"]
    assert crossing["low"] <= 1 + np.argmax(truth < 0) <= crossing["high"] < 256
    assert (band["ahead"], band["behind"]) == (
        [[1, crossing["low"] - 1]],
        [[crossing["high"], 256]],
    )
    assert band["low"][0] < row["problems"]["low"] < row["problems"]["high"] < band["high"][0]


@pytest.mark.parametrize("k", [1, 8])
def test_the_sampling_variance_is_that_of_sampling_again(k):
    rng = np.random.default_rng(0)
    side = [Counts(np.full(20, 16), c) for c in rng.binomial(16, rng.beta(1, 4, 20), (600, 20))]
    assert sampling_variance(side, k) == pytest.approx(scores(side, k).mean(axis=1).var(), rel=0.2)


def outlook(baseline, run, delta):
    study = study_of({"a": baseline, "b": run}, [("a", "b")], Compare(k=[1]))
    return next(power_rows(study, delta, 0.8))


def test_problems_needed_follow_the_usual_formula():
    before, after = np.random.default_rng(0).integers(0, 17, (2, 200))
    row = outlook(run_of(x=before), run_of(x=after), 0.02)
    z, variance = stats.norm.ppf([0.975, 0.8]).sum(), np.var((after - before) / 16, ddof=1)
    assert row["problems_needed"] == pytest.approx(z**2 * variance / 0.02**2, rel=0.005)
    assert row["detectable"] == pytest.approx(z * np.sqrt(variance / 200), rel=0.01)
    assert (row["samples_needed"], row["seeds_needed"], row["buy"]) == (None, None, "problems")


def test_it_advises_seeds_where_they_are_the_noise():
    rng = np.random.default_rng(0)
    runs = (run_of(64, x=rng.binomial(64, rng.normal(0.5, 0.05, (4, 1)), (4, 100))) for _ in "ab")
    row = outlook(*runs, 0.03)
    assert (row["problems_needed"], row["buy"]) == (None, "seeds")
    assert row["seeds_needed"] > 4


def test_runs_with_no_noise_give_no_design():
    row = outlook(run_of(x=[0] * 20), run_of(x=[0] * 20), 0.02)
    assert [row[key] for key in ("detectable", "problems_needed", "buy")] == [None] * 3


@pytest.mark.full
def test_the_power_command_takes_files(tmp_path):
    for name, step in (("a.csv", 3), ("b.csv", 5)):
        lines = "".join(f"x,{i},16,{i * step % 17}\n" for i in range(40))
        (tmp_path / name).write_text("benchmark,problem_id,n,correct\n" + lines)
    first, _ = rows("power", "a.csv", "b.csv", "--delta", 5, cwd=tmp_path)
    said = fgrpo("power", "a.csv", "b.csv", "--delta", 5, cwd=tmp_path).stdout
    assert first["delta"] == 0.05
    assert f" {first['problems_needed']:,} " in said
    assert (
        "in points" in fgrpo("power", "a.csv", "b.csv", "--delta", 0, cwd=tmp_path, status=2).stderr
    )


@pytest.mark.full
def test_the_band_holds_the_true_change_at_every_k():
    assert (
        SIMULATION["band_coverage"](SIMULATION["BANDS"]["Curves that cross, 200 problems"], 600)
        >= 0.93
    )


@pytest.mark.full
def test_the_matched_interval_holds_the_true_frontier():
    case = SIMULATION["SWEEPS"]["3 such seeds, noisy checkpoints"]
    assert min(SIMULATION["matched_coverage"](case, 300)) >= 0.93


@pytest.mark.full
@pytest.mark.parametrize("name", ["Problems, from 200", "Seeds, from 10", "Start models, from 10"])
def test_a_design_reaches_its_power(name):
    assert SIMULATION["power_reached"](*SIMULATION["DESIGNS"][name], 1000) == pytest.approx(
        0.8, abs=0.05
    )
