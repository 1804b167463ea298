"""A mark means what the caption says, however many runs there are."""

import numpy as np
import pytest
from scipy.special import expit

from comparisons import record_of, run_of, studied, study_runs
from fgrpo.compare.load.study import study_of
from fgrpo.compare.report.score_tables import matched_tables
from fgrpo.compare.testing.build import compare
from fgrpo.compare.testing.significance import changes
from fgrpo.config.compare import Compare
from fgrpo_cli.output import Output
from fgrpo_cli.output.comparison import print_comparison


def study(rng, gains, **settings):
    """Each run's logits are the baseline's plus its gain, with noise of its own on each problem."""
    ease = rng.normal(-1, 2, 30)
    runs = {
        f"r{i}": run_of(64, x=rng.binomial(64, expit(ease + gain + rng.normal(0, 1, 30))))
        for i, gain in enumerate([0, *gains])
    }
    return study_of(runs, [("r0", run) for run in list(runs)[1:]], Compare(k=[1], **settings))


def test_fifty_equally_good_runs_are_seldom_marked():
    rng = np.random.default_rng(0)
    # The test over problems alone, which is quick, marks no fewer runs than all tests together.
    quick = {"m": 64, "resamples": 4000, "underline": "problems"}
    tables = [changes(study(rng, [0] * 50, **quick)) for _ in range(40)]
    assert sum(any(row.problems.p < 0.05 for row in rows) for rows in tables) >= 20
    # At a rate of 5%, more than 5 of 40 would come up one time in 70.
    assert sum(any(row.significant for row in rows) for rows in tables) <= 5


def test_marks_follow_holms_steps_and_a_better_run_keeps_its_own():
    rows = changes(study(np.random.default_rng(0), np.linspace(0, 2, 12)))
    ps = {row.run: max(row.subsampling.p, row.problems.p) for row in rows}
    expected = []
    for run in sorted(ps, key=ps.get):
        if ps[run] >= 0.05 / (len(ps) - len(expected)):
            break
        expected.append(run)
    assert {row.run for row in rows if row.significant} == set(expected) >= {"r12"}
    assert len(expected) < sum(p < 0.05 for p in ps.values())


@pytest.mark.parametrize("form", Output)
def test_every_format_says_that_the_marks_allow_for_several_runs(capsys, form):
    print_comparison(compare(study(np.random.default_rng(0), [0, 1, 2])), form)
    said = " ".join(capsys.readouterr().out.split())
    assert "Holm's correction for 3 runs at each benchmark and k" in said
    print_comparison(record_of(run_of(x=[1] * 9), run_of(x=[9] * 9)), form)
    assert "correction" not in capsys.readouterr().out


def test_too_few_draws_for_so_many_runs_are_named():
    found = compare(study(np.random.default_rng(0), [0] * 26, resamples=1000, m=64))
    assert "too few draws" in found.warnings[0]


def test_marks_at_equal_pass_at_1_allow_for_the_number_of_methods():
    found = studied(*study_runs({"p": 6, "q": 2, "r": 1}, [1e-4, 1e-3]), resamples=1000)
    alone = [
        studied(
            *study_runs({"p": 6, "q": 2, "r": 1}, [1e-4, 1e-3]),
            methods={m: [f"{m}_lr0", f"{m}_lr1"] for m in ("p", entry.method)},
            match=100 * entry.pass_at_1,
            alpha=0.025,
            resamples=1000,
        ).matched[1]
        for entry in found.matched[1:]
    ]
    for entry, own in zip(found.matched[1:], alone, strict=True):
        corrected = entry.seeds.p_uncorrected, entry.seeds.low, entry.seeds.high
        assert corrected == pytest.approx((own.seeds.p, own.seeds.low, own.seeds.high))
    low, high = sorted(own.seeds.p for own in alone)
    expected = [min(1, 2 * low), min(1, max(2 * low, high))]
    assert sorted(entry.seeds.p for entry in found.matched[1:]) == pytest.approx(expected)
    (table,) = matched_tables(found)
    assert "number of methods" in " ".join(table.notes)
