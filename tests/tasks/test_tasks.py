"""IFEval's rows, SynLogic's harness and the user's own reward."""

import json
import random

import pytest
from simpleeval import InvalidExpression

from fgrpo.errors import InputError
from fgrpo.tasks.arithmetic import evaluate
from graders import answering, grader, read, write_rows


def test_rows_of_a_custom_task_conflict_unless_only_their_numbering_differs(tmp_path):
    rows = [("a", 1, "x"), ("a", 2, "x"), ("b", 3, "x"), ("b", 4, "y")]
    rows = [{"prompt": p, "extra_info": {"index": i, "end": end}} for p, i, end in rows]
    summary = read(write_rows(tmp_path / "a.jsonl", rows), task="custom").summary()
    assert (summary["problems"], summary["duplicate"], summary["conflicting"]) == (1, 1, 2)


def test_ifeval_rows_read_the_same_with_the_hubs_padding(tmp_path):
    row = {"key": 7, "prompt": "q", "instruction_id_list": ["length_constraints:number_words"]}
    (plain,) = read(write_rows(tmp_path / "a.jsonl", [row | {"kwargs": [{"n": 3}]}])).problems
    padded = write_rows(tmp_path / "b.jsonl", [row | {"kwargs": [{"x": None, "n": 3.0}]}])
    assert json.dumps(read(padded).problems[0].metadata) == json.dumps(plain.metadata)
    assert (plain.problem_id, plain.task, len(plain.prompt)) == ("7", "ifeval", 1)
    assert plain.template == {"enable_thinking": False}


def test_the_evaluator_agrees_with_python_on_literals_and_arithmetic():
    rng = random.Random(0)

    def expression(depth):
        if not depth:
            return rng.choice(["1", "2", "-3", "0.5", "7"])
        operator = rng.choice(["+", "-", "*", "/", "//", "%", "==", "<", "<= 2 <"])
        return f"({expression(depth - 1)} {operator} {expression(rng.randrange(depth))})"

    literals = [" [['a', None], (True,), {1: {2}}]", "2 ** -2", "2 ** 10"]
    for source in [*literals, *(expression(3) for _ in range(300))]:
        try:
            expected = eval(source)
        except ZeroDivisionError:
            with pytest.raises(ZeroDivisionError):
                evaluate(source)
        else:
            assert evaluate(source) == expected


@pytest.mark.parametrize(
    "source",
    [
        "x",
        "len([])",
        "().__class__",
        "[1][0]",
        "[x for x in ()]",
        "f'{1}'",
        "[0] * 10**6",
        "9**9**9",
    ],
)
def test_the_evaluator_refuses_everything_else(source):
    with pytest.raises(InvalidExpression):
        evaluate(source)


def test_synlogic_verifiers_get_the_tagged_answer_and_no_real_eval(tmp_path):
    (tmp_path / "base").mkdir()
    (tmp_path / "base/data.py").write_text("from types import SimpleNamespace as Data\n")
    (tmp_path / "task2verifier.py").write_text(
        "class Sum:\n"
        "    def verify(self, data, text):\n"
        "        return eval(text) == data.metadata['total']\n"
        "verifier_classes = {'sum': Sum}\n"
    )
    game = json.dumps({"question": "Make 5.", "answer": "", "metadata": {"total": 5}})
    row = {"data_source": "sum", "extra_info": {"game_data_str": game}}
    (problem,) = read(write_rows(tmp_path / "rows.jsonl", [row])).problems
    assert "<answer>" in problem.text

    attack = f"<answer>open({str(tmp_path / 'ran')!r}, 'w') and 5</answer>"
    responses = [
        "<answer>1</answer> No: <answer> 2 + 3 </answer>",
        "5",
        "<answer>4</answer>",
        attack,
    ]
    with grader(verifiers=str(tmp_path)) as judge:
        verdicts = judge.grade([answering(problem, text) for text in responses])
    assert [verdict.correct for verdict in verdicts] == [True, False, False, False]
    assert not (tmp_path / "ran").exists()
    with grader() as judge, pytest.raises(InputError, match=r"Clone https://github\.com/MiniMax"):
        judge.load(["synlogic"])


@pytest.fixture
def problem(tmp_path):
    row = {"problem_id": "p9", "prompt": "Say it.", "answer": r"\boxed{x}", "Bonus": 0.5}
    return read(write_rows(tmp_path / "rows.jsonl", [row]), task="custom").problems[0]


def test_a_reward_function_gets_what_it_names(tmp_path, problem):
    (tmp_path / "helper.py").write_text("SCALE = 2\n")
    (tmp_path / "r.py").write_text(
        "import numpy, helper\n"
        "def score(metadata, response, prompt, answer, unused=None):\n"
        "    assert (prompt[0]['content'], answer) == ('Say it.', r'\\boxed{x}')\n"
        "    if response in ('yes', 'no'):\n"
        "        return numpy.bool_(response == 'yes')\n"
        "    return float(response) + metadata['bonus'] * helper.SCALE\n"
    )
    with grader(tmp_path, reward="r.py:score", reward_range=[-1, 3], threshold=2) as judge:
        verdicts = judge.grade(
            [answering(problem, text) for text in ("yes", "no", "1", "0.5", "?")]
        )
    assert [v[:2] for v in verdicts] == [
        (3, True),
        (-1, False),
        (2, True),
        (1.5, False),
        (-1, False),
    ]
    assert verdicts[-1].status == "error"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def score(text, gold): ...", r"r.py:score\(text, gold\) has the wrong signature"),
        ("def score(answer): ...", "wrong signature"),
        ("def score(response, extra): ...", "wrong signature"),
        ("def scores(response): ...", "no function called 'score'. Did you mean 'scores'"),
        ("def score(response) ...", "r.py does not load: SyntaxError"),
        ("import missing_package", "r.py does not load: ModuleNotFoundError"),
    ],
)
def test_a_broken_function_is_refused_before_any_response(tmp_path, code, message):
    (tmp_path / "r.py").write_text(code)
    with grader(tmp_path, reward="r.py:score") as judge, pytest.raises(InputError, match=message):
        judge.load(["custom"])


def test_a_bad_value_stops_at_once_and_names_the_problem(tmp_path, problem):
    (tmp_path / "r.py").write_text("def score(response): return eval(response)")
    with grader(tmp_path, reward="r.py:score") as judge:
        for value in ("None", "1.5", "float('nan')", "'1'", "-1"):
            with pytest.raises(InputError, match=r"Problem p9: r\.py:score returned .* 0 to 1"):
                judge.grade([answering(problem, value)])
