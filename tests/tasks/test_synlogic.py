"""Against the official SynLogic repository."""

import json
import os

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
