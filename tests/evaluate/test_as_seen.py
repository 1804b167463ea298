"""Stored responses are judged against what the model saw, and each problem on its own."""

import json
import random

import polars as pl
import pytest

from comparisons import compared
from fgrpo.config.data import ProblemSettings
from fgrpo.errors import InputError
from fgrpo.evaluate.responses import Responses, grade_responses
from fgrpo.formats.results import read_results
from fgrpo.formats.samples.scores import Scoring
from graders import grader, read, write_rows
from tiny_models import Notes


@pytest.fixture(scope="module")
def judge():
    with grader(timeout=60) as one:
        yield one


@pytest.fixture
def grade(tmp_path, judge):
    """Gives the counts, and keeps what was said in `notes`."""

    def counts(rows, problems=None):
        file = problems and str(write_rows(tmp_path / "p.jsonl", problems))
        source = Responses(write_rows(tmp_path / "r.jsonl", rows), ProblemSettings(file=file), "b")
        counts.notes = (report := Notes()).notes
        return grade_responses(source, judge, tmp_path / "v.jsonl", report)

    return counts


@pytest.mark.parametrize(
    "asked",
    [
        {"input": "user\nWhat is 6 times 7?\nassistant\n<think>\n"},
        {"question": "What is 6 times 7?", "prompt": "<|im_start|>assistant\n<think>\n"},
        {"prompt": [{"role": "user", "content": "?"}, {"role": "assistant", "content": "<think>"}]},
    ],
)
def test_thinking_that_the_prompt_opened_must_close(grade, asked):
    said = [
        "Six sevens.\n</think>\n\\boxed{42}",
        "It may be \\boxed{42}. But",
        "Six sevens make 42",
    ]
    counts = grade([asked | {"output": text, "gts": "42"} for text in said])
    assert counts["n", "correct"].rows() == [(3, 1)]


GPQA = [
    {"Question": f"What is {i} + {i}?", "Correct Answer": f"{2 * i} units"}
    | {f"Incorrect Answer {j}": f"{2 * i + j} units" for j in (1, 2, 3)}
    for i in range(12)
]


def lm_eval(row, options, right, said):
    doc = row | {"choices": options, "answer": f"({right})"}
    return {"doc_id": 0, "doc": doc, "target": f"({right})", "resps": [said]}


def lm_eval_without_choices(row, options, right, said):
    return {"doc_id": 0, "doc": row, "target": f"({right})", "resps": [said]}


def only_in_the_prompt(row, options, right, said):
    lines = "\n".join(f"{letter}. {text}" for letter, text in zip("ABCD", options, strict=True))
    return row | {
        "prompt": f"A. an\nB. example\n\n{row['Question']}\n{lines}\nA:",
        "response": said,
    }


@pytest.mark.parametrize("problems", [None, GPQA])
@pytest.mark.parametrize("layout", [lm_eval, lm_eval_without_choices, only_in_the_prompt])
def test_letters_are_those_that_the_model_saw(grade, layout, problems):
    rng, rows = random.Random(0), []
    for row in GPQA:
        options = rng.sample(list(row.values())[1:], 4)
        right = "ABCD"[options.index(row["Correct Answer"])]
        wrong = [f"The answer is ({letter})." for letter in "ABCD" if letter != right]
        rows.append(layout(row, options, right, [f"The answer is ({right})."] * 2 + wrong))
    assert grade(rows, problems)["n", "correct"].rows() == [(5, 2)] * len(GPQA)


@pytest.mark.parametrize(
    "doc", [{"choices": ["neon", "zinc"], "answer": 1}, {"correct_answer": "zinc"}]
)
def test_a_harness_that_asked_for_a_letter_is_graded_by_it(grade, doc):
    row = {"doc_id": 0, "doc": doc | {"question": "A metal?"}, "target": "B"}
    assert grade([row | {"resps": [["(B)", "B", "(A)"]]}])["n", "correct"].rows() == [(3, 2)]


def test_options_in_no_known_order_are_refused_unless_prepare_gave_the_ids(grade, tmp_path):
    with pytest.raises(InputError, match="in which order the model saw"):
        grade([row | {"response": "A"} for row in GPQA])
    prepared = read(write_rows(tmp_path / "gpqa.jsonl", GPQA)).problems
    rows = [{"problem_id": p.problem_id, "response": p.answer} for p in prepared]
    assert grade(rows, GPQA)["correct"].to_list() == [1] * len(GPQA)


@pytest.mark.parametrize("gold", [{"answer": "B"}, {"gts": "(b)"}])
@pytest.mark.parametrize("question", ["A metal?\n\nA. neon\nB. zinc\nC. argon", "A metal?"])
def test_a_gold_that_is_a_letter_makes_a_choice(grade, gold, question):
    right = [r"\boxed{\text{B. zinc}}", "Answer: B) zinc", "The correct option is **B**."]
    row = gold | {"question": question, "response": [*right, r"\boxed{A}", r"\boxed{2B}"]}
    assert grade([row])["n", "correct"].rows() == [(5, 3)]


def test_nemo_gym_problems_are_prepared(tmp_path):
    options = [{"A": "neon", "B": None}, {"A": None, "B": "zinc"}]
    text = "Which is a metal?\nA: neon\nB: zinc"
    rows = [
        {"question": "Which is a metal?", "options": options, "expected_answer": "B"},
        {"responses_create_params": {"input": [{"role": "user", "content": text}]}}
        | {"options": options, "expected_answer": "B"},
    ]
    bare, whole = read(write_rows(tmp_path / "p.jsonl", rows)).problems
    assert {(p.task, p.answer) for p in (bare, whole)} == {("choice", "B")}
    assert "(A) neon\n(B) zinc" in bare.text and whole.text == text


TWINS = [
    {"input": "user\nFind x.\nassistant\n", "output": r"\boxed{3}", "gts": gold, "acc": gold == "3"}
    for gold in ("8", "3", "8", "3", "15", "15")
]


@pytest.mark.parametrize("listed", [False, True])
def test_problems_of_one_text_are_never_pooled(grade, tmp_path, listed):
    problems = [{"problem": "Find x.", "answer": gold} for gold in ("3", "8", "15")]
    counts = grade(TWINS, problems if listed else None)
    assert counts["n", "correct"].rows() == [(2, 0), (2, 2), (2, 0)]
    verdicts = pl.read_ndjson(tmp_path / "v.jsonl")
    assert set(verdicts["problem_id"]) == set(counts["problem_id"])
    counts.write_csv(tmp_path / "c.csv")
    write_rows(tmp_path / "back.jsonl", TWINS[::-1])
    ours, theirs = (read_results([tmp_path / n], Scoring()) for n in ("c.csv", "back.jsonl"))
    found = compared(ours, theirs)
    assert found["benchmarks"]["b"]["problems"] == 3
    assert [found["forgetting"][0][key] for key in ("lost", "gained")] == [0, 0]
    with pytest.raises(InputError, match="k = 4"):
        compared(theirs, theirs, k=[1, 4])


@pytest.mark.parametrize("ids", ["idx", "id"])
def test_numbered_problems_of_one_text_differ_by_their_options(grade, tmp_path, ids):
    row = {"question": "Which is true?", "answer": "A", "response": "A", "correct": True}
    choices = [["p", "q"], ["r", "s"], ["t", "u"]]
    assert len(grade([row | {ids: i, "choices": of} for i, of in enumerate(choices)])) == 3
    own = read_results([tmp_path / "r.jsonl"], Scoring())
    assert compared(own, own)["benchmarks"]["results"]["problems"] == 3


GOOD = {"problem_id": "a", "answer": "1", "response": "1"}
LISTED = [{"problem_id": name, "problem": name, "answer": i} for i, name in enumerate("bab")]


@pytest.mark.parametrize(
    ("row", "problems", "message"),
    [
        (GOOD | {"response": None}, None, "a response is missing"),
        (GOOD | {"response": []}, None, "a response is missing"),
        (GOOD | {"response": {"error": "overloaded"}}, None, "a response is missing"),
        (GOOD | {"problem_id": "b", "answer": ""}, None, "empty gold"),
        (GOOD | {"problem_id": "b", "answer": ["1", "2"]}, None, "several answers"),
        ({"answer": "1", "response": "x"}, None, "which problem"),
        ("cut short", None, "a JSON object"),
        (GOOD | {"problem_id": "z"}, LISTED, "problem z is not in"),
        (GOOD | {"problem_id": "b"}, LISTED, "problem b has two golds"),
    ],
)
def test_one_bad_row_is_left_out_and_named(grade, row, problems, message):
    assert grade([GOOD, row, GOOD], problems)["n", "correct"].rows() == [(2, 2)]
    assert "r.jsonl, line 2: " in grade.notes[0] and message in grade.notes[0]


def test_many_missing_samples_refuse_the_file_and_many_empty_golds_do_not(grade):
    with pytest.raises(InputError, match="With 5 such samples to 20 good ones"):
        grade([GOOD] * 20 + [GOOD | {"response": None}] * 5)
    assert len(grade([GOOD] + [GOOD | {"problem_id": i, "answer": ""} for i in range(9)])) == 1


def test_one_id_with_two_golds_is_refused(grade):
    with pytest.raises(InputError, match="line 2: problem a has the answer '2', but earlier '1'"):
        grade([GOOD, GOOD | {"answer": "2"}])


def test_a_response_that_is_json_stays_text(grade, tmp_path):
    grade([GOOD | {"response": (said := json.dumps([{"score": 1, "text": "x"}]))}])
    assert pl.read_ndjson(tmp_path / "v.jsonl")["response"].to_list() == [said]
