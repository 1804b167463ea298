"""What keeps a table from misleading."""

import csv
import io
import json
from dataclasses import replace

import numpy as np
import pytest

from comparisons import record_of, run_of, studied, study_runs
from fgrpo import compare_runs
from fgrpo.compare.load.study import study_of
from fgrpo.compare.record import ComparisonRecord
from fgrpo.compare.report import render
from fgrpo.compare.report.page import write_report
from fgrpo.compare.report.score_tables import paper_table
from fgrpo.compare.report.tables import QUESTIONS, answer, points
from fgrpo.compare.testing.build import compare
from fgrpo.config.compare import Compare
from fgrpo.errors import InputError
from fgrpo_cli.commands.compare import whole_numbers
from fgrpo_cli.output import Output
from fgrpo_cli.output.comparison import print_comparison

SHAKY = [[c] * 20 for c in (3, 8, 15)]
"""Better than 5 of 16 on every problem, but not with every seed."""


def printed(capsys, comparison, form=Output.TABLE, **options):
    print_comparison(comparison, form, **options)
    return capsys.readouterr().out


def test_a_significant_result_is_yes_three_times():
    before, after = (run_of(x=[[c + i] * 20 for i in range(3)]) for c in (1, 11))
    (row,) = record_of(before, after, k=[1]).rows
    assert [answer(test, 0.05).split()[0] for test in row.tests.values()] == ["yes"] * 3
    assert row.significant


@pytest.mark.parametrize(("settings", "mark"), [({}, False), ({"underline": "subsampling"}, True)])
def test_a_mark_needs_every_test_unless_one_is_named(settings, mark):
    found = record_of(run_of(x=[[5] * 20] * 3), run_of(x=SHAKY), k=[1], **settings)
    (row,) = found.rows
    assert max(row.subsampling.p, row.problems.p) < 0.05 < row.seeds.p
    assert row.significant is mark
    assert (r"\underline" in render.latex(found)) is mark


def test_a_significant_change_shows_its_digits():
    found = record_of(run_of(10_000, x=[0] * 20), run_of(10_000, x=[3] * 20), k=[1])
    assert found.rows[0].significant
    assert [line[1][0].text for line in paper_table(found).sections[0]] == ["0.00", "0.03"]
    assert [points(x) for x in (-0.0003, -1e-15, 0.0126)] == ["-0.03", "+0.0", "+1.3"]


@pytest.mark.parametrize(("n", "m", "k"), [(2, 1, 1), (3, 1, 1), (4, 2, 2)])
def test_one_lucky_problem_among_few_samples_is_not_significant(n, m, k):
    lucky = [min(n, 3)] + [0] * 29
    (row,) = record_of(run_of(n, x=[0] * 30), run_of(n, x=lucky), k=[k], m=m).rows
    assert row.subsampling.p > 0.05
    assert row.subsampling.low <= 0
    (row,) = record_of(run_of(n, x=[0] * 30), run_of(n, x=[n] * 30), k=[k], m=m).rows
    assert row.subsampling.p < 1e-4


@pytest.mark.parametrize("form", Output)
def test_timeouts_and_differing_settings_are_in_every_format(tmp_path, capsys, form):
    for name, cells in (("a", "60,0,0.6"), ("b", "30,30,1.0")):
        lines = [f"m,p{i},64,{cells}\n" for i in range(10)]
        header = "benchmark,problem_id,n,correct,timeouts,temperature\n"
        (tmp_path / f"{name}.csv").write_text(header + "".join(lines))
    found = compare_runs(f"a={tmp_path}/a.csv", f"b={tmp_path}/b.csv")
    output = " ".join(
        printed(capsys, ComparisonRecord.from_json(json.dumps(found.json)), form)
        .replace("\\%", "%")
        .split()
    )
    assert "47% for b on m" in output
    assert "differ in temperature: 0.6 in a; 1 in b" in output
    assert ("0.46875" if form in ("csv", "json") else "46.9%") in output


def test_runs_trained_with_different_graders_are_named():
    runs, records = study_runs({"p": 1, "q": 2}, [1e-4], seeds=1)
    for name, version in (("p_lr0", "version 1"), ("q_lr0", "version 2")):
        records[name] = replace(records[name], graders={"math grader": version})
    records["p_lr0"] = replace(records["p_lr0"], outdated="trained with version 1")
    found = studied(runs, records)
    assert found.warnings == [
        "The runs were trained with different graders (math grader): "
        "version 1 in p_lr0; version 2 in q_lr0.",
        "p_lr0: trained with version 1, which has been corrected since.",
    ]
    assert "math grader version 2" in render.markdown(found)


def test_forgetting_is_measured_from_the_start_model():
    found = studied(*study_runs({"p": 6, "q": 2}, [1e-4], seeds=1))
    assert "base" not in [entry.run for entry in found.forgetting]
    shown = found.shown_forgetting
    assert [(e.against, e.run) for e in shown] == [("base", "p_lr0"), ("base", "q_lr0")]
    assert shown[0].lost > shown[0].gained


def test_latex_has_the_spread_over_seeds_a_caption_and_a_label():
    text = render.latex(record_of(run_of(x=[5] * 20), run_of(x=SHAKY), k=[1]))
    assert rf"$\pm${100 * np.std([3, 8, 15], ddof=1) / 16:.1f}" in text
    assert r"\caption{pass@1, in \%." in text
    assert r"\label{tab:pass-at-k}" in text


def test_the_first_screen_answers_the_question(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    found = studied(*study_runs({"p": 6, "q": 2}, [1e-4]))
    brief, full = (printed(capsys, found, details=details) for details in (False, True))
    assert len(brief.splitlines()) <= 24
    assert brief.count(" p=") + brief.count(" p<") == 3 * len(found.rows)
    assert "Problems solved" in full
    assert "Problems solved" not in brief


def test_every_k_gets_a_line_and_the_result_it_has_alone(capsys):
    runs = run_of(64, x=range(1, 21)), run_of(64, x=range(4, 24))
    found = record_of(*runs, k=whole_numbers("1-16"), resamples=1000)
    assert found.rows[6] == record_of(*runs, k=[7], resamples=1000).rows[0]
    assert "x pass@16 " in printed(capsys, found)


@pytest.mark.parametrize("text", ["1-", "8-2", "1-99999999", "a"])
def test_bad_ranges_of_k_are_refused(text):
    with pytest.raises(InputError, match="--k takes"):
        whole_numbers(text)


def test_released_csv_columns_come_first():
    header = next(csv.reader(io.StringIO(render.flat_csv(record_of(run_of(x=[1]), run_of(x=[2]))))))
    tests = [f"{test}_{part}" for test in QUESTIONS for part in ("p", "low", "high")]
    plain = ["run", "against", "benchmark", "k", "baseline", "value", "delta"]
    assert header[:17] == [*plain, *tests, "disagreement"]


def test_one_model_alone_gets_its_scores(capsys, tmp_path):
    alone = study_of({"base": run_of(x=[4, 8])}, [], Compare())
    assert all("37.5" in printed(capsys, compare(alone), form) for form in ("table", "latex"))
    write_report(alone, compare(alone), tmp_path)
    assert "37.5" in (tmp_path / "report.html").read_text()
