"""pass@(k, T): from episodes to counts, and through every test."""

import json
from itertools import combinations

import numpy as np
import polars as pl
import pytest

from fgrpo.compare.load.study import study_of
from fgrpo.compare.record import ComparisonRecord
from fgrpo.compare.report import render
from fgrpo.compare.testing.build import compare
from fgrpo.config.compare import Compare
from fgrpo.errors import InputError
from fgrpo.formats.results import read_results
from fgrpo.formats.samples.scores import Scoring
from fgrpo.grading.tally import with_turns

HEADER = "benchmark,problem_id,n,correct,correct_by_turn"


def episodes(seed):
    rng = np.random.default_rng(seed)
    ids = np.repeat([f"p{i}" for i in range(12)], 8)
    return pl.DataFrame(
        {"problem_id": ids, "correct": rng.random(96) < 0.5, "turns": rng.integers(1, 5, 96)}
    )


def counts_of(table):
    counts = table.group_by("problem_id").agg(n=pl.len(), correct=pl.sum("correct"))
    return with_turns(counts.with_columns(benchmark=pl.lit("x")), table.lazy())


def compared(folder, *tables, **settings):
    runs = {}
    for name, table in zip("ab", tables, strict=True):
        text = table if isinstance(table, str) else table.write_csv()
        (path := folder / f"{name}.csv").write_text(text)
        runs[name] = read_results([path], Scoring())
    return compare(study_of(runs, [("a", "b")], Compare(resamples=1000, **settings)))


def test_it_is_the_share_of_k_episodes_that_hold_a_success_within_t_turns(tmp_path):
    found = compared(tmp_path, counts_of(episodes(0)), counts_of(episodes(1)), turns=[1, 3, 9])
    assert [(r.benchmark, r.turns, r.k) for r in found.rows] == [
        ("x", turns, k) for turns in (1, 3, 9) for k in (1, 2)
    ]
    for row in found.rows:
        shares = [
            any(correct and turns <= row.turns for _, correct, turns in drawn)
            for problem in episodes(1).partition_by("problem_id")
            for drawn in combinations(problem.rows(), row.k)
        ]
        assert row.value == pytest.approx(np.mean(shares))
    assert ComparisonRecord.from_json(json.dumps(found.as_dict())) == found
    assert "| run | x (T=1) | x (T=3) | x (T=9) |" in render.markdown(found)
    assert [row["turns"] for row in render.flat_rows(found)] == [1, 1, 3, 3, 9, 9]


def test_it_is_tested_as_if_the_later_successes_had_failed(tmp_path):
    early = pl.col("correct") & (pl.col("turns") <= 2)
    cut = compared(tmp_path, *(counts_of(episodes(s).with_columns(early)) for s in (0, 1)))
    found = compared(tmp_path, counts_of(episodes(0)), counts_of(episodes(1)), turns=[2, 4])
    assert [row.tests for row in found.rows[:2]] == [row.tests for row in cut.rows]
    assert found.bands[0].low == cut.bands[0].low


def test_the_turns_of_one_problems_samples_add_up(tmp_path):
    twice = f"{HEADER},text_hash\nx,0,4,2,2,h\nx,1,4,3,1 2,h\nx,2,8,0,0,g\n"
    row, _ = compared(tmp_path, twice, twice, turns=[1]).rows
    assert row.value == pytest.approx(3 / 16)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("x,p,8,2,,", "x,p,8,2,,", "needs counts with the column correct_by_turn"),
        ("x,p,8,2,1 1,", "x,p,8,2,,", "b has no correct_by_turn on x"),
        ("x,p,8,2,1 1,", "x,p,8,2,1 1,2", "b stopped sampling early"),
        ("x,p,8,2,1 1,", "x,p,8,2,1 2,", "add up to correct = 2; not '1 2'"),
        ("x,p,8,2,1 1,", "x,p,8,2,3 -1,", "must be whole numbers"),
    ],
)
def test_counts_that_cannot_give_it_are_refused(tmp_path, first, second, message):
    tables = (f"{HEADER},stop_after_correct\n{row}\n" for row in (first, second))
    with pytest.raises(InputError, match=message):
        compared(tmp_path, *tables, turns=[1])
