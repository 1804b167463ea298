import random
from itertools import product

import pytest
from math_verify import parse, verify

from fgrpo.config.grading import GraderSettings
from fgrpo.tasks.math import TASK
from fgrpo.tasks.task import Gold
from graders import grader, math

CORRECTED = r"First \boxed{2}. " + "That was wrong, so I start again. " * 3 + r"\boxed{3}"
PLAIN = [
    ("7t", r"\boxed{7}"),
    ("8", r"<think>\boxed{8}</think> 9"),
    ("4.5e33", r"\boxed{4.5 \times 10^{33}}"),
    ("1/2", "It is $0.5$."),
]
CASES = [
    (r"\frac{1}{2}", r"So it is \boxed{0.5}.", True),
    (r"2\sqrt{2}", r"\boxed{\sqrt{8}}", True),
    (r"2\sqrt{2}", r"\boxed{2}", False),
    ("$x^2+1$", r"\boxed{1+x^2}", True),
    ("$(1,2)$,$(3,4)$", r"\boxed{(3,4),(1,2)}", True),
    (r"\$18", "She makes 18 dollars.", True),
    (r"25\%", r"\boxed{25}", True),
    ("025", r"\boxed{25}", True),
    ("27.0", r"\boxed{27}", True),
    ("7", "I do not know ☃\n", False),
    ("7", "", False),
    # words
    ("New York", "New York", True),
    ("New York", "Answer: new york, since the table says so.", True),
    ("New York", r"\boxed{\text{New York}}", True),
    ("New York", "Parcel PA31 is in **New York**.", True),
    ("New York", "It's New York. Note: it was in Boston.", True),
    ("the Beatles", "The band was called Beatles.", True),
    ("Alice in Wonderland", "The answer is Alice in Wonderland.", True),
    ("Hot or Not", "Hot or Not", True),
    ("São Paulo", "It is in SÃO PAULO!", True),
    (r"\text{even}", "So the function is even.", True),
    (r"\text{even}", "So the function is not even.", False),
    ("York", "It is in New York.", False),
    ("New York", "It is in York.", False),
    ("New York", "It is in Boston or it is in New York.", False),
    ("New York", "It is in Boston, Paris, New York.", False),
    ("New York", "It is in Boston, it is in Paris, it is in New York.", False),
    ("New York", "It is in New York since Monday, or in Boston.", False),
    ("New York", "I don't think it is in New York.", False),
    ("New York", "Is it in New York?", False),
    ("New York", "It is in New York. Sorry, it is in Boston.", False),
    ("New York", r"\boxed{Boston}. The other one is in New York.", False),
    ("Tokyo", "The capital and largest city is 'Tokyo', because it is big and old.", True),
    ("odd", "Since 7 is prime, the result is odd.", True),
    ("odd", "The answer is odd because the exponent is even.", True),
    ("even", "The answer is odd because the exponent is even.", False),
    ("yes", "Yes, it is.", True),
    ("no", "Yes, it is.", False),
    ("no", "It is yes because it is no.", False),
    ("St. Louis", "St. Louis", True),
    ("Tokyo", "It cannot be Tokyo.", False),
    ("Tokyo", "It is unlikely to be Tokyo.", False),
    ("Tokyo", "The wrong answer is Tokyo.", False),
    ("Tokyo", "<answer>It is Osaka. It is Tokyo.</answer>", False),
    ("mgh - Mgh", r"\boxed{Mgh - mgh}", False),
    ("Mgh", r"\boxed{mgh}", False),
    ("a - bcd", r"\boxed{- bcd}", False),
    ("abc", r"\boxed{abc!}", False),
    ("abc", "So the volume is $cab$.", True),
    ("abc", r"\boxed{a_{bc}}", False),
    # inequalities
    ("1 < x < 2", r"\boxed{(1, 2)}", True),
    ("(1, 2)", r"\boxed{1 < x < 2}", True),
    # which box counts
    (
        "3",
        CORRECTED,
        True,
    ),
    (
        "2",
        CORRECTED,
        False,
    ),
    ("3", r"\boxed{3}, in a \boxed{} as asked", True),
    ("1, 2", r"The roots are $\boxed{2}$ and $\boxed{1}$.", True),
    ("1", r"It is \boxed{1} or \boxed{2}.", False),
    (r"\{1\}", r"\boxed{\{1\}}", True),
    # a scale word after the box
    ("43", r"\boxed{43} million", False),
    ("43000000", r"\boxed{43} million", True),
    ("43000000", r"It costs $\boxed{\$43}$ million dollars.", True),
    ("1500000000", "\\[ \\boxed{1.5} \\text{ billion} \\]", True),
    ("200000", r"<answer>\(\boxed{2}\) hundred thousand</answer>", True),
    ("4", r"**\boxed{4}** dozen eggs", False),
    ("5", r"\boxed{5} hundred-dollar bills", True),
    ("5", r"\boxed{5} millionaires", True),
    ("5", r"Of \frac{1}{2} million, \boxed{5}. A million is a lot.", True),
    # e-notation, tiny and huge numbers
    ("4.5e33", r"\boxed{4.5 \times 10^{33}}", True),
    ("4.5e33", r"\boxed{45 \cdot 10^{32}}", True),
    ("4.5e33", r"\boxed{4.5E+33}", True),
    ("4.5e33", "It emits 4.5e33 ergs.", True),
    ("4.5e33", r"\boxed{148.5e}", False),
    ("4.5e33", r"\boxed{4.6e33}", False),
    ("4.6e-24", r"\boxed{9.9e-20}", False),
    ("4.6e-24", r"\boxed{x = 9.9 \times 10^{-20}}", False),
    ("4.6e-24", r"\boxed{0}", False),
    ("4.6e-24", r"\boxed{4.60 \times 10^{-24}}", True),
    ("3e-12", r"\boxed{4e-12}", False),
    ("8.7e8", r"\boxed{870,000,000}", True),
    ("110", r"\boxed{1.1e2}", True),
    ("8.7e8", r"\boxed{870000001}", False),
    ("-2.5e3", "It is -2.5e3 volts.", True),
    ("4.5e33", "With $M$ the mass, the answer is 4.5e33", True),
    ("0.0000001, 0.0000002", r"\boxed{0.0000003, 0.0000004}", False),
    ("1e-7, 2.5e-7", r"\boxed{2.5e-7, 1e-7}", True),
    ("y = 0.0005", r"\boxed{x = 0.0005}", False),
    ("3e6", r"\boxed{3,000,000}", True),
    ("0", r"\boxed{0.0000001}", False),
    ("0", r"\boxed{0.0}", True),
    (r"\frac{1}{3000}", r"\boxed{0.00033333}", True),
    ("1e-5", r"\boxed{0.00001}", True),
    ("2e-1", r"\boxed{-1 + 2e}", True),
    ("10^{20}", r"\boxed{10^{20} + 1}", False),
]


@pytest.fixture(scope="module")
def judge():
    with grader() as judge:
        yield judge


@pytest.mark.parametrize(("gold", "response", "correct"), CASES)
def test_verdicts(judge, gold, response, correct):
    (verdict,) = judge.grade([math(gold, response)])
    assert (verdict.correct, verdict.reward, verdict.status) == (correct, correct, "graded")


def test_the_extracted_answer_is_kept(judge):
    verdicts = judge.grade([math("1", r"x is \boxed{y + 1}."), math("1", "No idea.")])
    assert [verdict.extracted for verdict in verdicts] == ["y + 1", None]


def test_any_listed_alternative_will_do(judge):
    verdicts = judge.grade([math("1", text, alternatives=["2"]) for text in "123"])
    assert [verdict.correct for verdict in verdicts] == [True, True, False]
    said = ["It is the Big Apple.", "It is Boston."]
    verdicts = judge.grade([math("New York", text, alternatives=["Big Apple"]) for text in said])
    assert [verdict.correct for verdict in verdicts] == [True, False]


def test_e_notation_can_be_switched_off():
    with grader(e_notation=False) as judge:
        assert not judge.grade([math("4.5e33", r"\boxed{4.5 \times 10^{33}}")])[0].correct


def test_plain_math_verify_is_that_library_alone():
    with grader(math_grader="math-verify") as plain:
        verdicts = plain.grade([math(gold, response) for gold, response in PLAIN])
    expected = [verify(parse(f"${gold}$"), parse(response)) for gold, response in PLAIN]
    assert [verdict.correct for verdict in verdicts] == expected == [True, True, False, True]


def test_plain_number_refuses_a_copied_question(judge):
    responses = ["26 + 15", "$26+15$", "26 + 15 = 41", "$26 + 15 = 41$", r"\boxed{41}", "It is 42."]
    with grader(plain_number=True) as strict:
        verdicts = strict.grade([math("41", text) for text in responses])
    assert [verdict.correct for verdict in verdicts] == [False, False, True, True, True, False]
    assert judge.grade([math("41", "26 + 15")])[0].correct


def test_verdicts_are_the_same_without_the_cache(judge, tmp_path):
    rng, check = random.Random(0), TASK.make_checker(GraderSettings(), tmp_path)
    pairs = [(rng.choice(CASES[:9])[0], rng.choice(CASES[:19])[1]) for _ in range(150)]
    cached = judge.grade([math(gold, response) for gold, response in pairs])
    fresh = [check(TASK.narrow(response, ""), Gold(gold, {})) for gold, response in pairs]
    assert [(v.correct, v.extracted) for v in cached] == [f[:2] for f in fresh]
    assert {verdict.correct for verdict in cached} == {True, False}


def test_the_shortcut_for_integers_agrees_with_math_verify(tmp_path):
    check = TASK.make_checker(GraderSettings(), tmp_path)
    numbers = ["0", "-0", "7", "007", "-7", "70", "999999999999999", "999999999999998"]
    for gold, answer in product(numbers, [rf"\boxed{{{n}}}" for n in numbers]):
        expected = verify(parse(f"${gold}$"), parsed := parse(answer))
        assert check(TASK.narrow(answer, ""), Gold(gold, {}))[:2] == (expected, parsed[1])


def test_responses_with_the_same_final_box_are_one_answer():
    texts = [
        r"Adding gives $\boxed{\frac{1}{2}}$.",
        "Some {other} way:\n\\[\\fbox{ \\frac{1}{2} }\\]",
    ]
    assert {TASK.narrow(text, "") for text in texts} == {r"\frac{1}{2}"}
