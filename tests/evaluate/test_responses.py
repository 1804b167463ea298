"""`fgrpo eval --responses`."""

import polars as pl
import pytest

from commands import fgrpo, rows
from fgrpo.config.data import ProblemSettings
from fgrpo.errors import InputError
from fgrpo.evaluate.responses import Responses, grade_responses
from graders import grader, write_rows
from tiny_models import Notes


def test_counts_verdicts_and_pass_at_k(tmp_path):
    write_rows(
        tmp_path / "r.jsonl",
        [
            {"problem_id": "007", "answer": "1/2", "response": r"\boxed{0.5}"},
            {"problem_id": 7, "answer": r"\boxed{25\%}", "response": ["25", "26"]},
            {
                "problem_id": "007",
                "answer": "1/2",
                "response": "0.5",
                "finish_reason": "MAX_TOKENS",
            },
        ],
    )
    args = ("--responses", "r.jsonl", "--out", "c.csv", "--verdicts", "v.jsonl")
    found = rows("eval", *args, cwd=tmp_path)
    assert [(r["k"], r["value"], r["cut_off"]) for r in found] == [(1, 0.5, 1), (2, 1.0, 1)]
    assert (tmp_path / "c.csv").read_text() == (
        "benchmark,problem_id,n,correct,cut_off,timeouts,errors\n"
        "responses,007,2,1,1,0,0\nresponses,7,2,1,0,0,0\n"
    )
    assert pl.read_ndjson(tmp_path / "v.jsonl")[
        "problem_id", "response", "gold", "correct"
    ].rows() == [
        ("007", r"\boxed{0.5}", "1/2", True),
        ("7", "25", r"25\%", True),
        ("7", "26", r"25\%", False),
        ("007", "0.5", "1/2", False),
    ]
    assert rows("compare", "c.csv", "c.csv", cwd=tmp_path)[0]["delta"] == 0


def test_golds_come_from_a_problem_file_by_its_own_ids(tmp_path):
    (tmp_path / "sums.csv").write_text("id,question,answer\na,1+1?,2\nb,2+2?,4\nc,3+3?,6\n")
    (tmp_path / "r.csv").write_text("Problem ID,Response\nb,It is 4.\na,It is 4.\n")
    args = ("--responses", "r.csv", "--problems", "sums.csv", "--out", "c.csv")
    done = fgrpo("eval", *args, cwd=tmp_path)
    assert "1 problems have no response" in done.stderr
    assert "50.0" in done.stdout
    counts = pl.read_csv(tmp_path / "c.csv").select("benchmark", "problem_id", "correct")
    assert counts.rows() == [("sums", "b", 1), ("sums", "a", 0)]


def test_an_id_that_could_mean_two_problems_is_refused(tmp_path):
    (tmp_path / "p.csv").write_text("id,idx,problem,answer\n1,0,q,4\n2,1,r,5\n")
    (tmp_path / "r.csv").write_text("problem_id,response\n0,\"['4', '5']\"\n")
    source = Responses(tmp_path / "r.csv", ProblemSettings(file=str(tmp_path / "p.csv")), "b")
    with grader() as judge:
        assert grade_responses(source, judge, None, Notes())["n", "correct"].rows() == [(2, 1)]
        source.path.write_text("problem_id,response\n1,5\n")
        with pytest.raises(InputError, match="two problems' id"):
            grade_responses(source, judge, None, Notes())


def test_a_failing_grader_fails_the_command_and_leaves_no_output(tmp_path):
    (tmp_path / "r.py").write_text("def score(response): return 1 / 0")
    write_rows(tmp_path / "r.jsonl", [{"problem_id": "a", "response": "x"}])
    args = ("--responses", "r.jsonl", "--reward", "r.py:score", "--verdicts", "v.jsonl")
    assert (
        "ZeroDivisionError" in fgrpo("eval", *args, "--out", "c.csv", cwd=tmp_path, status=1).stderr
    )
    assert {path.name for path in tmp_path.iterdir()} == {"r.py", "r.jsonl"}
