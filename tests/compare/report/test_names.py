"""Display names, wide tables, and the training curves."""

import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from comparisons import record_of, run_of, studied, study_runs
from fgrpo.compare.load.study import RunRecord
from fgrpo.compare.report import render
from fgrpo.compare.report.dynamics import dynamics_figure
from fgrpo.errors import InputError
from fgrpo_cli.output.comparison import print_comparison

QUICK = {"resamples": 1000, "m": 16}


def test_tables_show_display_names_and_data_keep_their_own():
    names = {"p_lr0": "GRPO", "base": "Start", "x": "AIME 2024", "q": "Ours", "q_lr11": "Fast"}
    runs = study_runs({"p": 6, "q": 2}, [1e-4, 1e-3], steps=[50], problems=12, n=16)
    found = studied(*runs, names=names, resamples=1000)
    text = render.markdown(found, details=True)
    assert not re.search(r"\b(p_lr0|base|x)\b", text)
    assert "| GRPO | Start | AIME 2024 |" in text
    assert "| Ours |" in text
    assert {(row["against"], row["benchmark"]) for row in render.flat_rows(found)} == {
        ("p_lr0", "x")
    }
    assert "nothing is called 'q_lr11'. Is it 'q_lr1'?" in found.warnings[-1]


@pytest.mark.parametrize("names", [{"a": "b"}, {"a": "Same", "b": "Same"}])
def test_two_runs_cannot_share_a_display_name(names):
    with pytest.raises(InputError, match="would be the name of 2 things"):
        record_of(run_of(x=[1, 2]), run_of(x=[3, 4]), names=names, **QUICK)


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    runs = (run_of(**{f"set{i}": rng.integers(0, 9, (2, 5)) for i in range(9)}) for _ in "ab")
    names = {"b": "qwen2_5_7b_fgrpo_gamma0p5_group16", "set0": "olympiadbench_text_only_english"}
    return record_of(*runs, names=names, **QUICK)


def test_latex_is_not_shrunk_for_nine_benchmarks_and_keeps_warnings_out_of_the_caption(wide):
    text = render.latex(replace(wide, names={}, warnings=["Cut\noff."]))
    assert "resizebox" not in text
    assert text.count(r"\begin{tabular}") == 1
    assert text.count(r"\scriptsize$\pm$") == len(wide.scores)
    assert [line for line in text.splitlines() if "Cut" in line] == ["% Warning: Cut off."]


def test_long_names_stay_whole_in_the_terminal(wide, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    print_comparison(wide)
    output = capsys.readouterr().out
    assert max(map(len, output.splitlines())) <= 80
    for name in wide.names.values():
        assert output.count(name[:8]) == output.count(name) > 0


def test_a_short_run_is_drawn_point_by_point_against_the_tokens_it_sampled(tmp_path):
    steps, groups = tmp_path / "steps.csv", tmp_path / "groups.parquet"
    steps.write_text(
        "step,reward,response_length,success/x,reward_style,lr\n1,0.1,10,0.5,,1\n2,0.9,2.5,1,3,1\n"
    )
    pl.DataFrame({"step": [1, 1, 2, 2, 2], "n": [4] * 5}).write_parquet(groups)
    found = record_of(run_of(x=[1, 2]), run_of(x=[3, 4]), names={"x": "Sums"}, **QUICK)
    records = {"b": RunRecord(steps=[steps], groups=[groups])}
    figure = dynamics_figure(found, records, {"": {"b": {"color": "k"}}}, by_tokens=True)
    assert {ax.get_title(): ax.lines[0].get_xydata().tolist() for ax in figure.axes} == {
        "reward": [[80, 0.1], [110, 0.9]],
        "response length (tokens)": [[80, 10], [110, 2.5]],
        "success on Sums (%)": [[80, 50], [110, 100]],
        "reward: style": [[110, 3]],
    }
    assert {(ax.lines[0].get_marker(), ax.get_xlim()[0]) for ax in figure.axes} == {("o", 0)}
