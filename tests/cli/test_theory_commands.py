"""The commands that need no workspace."""

import json
import subprocess
import sys

import polars as pl
import pytest

from commands import fgrpo, rows
from fgrpo.tasks.maze import draw

SMALL = ("--actions", 200, "--correct", 15, "--steps", 30)
MAZE = ".#.\n.#.\n..."


def test_tail_miss_gives_its_rows_peak_and_plot(tmp_path):
    options = ("--mu", 0.3, "--tau", 0.015, "--group-size", "2,8", "--plot", "new/curve.png")
    found = json.loads(fgrpo("tail-miss", *options, "--format", "json", cwd=tmp_path).stdout)
    assert found["rows"] == [
        pytest.approx({"group_size": 2, "active": 0.42, "tail_miss": 0.399}),
        pytest.approx({"group_size": 8, "active": 0.942286, "tail_miss": 0.828423}, abs=1e-6),
    ]
    assert found["peak"]["group_size"] == 9
    assert (tmp_path / "new/curve.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "new/curve.pdf").read_bytes().startswith(b"%PDF")


def test_simulate_prints_the_means_of_what_it_stores(tmp_path):
    sweep = ("--group-size", "2,256", "--gamma", "0,1", "--seeds", 2)
    found = rows("simulate", *sweep, *SMALL, "--out", "sweep", cwd=tmp_path)
    final = pl.read_csv(tmp_path / "sweep/final.csv")
    assert [(row["group_size"], row["gamma"]) for row in found] == [
        (2, 0),
        (2, 1),
        (256, 0),
        (256, 1),
    ]
    assert list(found[3]) == ["group_size", "gamma", "q_pos", "m_ret"]
    assert found[3]["q_pos"] == pytest.approx(final["q_pos"][6:].mean())
    assert len(pl.read_parquet(tmp_path / "sweep/curves.parquet")) == 8 * 31
    assert (tmp_path / "sweep/simulation.png").exists()


def test_advise_reads_a_counts_file_and_says_what_it_is_not(tmp_path):
    name = "[red]a\x1b[2J"
    (tmp_path / "c.csv").write_text(
        f"benchmark,problem_id,n,correct\n{name},1,8,4\n{name},2,8,0\nb,1,8,8\n"
    )
    command = ("advise", "c.csv", "--group-size", 2, "--gamma", 1)
    first, second = rows(*command, cwd=tmp_path)
    assert (first["benchmark"], first["active"], first["update_size"]) == (name, 0.25, 0.5)
    assert (second["active"], second["hard_weight"]) == (0, None)
    table = fgrpo(*command, cwd=tmp_path).stdout
    assert r"[red]a\x1b[2J: 2 problems" in table
    assert "predicts no score" in table


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("tail-miss --mu 0.3 --tau 0.3", "below mu"),
        ("tail-miss --mu 0.3 --tau 0.1 --group-size 2.5", "whole numbers"),
        ("simulate", "--group-size 2,256"),
        ("simulate --gamma nan", "finite"),
        ("simulate --actions 100", "below actions"),
        ("simulate short --seeds 1", "give --set alone"),
        ("advise missing.csv", "missing.csv"),
        ("inspect grpo --forgotten --problem 1", "Give one"),
    ],
)
def test_bad_input_is_explained(tmp_path, command, message):
    assert message in fgrpo(*command.split(), cwd=tmp_path, status=2).stderr


def test_the_theory_loads_no_torch():
    modules = "fgrpo.analysis.simulate, fgrpo.theory.advice, fgrpo.theory.plots"
    modules += ", fgrpo_cli.output.inspection"
    code = f"import sys, {modules}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize(
    ("response", "inside"),
    [
        ("D R", ["S# ", "o# ", "oo@"]),
        ("DRR", ["S# ", "o# ", "oooX"]),
        ("R", ["SX ", " # ", "  G"]),
        ("DRU?L", ["S#@", "o#o", "ooo"]),
        ("no", ["S# ", " # ", "  G"]),
    ],
)
def test_a_maze_is_drawn_with_the_path_taken(response, inside):
    walled = ["#####", *(f"#{row}#"[:5] for row in inside), "#####"]
    assert [line[::2] for line in draw(MAZE, response).splitlines()] == walled
