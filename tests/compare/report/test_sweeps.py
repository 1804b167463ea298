"""Many runs: the settings in which they differ, their frontiers, and their figures."""

import csv
import io
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from comparisons import run_of, studied, study_runs
from fgrpo import pass_at_k
from fgrpo.compare.load.study import RunRecord, study_of
from fgrpo.compare.report import render
from fgrpo.compare.report.panels import grouped_runs
from fgrpo.compare.report.trends import frontier_figure, step_figure, sweep_figures
from fgrpo.compare.testing.build import compare
from fgrpo.config.compare import Compare
from fgrpo.errors import InputError
from fgrpo_cli.output.comparison import print_comparison

RATES = [1e-4, 3e-4, 1e-3]


@pytest.fixture(scope="module")
def sweep():
    methods = dict(zip("pqrstuv", range(7, 0, -1), strict=True))
    return studied(*study_runs(methods, RATES, steps=[50], problems=12), resamples=1000)


def score(comparison, run, k):
    return next(e for e in comparison.scores if (e.run, e.k) == (run, k))


def test_rows_carry_the_settings_that_differ(sweep):
    row = sweep.rows[-1]
    assert row.settings == {"method": "v", "lr": 1e-3}
    assert row.baseline_settings == {"method": "p", "lr": 1e-4}
    *_, last = csv.DictReader(io.StringIO(render.flat_csv(sweep)))
    assert (last["setting_method"], last["setting_lr"]) == ("v", "0.001")
    assert not any(":" in row.run for row in sweep.rows)


def test_the_terminal_has_one_line_a_run(sweep, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    print_comparison(sweep)
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "v_lr2" in line)
    assert line.split()[-2:] == ["v", "0.001"]
    assert f"{100 * score(sweep, 'v_lr2', 16).value:.1f}" in line


def test_a_swept_setting_is_drawn_with_a_band_over_seeds(sweep):
    figures = dict(sweep_figures(sweep))
    assert list(figures) == ["method", "lr"]
    ax = figures["lr"].axes[1]
    entries = [score(sweep, f"p_lr{i}", 16) for i in range(3)]
    expected = [(lr, 100 * e.value) for lr, e in zip(RATES, entries, strict=True)]
    np.testing.assert_allclose(ax.lines[0].get_xydata(), expected)
    lowest = min(value for e in entries for value in e.seeds.values())
    assert ax.collections[0].get_paths()[0].vertices[:, 1].min() == pytest.approx(100 * lowest)


def test_checkpoints_are_drawn_by_step(sweep):
    line = step_figure(sweep).axes[0].lines[0].get_xydata()
    scores = [100 * score(sweep, run, 1).value for run in ("base", "p_lr0:50", "p_lr0")]
    np.testing.assert_allclose(line.T, [(0, 50, 100), scores])


def test_no_panel_has_two_lines_that_look_alike(sweep):
    runs = [run for run in sweep.runs if ":" not in run]
    for known in (sweep, replace(sweep, methods={}, runs={})):
        groups = grouped_runs(known, runs, "p_lr0")
        assert {run for styles in groups.values() for run in styles} == set(runs)
        assert all(len(set(map(str, own.values()))) == len(own) <= 8 for own in groups.values())


def test_a_learning_rate_has_one_colour_whichever_run_is_the_baseline(sweep):
    runs = sorted((run for run in sweep.runs if ":" not in run), key=lambda run: run != "p_lr1")
    groups = grouped_runs(sweep, runs, "p_lr1")
    for i in (0, 2):
        assert groups["p"][f"p_lr{i}"] == groups["q"][f"q_lr{i}"] != groups["q"]["q_lr1"]


def test_a_legend_goes_from_low_to_high_beside_a_setting_in_words():
    runs, records = study_runs({"p": 1, "q": 2}, [3e-4, 1e-4, 1e-3], seeds=1, problems=4)
    for record in list(records.values())[1:]:
        record.training.update(gamma=int(record.training["method"] == "q"), method="grpo")
    runs["dapo"], records["dapo"] = runs["p_lr0"], RunRecord(dict(records["p_lr0"].training))
    records["dapo"].training["method"] = "dapo"
    figure = dict(sweep_figures(studied(runs, records, resamples=1000)))["gamma"]
    texts = [text.get_text() for text in figure.legends[0].texts]
    assert texts == ["lr=1e-4", "lr=3e-4", "lr=0.001"]


def test_the_frontiers_dots_say_their_learning_rate(sweep):
    figure = frontier_figure(sweep)
    key = figure.legends[1]
    said = {d.get_marker(): t.get_text() for d, t in zip(key.get_lines(), key.texts, strict=True)}
    dots = {tuple(line.get_xydata()[0]): line.get_marker() for line in figure.axes[0].lines}
    for run, text in {"q_lr0": "lr=1e-4", "q_lr1:50": "lr=3e-4", "v_lr2": "lr=0.001"}.items():
        assert said[dots[tuple(100 * score(sweep, run, k).value for k in (1, 16))]] == text


def test_one_of_a_few_runs_looks_the_same_in_every_figure():
    few = studied(*study_runs({"p": 1, "q": 2}, RATES[:1], problems=4), resamples=1000)
    every, some = (grouped_runs(few, runs)[""] for runs in (list(few.runs), ["q_lr0"]))
    assert some["q_lr0"] == every["q_lr0"] != every["base"]


def test_runs_that_differ_in_pace_alone_are_one_method(sweep):
    assert list(sweep.methods) == list("pqrstuv")
    assert set(sweep.methods["q"]) == {f"q_lr{i}{s}" for i in range(3) for s in ("", ":50")}
    assert len(frontier_figure(sweep).legends[0].texts) == 7


def two_methods(**settings):
    """Each checkpoint solves some of 20 problems always, and the others seldom or never."""

    def checkpoint(always, seldom):
        return run_of(x=[[16] * always + [1] * s + [0] * (20 - always - s) for s in seldom])

    runs = {
        "a:1": checkpoint(4, [16, 14, 12]),
        "a:2": checkpoint(12, [0, 1, 3]),
        "b:1": checkpoint(6, [14, 13, 14]),
        "b:2": checkpoint(16, [4, 2, 3]),
    }
    return compare(study_of(runs, [("a:2", "b:2")], Compare(k=[1, 8], **settings)))


def test_matched_scores_are_interpolated_for_each_seed():
    found = two_methods(match=50)
    by_seed = {
        method: [
            np.interp(
                0.5,
                *([score(found, f"{method}:{t}", k).seeds[s] for t in (1, 2)] for k in (1, 8)),
            )
            for s in "012"
        ]
        for method in "ab"
    }
    a, b = found.matched
    assert (a.pass_at_1, a.value) == pytest.approx((0.5, np.mean(by_seed["a"])))
    assert b.delta == pytest.approx(np.mean(by_seed["b"]) - np.mean(by_seed["a"]))
    # No narrower than Student's interval, which sampling noise may widen.
    low, high = stats.ttest_1samp(by_seed["b"], 0).confidence_interval()
    assert b.low <= low + 1e-12 and high - 1e-12 <= b.high < high + 0.2
    assert score(found, "a:1", 8).seeds["0"] == pytest.approx(0.2 + 0.8 * pass_at_k(16, 1, 8))
    assert "pass@8 on x at pass@1 = 50.0" in render.markdown(found)


def test_a_frontier_is_never_extrapolated():
    a, b = two_methods(match=70).matched
    assert (a.value, b.delta, a.reach) == (None, None, pytest.approx([0.25, 0.6]))
    assert b.value is not None
    a, b = two_methods().matched
    assert a.pass_at_1 == pytest.approx((b.reach[0] + a.reach[1]) / 2)


def test_methods_can_be_named():
    assert two_methods(methods={"both": ["a", "b"]}).methods["both"] == [
        "a:2",
        "a:1",
        "b:2",
        "b:1",
    ]
    with pytest.raises(InputError, match="names 'c', which is not a trained run"):
        two_methods(methods={"both": ["a", "c"]})
