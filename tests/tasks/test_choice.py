from collections import Counter

import pytest

from fgrpo.errors import InputError
from fgrpo.tasks.choice_finding import find_letter
from graders import answering, grader, read, write_rows


def test_options_are_shuffled_evenly_and_the_same_way_every_time(tmp_path):
    wrong = {f"Incorrect Answer {i}": f"wrong {i}" for i in (1, 2, 3)}
    rows = [{"Question": f"q{i}", "Correct Answer": "right", **wrong} for i in range(200)]
    problems = read(write_rows(tmp_path / "a.jsonl", rows)).problems
    assert all(f"({p.answer}) right" in p.text and p.task == "choice" for p in problems)
    assert sorted(Counter(p.answer for p in problems)) == list("ABCD")
    assert min(Counter(p.answer for p in problems).values()) > 30

    reordered = [dict(reversed(row.items())) for row in reversed(rows)]
    assert read(write_rows(tmp_path / "b.jsonl", reordered)).problems == problems[::-1]
    with grader() as judge:
        verdicts = judge.grade([answering(problems[0], rf"\boxed{{{x}}}") for x in "ABCD"])
    assert [v.extracted for v in verdicts if v.correct] == [problems[0].answer]


@pytest.mark.parametrize(
    ("response", "letter"),
    [
        (r"The answer is A, no: \boxed{B}", "B"),
        (r"\boxed{\text{(C) 4 eV}}", "C"),
        (r"$\boxed{\textbf{d}}$", "D"),
        (r"\boxed{A, B}", ""),
        (r"\boxed{(A) or (B)}", ""),
        (r"\boxed{4 eV}", ""),
        ("The answer is (A). Wait.\n**Answer:** C", "C"),
        ("The answer is option B.", "B"),
        ("The answer is A neutron", ""),
        ("B) because", "B"),
        ("The answer is B because of spin", "B"),
        (r"\boxed{\text{Option B}}", "B"),
        (r"\boxed{B\ 10 eV}", "B"),
        (r"\boxed{(B)(C)}", ""),
        ("A photon is emitted.", ""),
        ("Option C is correct. Option A is wrong.", "C"),
        ("Correct answer: D\nIncorrect answers: A, B", "D"),
        ("The answer is not A. I would pick (C).", "C"),
        ("The answer is B or maybe C.", ""),
        ("The answer is (B) spin, or (C) charge.", ""),
        ("The answer is B. Or C.", ""),
        ("Answer: A\nAnswer: B", ""),
        ("The answer is I think unclear.", ""),
        (r"\boxed{E = mc^2} so the answer is A", "A"),
        (r"\boxed{C_6H_6}. Answer: D", "D"),
        (r"\boxed{B}. Wait, that is wrong. The answer is D.", "D"),
        (r"<answer>It must be \boxed{C}</answer>", "C"),
        ("Spin matters.\n\n**B**", "B"),
        ("A) no\nB) no\nC) no", ""),
        ("Answer B", "B"),
        ("The answer is most likely (B).", "B"),
        ("The answer isn't A; it's B.", "B"),
        ("B is correct, and C is wrong.", "B"),
        ("The answer is B. If it were solid, the answer would be C.", "B"),
        (r"\boxed{F \propto m}. Answer: C", "C"),
        ("The answer is A-", ""),
    ],
)
def test_the_chosen_letter_is_found(response, letter):
    assert find_letter(response, []) == letter


@pytest.mark.parametrize(
    "row",
    [
        {"choices": ["Rome", "Paris", "Bern"], "answer": "b"},
        {"options": "['Rome', 'Paris', 'Bern']", "answer": "Paris"},
        {"A": "Rome", "B": "Paris", "C": "Bern", "answer": "(B)"},
        {"option_a": "Rome", "option_b": "Paris", "option_c": "Bern", "answer": "B) Paris"},
        {"options": "A) Rome B) Paris C) Bern", "answer": "B"},
        {"options": "(A)Rome(B)Paris(C)Bern", "answer": "B"},
        {"options": "a ) Rome , b ) Paris , c ) Bern", "correct": "b"},
        {"options": "A. Rome\nB. Paris\nC. Bern", "answer": "B"},
        {"options": {"C": "Bern", "A": "Rome", "B": "Paris", "D": None}, "label": "B"},
        {"options": ["A)Rome", "B)Paris", "C)Bern"], "answer": "B"},
        {"options": ["(A) Rome", "(B) Paris", "(C) Bern"], "answer": "Paris"},
        {"choices": {"text": ["Rome", "Paris", "Bern"], "label": [1, 2, 3]}, "answerKey": "2"},
    ],
)
def test_listed_options_reach_the_prompt(tmp_path, row):
    (problem,) = read(write_rows(tmp_path / "a.jsonl", [{"question": "q"} | row])).problems
    assert "(A) Rome\n(B) Paris\n(C) Bern\n\n" in problem.text
    assert (problem.task, problem.answer) == ("choice", "B")


@pytest.mark.parametrize(
    ("response", "letter"),
    [
        ("The answer is a neutron.", "C"),
        ("The answer is A neutron", "C"),
        (r"\boxed{2}", "B"),
        ("Neon", "A"),
        ("The answer is A neon", "A"),
        ("The answer is (B) neon", ""),
        (r"\boxed{A. neon, C. a neutron}", ""),
        (r"\boxed{(A) neon or a neutron}", ""),
        ("Answer: (A) neon, because (C) a neutron is no element", "A"),
        (r"\boxed{N}. The answer is B.", "B"),
    ],
)
def test_an_option_may_be_named_by_its_text(response, letter):
    assert find_letter(response, ["neon", "$2$", "a neutron"]) == letter


def test_a_position_needs_to_be_told_where_counting_starts(tmp_path):
    rows = [{"question": f"q{i}", "choices": ["3", "2", "1"], "answer": i} for i in (1, 2)]
    file = write_rows(tmp_path / "a.jsonl", rows)
    golds = [[p.answer for p in read(file, first_option=first).problems] for first in (0, 1)]
    assert golds == [["B", "C"], ["A", "B"]]
    with pytest.raises(InputError, match="set first_option"):
        read(file)
    with pytest.raises(InputError, match="counting from 1, there is no option 0"):
        read(write_rows(file, [rows[0] | {"answer": 0}]), first_option=1)
