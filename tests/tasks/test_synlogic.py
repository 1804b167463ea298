"""Against the official SynLogic repository."""

import json
import os
from pathlib import Path

import pytest

from fgrpo.grading.verdict import Attempt
from graders import answering, grader, read

pytestmark = pytest.mark.peers
FORMS = {"bare": "{}", "boxed": "\\boxed{{{}}}", "python_block": "```python\n{}\n```"}


@pytest.fixture(scope="module")
def judge():
    if not (checkout := os.environ.get("FGRPO_SYNLOGIC")):
        pytest.skip("FGRPO_SYNLOGIC is not set")
    with grader(verifiers=checkout) as judge:
        yield judge


@pytest.mark.parametrize("form", FORMS)
def test_verdicts_equal_the_official_ones(judge, reference_data, form):
    rows = read(reference_data / "problems/synlogic_generated.jsonl").kept
    responses = [FORMS[form].format(row.problem.metadata["game"]["answer"]) for row in rows]
    attempts = [
        answering(row.problem, f"<answer>{text}</answer>")
        for row, text in zip(rows, responses, strict=True)
    ]
    expected = [row.record.get(f"official_verifier_accepts_answer.{form}") for row in rows]
    assert [verdict.correct for verdict in judge.grade(attempts)] == expected
    assert any(expected)


# For each family that calls eval(): a puzzle, an answer's form, and a right answer to put in it.
EVALUATING = {
    "arc_agi": ({"answer": [[1]]}, "{}", "[[2 - 1]]"),
    "cipher": ({"answer": "[[abc]]"}, "```python\n{}\n```", "[['abc']]"),
    "goods_exchange": (
        {"metadata": {"owns_after": "(('a','b'),('c','d'))"}},
        "```python\n{}\n```",
        "(('c','d'),('a','b'))",
    ),
    "zebra_puzzle": ({"answer": '{"a": "b"}'}, "{}", "{'a': 'b'}"),
    "math_path": ({"metadata": {"ref_expr": "1+2=3", "query_expr": "?+?=3"}}, "[[{}]]", "2+1=3"),
    "mathador": (
        {"metadata": {"numbers": [4, 6], "operators": ["*"], "result": 24}},
        "```python\n{}\n```",
        "4*6",
    ),
    "arrow_maze": ({"metadata": {"maze": [["1", "X"]]}}, "```python\n{}\n```", "[['1', '→']]"),
}


@pytest.mark.parametrize("family", EVALUATING)
def test_model_text_is_never_run(judge, family, tmp_path):
    game, form, right = EVALUATING[family]
    metadata = json.dumps({"family": family, "game": {"question": "", "answer": ""} | game})
    marker = tmp_path / "ran"
    attacks = [
        f"[[open({str(marker)!r}, 'w')]]",
        f"(open({str(marker)!r}, 'w'))",
        "len('x') and 2+1=3",
    ]
    attempts = [
        Attempt("p", "synlogic", "", metadata, f"<answer>{form.format(text)}</answer>")
        for text in (right, *attacks)
    ]
    assert [verdict.correct for verdict in judge.grade(attempts)] == [True, False, False, False]
    assert not marker.exists()


def test_mathador_needs_the_right_value(judge):
    rows = read(Path(__file__).parent / "cases/mathador.jsonl", task="synlogic").kept
    verdicts = judge.grade([answering(row.problem, row.record.get("response")) for row in rows])
    assert [verdict.correct for verdict in verdicts] == [False, False, True]


# A puzzle, a right answer, and wrong ones that the family's own verifier accepts.
GAPS = {
    "math_path": (
        {"metadata": {"ref_expr": "(1+2)*3=9", "query_expr": "(?+?)*?=9"}},
        "[[(2+1)*3=9]]",
        ["[[1+2*4=9]]", "[[(1+1)*1<9]]", "[[(1+1)*19]]"],
    ),
    "norinori": (
        {"metadata": {"region_grid": [list("AAB"), list("AAB"), list("AAB")]}},
        "[[(1, 1), (2, 1)], [(2, 3), (3, 3)]]",
        ["[]", "I give up", "[[(1, 1), (2, 1)]]"],
    ),
    "futoshiki": (
        {
            "answer": [[1, 2], [2, 1]],
            "metadata": {"grid_size": 2, "prefilled_coords": [[0, 0]], "constraints": []},
        },
        "[[1 2,2 1]]",
        ["[[2 1,1 2]]"],
    ),
    "bbeh_web_of_lies": ({"answer": "yes"}, "'yes'", ["'(e)'"]),
    "operation": ({"answer": "7"}, "7", ["3 or 7", "not 7"]),
}


@pytest.mark.parametrize("family", GAPS)
def test_what_a_verifier_overlooks_is_checked(judge, family):
    game, right, wrong = GAPS[family]
    metadata = json.dumps({"family": family, "game": {"question": "", "answer": ""} | game})
    said = [
        Attempt("p", "synlogic", "", metadata, f"<answer>{a}</answer>") for a in (right, *wrong)
    ]
    assert [verdict.correct for verdict in judge.grade(said)] == [True] + [False] * len(wrong)


def test_no_family_accepts_nothing_or_its_question(judge, reference_data):
    problems = read(reference_data / "problems/synlogic_generated.jsonl").problems
    said = [
        answering(problem, f"<answer>{form.format(text)}</answer>")
        for problem in problems
        for text in ("", "[]", problem.metadata["game"]["question"].replace("answer>", ""))
        for form in FORMS.values()
    ]
    verdicts = zip(said, judge.grade(said), strict=True)
    assert [attempt.response for attempt, verdict in verdicts if verdict.correct] == []
