"""No file turns into another task."""

import pytest

from fgrpo.config.data import ProblemSettings
from fgrpo.errors import InputError
from fgrpo.prepare.reading import read_problems_from
from fgrpo.prepare.sources import read_rows
from graders import read, write_rows


def problems(tmp_path, rows, **options):
    return read(write_rows(tmp_path / "t.jsonl", rows), **options).problems


def warnings(path):
    settings, said = ProblemSettings(file=str(path)), []
    read_problems_from(read_rows(settings, path.parent, said.append), settings, said.append)
    return said


@pytest.mark.parametrize("column", ["Body", "passage"])
def test_a_body_goes_before_its_question(tmp_path, column):
    rows = [{column: f"Take {n}.", "Question": "How many?", "Answer": n} for n in (9, 3)]
    rows += [{column: None, "Question": "None?", "Answer": 0}]
    rows += [{column: "Take  1.", "Question": "Take 1. How many?", "Answer": 1}]
    assert [(p.text, p.answer) for p in problems(tmp_path, rows)] == [
        ("Take 9.\n\nHow many?", "9"),
        ("Take 3.\n\nHow many?", "3"),
        ("None?", "0"),
        ("Take 1. How many?", "1"),
    ]


@pytest.mark.parametrize(
    ("more", "options"),
    [
        ({"context": "Ann has 3."}, {}),
        ({"Table": [["a", 1]]}, {"problem_column": "question"}),
        ({"body": "Dear Ann"}, {"task": "custom"}),
        ({"passage_text": "Ann has 3."}, {}),
        ({"nums": [3, 8]}, {"task": "custom"}),
        ({"choices": ["trout", "otter"]}, {"task": "math"}),
        ({"option_a": "trout", "option_b": "otter"}, {"task": "math"}),
        (dict(zip("ABCD", "wxyz", strict=True)), {"task": "math"}),
    ],
)
def test_a_part_of_the_problem_is_not_left_out_unasked(tmp_path, more, options):
    rows = [{"question": "Which?", "answer": 1} | more]
    with pytest.raises(InputError, match=r"line 1: '\w+' looks like part .* prompt_template"):
        problems(tmp_path, rows, **options)
    (problem,) = problems(tmp_path, rows, prompt_template="{{ question }}", **options)
    assert problem.text == "Which?"


def test_a_part_that_is_empty_or_in_the_question_is_no_fault(tmp_path):
    row = {"question": "Add 8 and 3.", "numbers": [3, 8], "context": None, "input": ""}
    assert problems(tmp_path, [row | {"answer": 11}])[0].text == "Add 8 and 3."


def test_losing_many_rows_to_conflicts_is_an_error(tmp_path):
    rows = [{"setup": f"Take {n}.", "question": "How many?", "answer": n} for n in range(6)]
    others = [{"question": f"{n}?", "answer": n} for n in range(60)]
    with pytest.raises(InputError, match=r"6 of 26 rows .*line 1 and .*line 6.* prompt_template"):
        problems(tmp_path, rows + others[:20])
    assert len(problems(tmp_path, rows + others)) == 60
    assert len(problems(tmp_path, rows, prompt_template="{{ setup }} {{ question }}")) == 6


@pytest.mark.parametrize(
    ("reply", "more"),
    [(r"It comes to \boxed{54}.", {}), ("54", {}), ("It is 54.", {"expected_answer": 54})],
)
@pytest.mark.parametrize("column", [None, "messages"])
def test_a_conversation_loses_its_solution(tmp_path, reply, more, column):
    turns = [{"role": "user", "content": "6 times 9?"}, {"role": "assistant", "content": reply}]
    (problem,) = problems(tmp_path, [{"messages": turns} | more], problem_column=column)
    assert (problem.prompt[1:], problem.answer) == (turns[:1], "54")
    assert "taken for the solution" in warnings(tmp_path / "t.jsonl")[0]


@pytest.mark.parametrize("delimiter", ",\t;")
def test_a_decimal_comma_is_refused_whatever_the_delimiter(tmp_path, delimiter):
    (path := tmp_path / "t.csv").write_text(f'problem{delimiter}answer\na{delimiter}"0,5"\n')
    with pytest.raises(InputError, match="line 2: the answer 0,5 could be"):
        read(path)


@pytest.mark.parametrize(("gold", "doubts"), [("(2)", 1), ("2-", 1), ("#N/A", 1), ("(2)(3)", 0)])
def test_a_spreadsheets_own_spelling_gets_a_warning(tmp_path, gold, doubts):
    (path := tmp_path / "t.csv").write_text(f"problem,answer\na,{gold}\n")
    assert len(warnings(path)) == doubts


def test_a_last_row_of_totals_is_no_problem(tmp_path):
    (path := tmp_path / "t.csv").write_text("problem,answer\ntotal,1\nb,2\nTotal:,3\n,\n")
    assert [problem.answer for problem in read(path).problems] == ["1", "2"]
    assert warnings(path) == [f"{path}, line 4: a last row of totals is left out."]


@pytest.mark.parametrize(("gold", "doubts"), [("2,5", 1), ("1,500", 0), ("2, 5", 0)])
def test_a_comma_that_is_likelier_a_list_gets_a_warning(tmp_path, gold, doubts):
    path = write_rows(tmp_path / "t.jsonl", [{"problem": "a", "answer": gold}])
    assert len(warnings(path)) == doubts


def test_a_role_is_spelt_as_templates_know_it_or_refused(tmp_path):
    def roles(*given):
        messages = [{"role": role, "content": "7"} for role in given]
        path = write_rows(tmp_path / "p.jsonl", [{"messages": messages, "answer": "7"}])
        return [message["role"] for message in read(path).problems[0].prompt]

    assert roles("System", "Tool", " USER ", "Assistant") == ["system", "Tool", "user"]
    with pytest.raises(InputError, match=r"line 1: 'messages' has the role 'user\.'"):
        roles("user.")


def test_options_that_the_named_task_cannot_list_are_not_dropped(tmp_path):
    row = {"task": "choice", "question": "Which?", "opa": "iron", "opb": "zinc", "answer": "A"}
    with pytest.raises(InputError, match="'opa' looks like part of the problem"):
        read(write_rows(tmp_path / "p.jsonl", [row]))
