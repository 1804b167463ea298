"""Real problems, answered with their own words; and real chat replies that box nothing."""

import json
import re
from fractions import Fraction

import pytest
from test_real_golds import FILES

from graders import answering, grader, math, read

pytestmark = pytest.mark.full
FORMULA = re.compile(
    r"\$\$([^$]+)\$\$|(?<!\\)\$([^$]+)(?<!\\)\$|\\\[(.+?)\\\]|\\\((.+?)\\\)"
    r"|(\d[\d.]*(?: ?[-+*/×] ?\d[\d.]*)+)",
    re.DOTALL,
)


@pytest.fixture(scope="module")
def judge():
    with grader(timeout=2) as judge:
        yield judge


@pytest.fixture(scope="module")
def problems(reference_data):
    return [p for name in FILES.split() for p in read(reference_data / "problems" / name).problems]


@pytest.mark.parametrize("space", [" ", "  "])
def test_a_copy_of_the_question_is_never_right(judge, problems, space):
    verdicts = judge.grade([answering(p, p.text.replace(" ", space)) for p in problems])
    assert [p.text for p, v in zip(problems, verdicts, strict=True) if v.correct] == []


def symbols(formula):
    """The digits and letters of a value, without any name before it or unit after it."""
    last = re.split(r"=|\\boxed", formula.replace(r"\mathrm{th}", ""))[-1]
    value = re.sub(r"\\(?:text|mathrm) ?\{ [^}]*\}|\\[a-zA-Z]+|\.0+\b", "", last)
    return sorted(re.findall(r"\w", re.sub(r"\b0+(?=\d)", "", value)))


def number(formula):
    plain = re.sub(r"\\frac\{(\d+)\}\{(\d+)\}", r"\1/\2", formula)
    return re.fullmatch(r"[\d.]+(/\d+)?", plain) and Fraction(plain)


def test_an_expression_of_the_question_is_right_only_in_the_golds_form(judge, problems):
    """Or as a plain number that is the gold by chance, such as 6.5 for 13/2."""
    found = ((p, {"".join(parts).strip() for parts in FORMULA.findall(p.text)}) for p in problems)
    cases = [(p, said) for p, own in found for said in sorted(own) if re.search(r"\d|\\", said)]
    verdicts = judge.grade([answering(p, rf"\boxed{{{said}}}") for p, said in cases])
    accepted = [(p.answer, said) for (p, said), v in zip(cases, verdicts, strict=True) if v.correct]
    other = [(gold, said) for gold, said in accepted if symbols(gold) != symbols(said)]
    assert accepted
    assert [pair for pair in other if not number(pair[0]) or len({*map(number, pair)}) > 1] == []


@pytest.mark.parametrize(
    ("name", "column", "right"),
    [("gpt4o", "gpt-4o (question)", 558), ("qwen32", "model_answer", 556)],
)
def test_chat_replies_score_their_model_labelled_totals(judge, reference_data, name, column, right):
    rows = json.loads((reference_data / f"responses/gsm8k_{name}.json").read_text())
    golds = [row["answer"].rpartition("#### ")[2] for row in rows]
    said = [math(gold, row[column], row["question"]) for gold, row in zip(golds, rows, strict=True)]
    assert abs(sum(verdict.correct for verdict in judge.grade(said)) - right) <= 5
