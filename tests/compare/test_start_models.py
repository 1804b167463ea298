"""Seeds that each have a start model of their own, and are paired by it."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from comparisons import run_of
from fgrpo.compare.load.study import RunRecord, study_of
from fgrpo.compare.report import render
from fgrpo.compare.testing.build import compare
from fgrpo.config.compare import Compare
from fgrpo.errors import InputError
from fgrpo.jobs.workspace import Workspace
from fgrpo.layout import PRESETS
from fgrpo.stats.seeds import SeedScores, paired_seed_test

STARTS = tuple(f"base-m{i}" for i in range(5))
PRESET = Workspace(PRESETS / "maze-starts")


def compared(starts=STARTS):
    """Two methods at two rates, from start models so far apart that they share no pass@1."""
    rng = np.random.default_rng(0)
    ease = np.linspace(-4, 1, 5)[:, None] + rng.normal(0, 1, 200)
    runs, records = {}, {}
    for method, loss in (("a", 0.3), ("b", 0.1)):
        for lr in (1, 2):
            kept = rng.random(ease.shape) > loss * lr * rng.uniform(0.5, 1, (5, 1))
            rates = expit(ease + 2 * lr) * kept
            runs[f"{method}_{lr}"] = run_of(32, x=rng.binomial(32, rates))
            own = STARTS if method == "a" else starts
            records[f"{method}_{lr}"] = RunRecord({"method": method, "lr": lr}, starts=own)
    return compare(study_of(runs, [("a_1", "b_1")], Compare(resamples=1000), records))


def by_seed(found, run, k):
    return list(found.score_of[run, "x", k].seeds.values())


def test_the_test_over_seeds_is_scipys_paired_one():
    found = compared()
    for row in found.rows:
        expected = stats.ttest_rel(by_seed(found, "b_1", row.k), by_seed(found, "a_1", row.k))
        ours = row.seeds.p, row.seeds.low, row.seeds.high
        assert ours == pytest.approx((expected.pvalue, *expected.confidence_interval()))
    assert "paired by their start model" in render.markdown(found)


def test_seeds_with_other_start_models_are_not_paired():
    found = compared(STARTS[::-1])
    assert not any(entry.seeds_paired for entry in (*found.rows, *found.matched))


def test_the_note_on_pairing_names_a_run_that_is_not_paired():
    counts = np.random.default_rng(0).integers(0, 9, (3, 5, 20))
    runs = {name: run_of(8, x=own) for name, own in zip("abc", counts, strict=True)}
    records = dict.fromkeys("ab", RunRecord(starts=STARTS)) | {"c": RunRecord(starts=STARTS[:1])}
    found = compare(study_of(runs, [("a", "b"), ("a", "c")], Compare(resamples=1000), records))
    assert "paired by their start model, but not for c." in render.markdown(found)


def test_equal_methods_pass_one_time_in_twenty_however_the_start_models_differ():
    rng = np.random.default_rng(0)
    scores = rng.uniform(0.3, 0.7, (2000, 1, 5)) + rng.normal(0, 0.02, (2000, 2, 5))
    ps = [paired_seed_test(SeedScores(a, 0), SeedScores(b, 0), 0.05).p for a, b in scores]
    assert np.mean(np.array(ps) < 0.05) == pytest.approx(0.05, abs=0.015)


def test_methods_are_matched_within_each_start_model():
    def checkpoint(always, seldom):
        rows = zip(always, seldom, strict=True)
        return run_of(x=[[16] * a + [1] * s + [0] * (200 - a - s) for a, s in rows])

    always = np.array([10, 40, 70, 100, 130])
    runs = {
        "a:1": checkpoint(always, [60, 50, 40, 55, 45]),
        "a:2": checkpoint(always + 20, [0, 5, 0, 10, 5]),
        "b:1": checkpoint(always + 10, [55, 60, 50, 60, 40]),
        "b:2": checkpoint(always + 25, [40, 10, 30, 20, 35]),
    }
    records = dict.fromkeys(runs, RunRecord(starts=STARTS))
    found = compare(study_of(runs, [("a:2", "b:2")], Compare(k=[1, 16], resamples=1000), records))
    xs, ys = ({run: np.array(by_seed(found, run, k)) for run in runs} for k in (1, 16))
    targets = (xs["b:1"] + xs["a:2"]) / 2
    read = {}
    for method, (first, last) in {"a": ("a:1", "a:2"), "b": ("b:1", "b:2")}.items():
        slopes = (ys[last] - ys[first]) / (xs[last] - xs[first])
        read[method] = ys[first] + slopes * (targets - xs[first])
    _, b = found.matched
    expected = stats.ttest_rel(read["b"], read["a"])
    assert list(b.pass_at_1_by_seed.values()) == pytest.approx(targets)
    assert (b.value, b.seeds.p) == pytest.approx((read["b"].mean(), expected.pvalue))
    assert (b.seeds.low, b.seeds.high) == pytest.approx(expected.confidence_interval())


def test_each_seed_starts_from_its_own_model_and_all_are_one_base():
    plan = PRESET.plan()
    assert plan.params.run_names == ["base", "grpo", "fgrpo"]
    for seed in range(5):
        job = plan.job("train", f"fgrpo-{seed}")
        assert (job.train.model, job.inputs["weights"][-5:]) == (f"tiny{seed}",) * 2
        assert plan.job("eval", f"base-tiny{seed}-maze_test").seed == seed


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"seeds": [1, 5]}, "seed 5 of grpo has no start model"),
        ({"train.model": ["tiny0", "tiny0"]}, "train.model: a model is listed twice"),
        ({"train.model": ["tiny0", "tinny1"]}, "no model called 'tinny1'"),
        ({"train.model": []}, "train.model: should be a model's name, or a list"),
    ],
)
def test_a_bad_list_of_start_models_is_named(overrides, message):
    with pytest.raises(InputError, match=message):
        PRESET.params(overrides)
