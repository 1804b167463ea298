"""Each kind of grading fault, with right answers and near misses. All are model-labelled."""

import json
from pathlib import Path

import pytest
from asked_cases import ASKED
from math_cases import BOXED, WHOLE

from graders import answering, grader, math, read, write_rows

CASES = Path(__file__).parent / "cases"
ROWS = list(map(json.loads, (CASES / "grading.jsonl").read_bytes().splitlines()))


def kind_of(row):
    """IFEval's rows are one kind, since its grader is slow to start."""
    return "ifeval" if row["task"] == "ifeval" else row["kind"]


KINDS = [
    pytest.param(kind, marks=[pytest.mark.full] * (kind == "ifeval"))
    for kind in dict.fromkeys(map(kind_of, ROWS))
]


@pytest.fixture(scope="module")
def judge():
    with grader(timeout=30) as judge:
        yield judge


def misjudged(judge, cases):
    verdicts = judge.grade([attempt for attempt, _ in cases])
    return [
        (attempt.answer, attempt.response, verdict)
        for (attempt, correct), verdict in zip(cases, verdicts, strict=True)
        if (verdict.correct, verdict.status) != (correct, "graded")
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_rows_as_a_user_would_give_them(judge, tmp_path, kind, request, monkeypatch):
    cases = []
    for row in (row for row in ROWS if kind_of(row) == kind):
        (problem,) = read(write_rows(tmp_path / "p.jsonl", [row])).problems
        cases.append((answering(problem, row["response"]), row["correct"]))
    if kind == "ifeval":
        monkeypatch.setenv(
            "NLTK_DATA", str(request.getfixturevalue("reference_data") / "nltk_data")
        )
        judge = grader()
        request.addfinalizer(judge.__exit__)
    assert misjudged(judge, cases) == []


@pytest.mark.parametrize(
    ("name", "settings", "golds", "first"),
    [
        ("options_as_text", {}, "BCA", "21"),
        ("options_as_object", {"answer_column": "label"}, "CAD", "3"),
        ("position_gold", {"first_option": 0}, "CAD", "trout"),
        ("lettered_options", {"answer_column": "correct"}, "BDA", "6"),
    ],
)
def test_files_of_options(name, settings, golds, first):
    problems = read(CASES / f"{name}.jsonl", **settings).problems
    assert [(p.task, p.answer) for p in problems] == [("choice", gold) for gold in golds]
    assert f"\n(A) {first}\n(B) " in problems[0].text


def test_copying_the_target_earns_nothing(judge):
    problem = read(CASES / "countdown.jsonl").problems[0]
    said = [(answering(problem, f"<answer>{a}</answer>"), a != "29") for a in ("29", "3*8+5")]
    assert misjudged(judge, said) == []


def test_countdown_takes_x_for_times(judge):
    problem = read(CASES / "countdown.jsonl").problems[0]
    assert misjudged(judge, [(answering(problem, "Answer: (3 x 8) + 5 = 29"), True)]) == []


def test_a_gold_with_spaced_thousands(judge):
    rows = map(json.loads, (CASES / "space_gold.jsonl").read_bytes().splitlines())
    said = [(math(row["answer"], row["response"]), row["problem_id"] == "right") for row in rows]
    assert misjudged(judge, said) == []


@pytest.mark.parametrize("kind", BOXED)
def test_what_an_answer_means(judge, kind):
    cases = [
        (math(gold, rf"So it is $\boxed{{{answer}}}$."), answer in right)
        for gold, right, wrong in BOXED[kind]
        for answer in right + wrong
    ]
    assert misjudged(judge, cases) == []


@pytest.mark.parametrize("kind", WHOLE)
def test_which_answer_counts(judge, kind):
    right, wrong = WHOLE[kind]
    assert misjudged(judge, [(math("12", text), text in right) for text in right + wrong]) == []


@pytest.mark.parametrize("kind", ASKED)
def test_what_depends_on_the_question(judge, kind):
    cases = [
        (math(gold, text, question), text in right)
        for question, gold, right, wrong in ASKED[kind]
        for text in right + wrong
    ]
    assert misjudged(judge, cases) == []
