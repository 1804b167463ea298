"""The tables in each format, and the report."""

import base64
import csv
import io
import json
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from commands import TINY_MAZE, edit, fgrpo, init
from comparisons import record_of, run_of, studied, study_runs
from fgrpo import pass_at_k
from fgrpo.compare.load.study import RunRecord, study_of
from fgrpo.compare.record import ComparisonRecord
from fgrpo.compare.report import render
from fgrpo.compare.report.dynamics import ema, over_seeds
from fgrpo.compare.report.page import write_report
from fgrpo.compare.report.tables import points
from fgrpo.compare.testing.build import compare
from fgrpo.compare.testing.curves import curves
from fgrpo.config.compare import Compare
from fgrpo.jobs.store.runs import load_evaluations, mean_drift
from fgrpo_cli.output import Output
from fgrpo_cli.output.comparison import print_comparison

ODD = r"=<b>*a*|[/x](y) $\z_%&{"
BEFORE, AFTER = [2, 3, 1, 4] * 5, [16, 14, 0, 15] * 5


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def with_odd_names(records=None):
    runs = {"a": run_of(**{ODD: BEFORE}), ODD: run_of(**{ODD: AFTER})}
    return study_of(runs, [("a", ODD)], Compare(k=[1, 16]), records)


@pytest.fixture(scope="module")
def odd():
    return compare(with_odd_names())


def test_markdown_renders_names_as_text(odd):
    page = Page(MarkdownIt("commonmark").enable("table").render(render.markdown(odd)))
    assert page.texts.count(ODD) == 8
    assert page.tags == {"h3", "p", "table", "thead", "tbody", "tr", "th", "td", "strong", "ins"}


def test_latex_marks_the_better_and_the_significant(odd):
    lines = render.latex(odd).splitlines()
    name = r"=\textless{}b\textgreater{}{*}a{*}\textbar{}{[}/x{]}(y) \$\textbackslash{}z\_\%\&\{"
    assert lines[lines.index(r"\midrule") + 1 :][:3] == [
        r"a & 15.6 / \textbf{100.0} \\",
        name + r" & \underline{\textbf{70.3}} / 75.0 \\",
        r"\bottomrule",
    ]


@pytest.mark.parametrize("holm", [False, True])
def test_a_stored_comparison_reads_back_whole(holm):
    made = studied(*study_runs({"p": 6, "q": 2}, [1e-4, 1e-3]), holm=holm, resamples=1000)
    assert made.matched and made.bands and made.forgetting[0].lost_problems
    stored = json.dumps(made.as_dict())
    assert json.dumps(ComparisonRecord.from_json(stored).as_dict()) == stored


def test_csv_holds_the_json_rows_and_no_formula(odd):
    first, last = csv.DictReader(io.StringIO(render.flat_csv(odd)))
    assert first["run"] == first["benchmark"] == f"'{ODD}"
    assert float(first["problems_low"]) == odd.rows[0].problems.low
    assert (last["delta"], last["subsampling_p"]) == ("-0.25", "")


def test_the_terminal_shows_names_as_text(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    name = "[/x]\x1b[2J"
    print_comparison(
        record_of(run_of(**{name: BEFORE}), run_of(**{name: AFTER})), Output.TABLE, forgotten=True
    )
    output = capsys.readouterr().out
    assert r"[/x]\x1b[2J" in output
    assert "unknown" in output


def test_the_papers_table_fits_80_columns_with_every_number_whole(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    rng = np.random.default_rng(0)
    names = ["aime24", "aime25", "math500", "olympiadbench", "gpqa_diamond", "ifeval"]
    runs = (run_of(1024, **{b: rng.integers(0, top, (2, 9)) for b in names}) for top in (3, 9))
    comparison = record_of(*runs)
    print_comparison(comparison, Output.TABLE, details=True)
    output = capsys.readouterr().out
    assert max(map(len, output.splitlines())) <= 80
    for row in comparison.rows:
        assert f"\n{row.benchmark} " in output
        assert f"{100 * row.value:.1f}" in output
        assert f"{points(row.seeds.low)}, {points(row.seeds.high)}]" in output


def test_drift_is_a_column_of_means_over_seeds(tmp_path):
    for seed, drift in enumerate([0.4, None, 0.5]):
        (tmp_path / f"{seed}.json").write_text(json.dumps({"data": "d", "drift": drift}))
    drift = {"b": mean_drift(sorted(tmp_path.iterdir()))}
    text = render.markdown(replace(record_of(run_of(x=BEFORE), run_of(x=AFTER)), drift=drift))
    assert "| run | x | drift |" in text
    assert " | 0.45 |" in text


def test_curves_hold_each_run_and_the_paired_change(odd):
    points = {
        (point.run, point.against, point.k): point for point in curves(with_odd_names(), odd.bands)
    }
    for k in (1, 2, 4, 8, 16):
        own, change = points["a", "", k], points[ODD, "a", k]
        assert own.value == pytest.approx(pass_at_k(16, BEFORE, k).mean())
        assert change.value == pytest.approx(pass_at_k(16, AFTER, k).mean() - own.value)
    table = odd.rows[0].problems
    assert points[ODD, "a", 1][-3:-1] == pytest.approx((table.low, table.high), abs=0.03)


def write_steps(folder):
    for seed in (0, 1):
        lines = [f"{i},{i / 200 + seed},0.5,9,{'' if i % 150 else seed}" for i in range(1, 200)]
        header = "step,reward,entropy,response_length,pass@1/x"
        (folder / f"{seed}.csv").write_text("\n".join([header, *lines]))
    return sorted(folder.glob("*.csv"))


def test_dynamics_are_means_over_seeds(tmp_path):
    found = over_seeds(write_steps(tmp_path))
    assert found["pass@1/x"].rows() == [(150, 50, 0, 100)]
    reward = found["reward"]["mean"].to_list()
    assert reward == pytest.approx(np.arange(1, 200) / 200 + 0.5)
    assert ema(reward) == pytest.approx(
        pd.Series(reward).ewm(alpha=0.08, adjust=False).mean().tolist()
    )


def test_the_report_is_self_contained_and_repeatable(tmp_path):
    odd, written = with_odd_names({ODD: RunRecord(steps=write_steps(tmp_path))}), []
    for folder in (tmp_path / "one", tmp_path / "two"):
        write_report(odd, compare(odd), folder)
        written.append({path.name: path.read_bytes() for path in folder.rglob("*.*")})
    assert written[0] == written[1]
    page = Page(written[0]["report.html"].decode())
    assert page.texts.count(ODD) == 8
    names = ("pass_at_k", "change", "difficulty", "dynamics")
    images = [base64.b64decode(link.removeprefix("data:image/png;base64,")) for link in page.links]
    assert images == [written[0][f"{name}.png"] for name in names]
    assert all(written[0][f"{name}.pdf"].startswith(b"%PDF") for name in names)


@pytest.mark.full
def test_the_stage_compares_pairs_and_warns_of_what_no_cache_key_holds(tmp_path):
    folder = init(tmp_path / "w", TINY_MAZE)
    edit(folder, {"compare.pairs": {"grpo": "base"}})
    done = fgrpo("compare", "--format", "json", "--report", "../copy", cwd=folder)
    assert {(row["against"], row["run"]) for row in json.loads(done.stdout)["rows"]} == {
        ("base", "grpo")
    }
    assert "differ" not in done.stderr
    assert (tmp_path / "copy/figures/dynamics.pdf").is_file()

    path = folder / "artifacts/manifests/rollout/grpo-0-maze_test.json"
    path.write_text(path.read_text().replace('"float32"', '"bfloat16"'))
    runs = [load_evaluations(folder, [f"{key}-maze_test"]) for key in ("base-tiny", "grpo-0")]
    assert [run.start_model for run in runs] == [True, False]
    assert "The results differ in dtype: float32 in a; bfloat16 in b." in record_of(*runs).warnings
