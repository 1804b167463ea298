"""`fgrpo compare` on counts tables."""

import json
import subprocess
import sys

import numpy as np
import pytest

from commands import fgrpo, rows
from comparisons import compared, run_of
from fgrpo import pass_at_k
from fgrpo.compare.load.study import averages_of
from fgrpo.errors import InputError
from fgrpo.formats.counts import read_counts
from fgrpo.formats.results import read_results
from fgrpo.formats.samples.scores import Scoring

HEADER = "benchmark,problem_id,n,correct\n"
BEFORE = HEADER + "b,007,8,2\nb,7,8,0\n"
AFTER = HEADER + "b,7,8,8\nb,007,8,4\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a.csv").write_text(BEFORE)
    (tmp_path / "b.csv").write_text(AFTER)
    return tmp_path


def table(tmp_path, text):
    (tmp_path / "counts.csv").write_text(text)
    return read_results([tmp_path / "counts.csv"], Scoring())


def test_json_rows_follow_the_interface(folder):
    first, beyond_m = rows("compare", "a.csv", "b.csv", "--k", "1,8", cwd=folder)
    expected = {"run": "b.csv", "benchmark": "b", "k": 1, "seeds": None}
    expected |= {"baseline": 0.125, "value": 0.75, "delta": 0.625}
    assert {key: first[key] for key in expected} == pytest.approx(expected)
    # A tie needs both of the baseline's 2 of 8 drawn, and none of the run's 4 of 8.
    tie = (1 / 28) * (6 / 28)
    assert first["subsampling"] == pytest.approx({"p": 2 * tie, "low": 0.25, "high": 1.0})
    # Two gains in two problems happen one time in four.
    assert first["problems"] == pytest.approx({"p": 0.5, "low": -1, "high": 1}, abs=0.03)
    assert "particular to these problems" in first["disagreement"]
    assert (beyond_m["delta"], beyond_m["subsampling"]) == (0.5, None)


def test_files_of_one_name_are_seeds_and_pairs_have_their_own_baselines(folder):
    args = ("x=a.csv", "x=b.csv", "y=b.csv", "b.csv", "a.csv", "--pairs", "--k", 1)
    found = rows("compare", *args, cwd=folder)
    assert [(row["against"], row["run"]) for row in found] == [("x", "y"), ("b.csv", "a.csv")]
    assert [row["delta"] for row in found] == pytest.approx([0.3125, -0.625])


def test_comparing_files_loads_nothing_heavy(folder):
    code = (
        "import sys; from fgrpo_cli.main import app; "
        "app(['compare', 'a.csv', 'b.csv'], standalone_mode=False); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=folder, text=True).split()
    assert "fgrpo.stats.bootstrap" in loaded
    assert set(loaded).isdisjoint({"torch", "dvc", "matplotlib", "polars"})


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["a.csv"], "Name a baseline"),
        (["a.csv", "b.csv", "a.csv", "--pairs"], "a.csv has none"),
        (["a.csv", "grpo"], "no workspace"),
        (["a.csv", "b.csv", "--average", "all=b,bb"], "Did you mean 'b'?"),
        (["a.csv", "b.csv", "--report", "a.csv/x"], "takes a folder"),
    ],
)
def test_bad_arguments_exit_with_2(folder, args, message):
    assert message in fgrpo("compare", *args, cwd=folder, status=2).stderr


def test_seeds_with_unequal_n_are_averaged(tmp_path):
    seeds = "benchmark,problem_id,n,correct,seed\nb,7,8,8,0\nb,007,8,8,0\nb,7,4,0,1\nb,007,4,2,1\n"
    result = compared(table(tmp_path, BEFORE), table(tmp_path, seeds))
    assert result["rows"][0]["value"] == pytest.approx(0.625)
    assert result["benchmarks"]["b"] == {"problems": 2, "n": 4, "m": 1, "seeds": {"a": 1, "b": 2}}
    json.dumps(result, allow_nan=False)


def test_there_is_no_test_where_the_subsample_is_the_whole():
    found = compared(run_of(x=[1, 2]), run_of(x=[3, 4]), m=16)["rows"]
    assert [row["subsampling"] for row in found] == [None, None]


def test_counts_that_stopped_early_get_their_own_estimator_and_no_subsampling(tmp_path):
    stopped = f"{HEADER[:-1]},stop_after_correct,max_n\nb,007,5,2,2,8\nb,7,2,2,2,8\n"
    result = compared(table(tmp_path, BEFORE), table(tmp_path, stopped), k=[1, 2, 8])
    # Before the last draws, 1 of 4 and 1 of 1 were correct.
    assert [row["value"] for row in result["rows"]] == pytest.approx([0.625, 0.75, 1])
    assert [row["subsampling"] for row in result["rows"]] == [None] * 3
    assert result["benchmarks"]["b"]["n"] == 8


def test_holm_corrects_each_question_across_the_table():
    runs = run_of(x=[2] * 9, y=[4] * 9), run_of(x=[6] * 9, y=[7] * 9)
    plain, corrected = compared(*runs)["rows"], compared(*runs, holm=True)["rows"]
    for test in ("subsampling", "problems"):
        before, after = ([row[test]["p"] for row in found] for found in (plain, corrected))
        assert [row[test]["p_uncorrected"] for row in corrected] == before
        assert min(after) == pytest.approx(6 * min(before))


def test_the_literal_procedure_is_an_option():
    runs = run_of(x=[2] * 9), run_of(x=[5] * 9)
    exact, drawn = (compared(*runs, k=[1], monte_carlo=on)["rows"][0] for on in (False, True))
    assert (exact["subsampling_method"], drawn["subsampling_method"]) == ("exact", "draws")
    assert drawn["subsampling"]["p"] == pytest.approx(exact["subsampling"]["p"], abs=0.01)


def test_default_averages():
    found = averages_of(["AIME24", "MATH-500", "ifeval", "gpqa_diamond"], {})
    assert found == {
        "in_domain": ["AIME24", "MATH-500"],
        "out_of_domain": ["ifeval", "gpqa_diamond"],
    }
    assert averages_of(["aime24", "mine"], {}) == {"average": ["aime24", "mine"]}
    assert averages_of(["aime24"], {}) == {}


def test_what_was_forgotten():
    before, after = np.array([1, 2, 3, 0, 0, 30, 20]), np.array([0, 0, 64, 9, 0, 64, 64])
    (found,) = compared(run_of(64, x=before), run_of(64, x=after))["forgetting"]
    assert [found[key] for key in ("both", "lost", "gained", "neither")] == [3, 2, 1, 1]
    assert [problem["problem_id"] for problem in found["lost_problems"]] == ["p001", "p000"]
    assert [problem["problem_id"] for problem in found["gained_problems"]] == ["p003"]
    levels = {level["level"]: level["delta"]["pass@1"] for level in found["by_difficulty"]}
    assert levels == pytest.approx({"0": 4.5 / 64, "1-10%": 58 / 3 / 64, "10-50%": 39 / 64})
    behind = (
        k for k in range(1, 65) if sum(pass_at_k(64, after, k) - pass_at_k(64, before, k)) < 0
    )
    assert found["crossings"] == [{"k": next(behind), "ahead": "baseline"}]


def test_more_samples_do_not_count_as_solving_more():
    (found,) = compared(run_of(4, x=[0, 1]), run_of(16, x=[1, 1]))["forgetting"]
    assert (found["gained"], found["lost"]) == pytest.approx((0.25, 0.75))


def test_the_overlap_is_used_on_request(tmp_path):
    other = table(tmp_path, HEADER + "b,007,8,6\nb,9,8,0\nc,1,8,0\n")
    result = compared(table(tmp_path, BEFORE), other, overlap=True)
    assert result["rows"][0]["delta"] == pytest.approx(0.5)
    assert result["warnings"][-1] == "The b problems differ: 1 are used, and 2 left out."


def test_a_spreadsheet_export_reads_the_same(folder):
    saved = "\ufeffBenchmark; Problem_ID ;N;Correct\r\n\r\nb;007;8.0;2\r\nb;7;8.00E+00;0\r\n;;;\r\n"
    assert table(folder, saved) == read_results([folder / "a.csv"], Scoring())
    assert read_counts(folder / "counts.csv")["correct"].to_list() == [2, 0]


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (HEADER + "b,007,8,2\nb,9,8,0\n", {}, r"1 only in a \(7\); 1 only in b \(9\). --overlap"),
        (HEADER + "b,9,8,0\n", {"overlap": True}, "None is shared"),
        (HEADER + "c,007,8,2\n", {}, "The benchmarks differ"),
        (AFTER, {"k": [9]}, "k = 9, but b has problems with n = 8"),
        (AFTER, {"m": 9}, "m = 9"),
        (AFTER, {"averages": {"b": ["b"]}}, "has the name of a benchmark"),
        (AFTER, {"pair_by": "text"}, "which a does not give"),
        (HEADER + "b,7,8,9\n", {}, "line 2: 9 correct of n = 8"),
        (HEADER + "b,7,99999999,9\n", {}, "over the limit"),
        (HEADER + "b,7,8,1\nb,7,8,1\n", {}, "line 3: problem 7 of b is listed twice"),
        (HEADER + "b,7,1.000,1\n", {}, "line 2: n must be a whole number"),
        (HEADER + "b,7,1.02E+03,1\n", {}, "line 2: n must be a whole number"),
        (HEADER + "b,7,8\n", {}, "line 2: 3 cells"),
        (f"{HEADER[:-1]},seed\nb,7,8,1,0\nb,007,8,1,\n", {}, "a seed on some rows"),
        ("benchmark,id,n,correct\nb,7,8,1\n", {}, "lacks problem_id"),
        (f"{HEADER[:-1]},timeouts\nb,7,8,1,9\n", {}, "timeouts = 9 is more than n"),
        (f"{HEADER[:-1]},stop_after_correct\nb,7,8,3,2\n", {}, "but stop_after_correct is 2"),
        (f"{HEADER[:-1]},max_n\nb,7,8,3,4\n", {}, "max_n = 4 must"),
        (HEADER, {}, "holds no counts"),
    ],
)
def test_bad_counts_are_refused(tmp_path, text, settings, message):
    with pytest.raises(InputError, match=message):
        compared(table(tmp_path, BEFORE), table(tmp_path, text), **settings)


def test_one_id_for_two_texts_is_refused(tmp_path):
    runs = [table(tmp_path, f"{HEADER[:-1]},text_hash\nb,7,8,1,{h}\n") for h in "xy"]
    with pytest.raises(InputError, match="Problem 7 has one text in a and another in b"):
        compared(*runs)
    assert compared(*runs, pair_by="id")["rows"][0]["delta"] == 0
