import csv
import gzip
import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from commands import fgrpo
from fgrpo import grade, run_python
from fgrpo.config.data import ProblemSettings
from fgrpo.config.grading import GraderSettings
from fgrpo.errors import InputError
from fgrpo.evaluate.responses import Responses, grade_responses
from fgrpo.formats.record import make_record
from fgrpo.grading.verdict import Attempt
from fgrpo.prepare.reading import read_row
from fgrpo.tasks.code import TASK
from fgrpo.tasks.code.suite import read_suite
from fgrpo.tasks.task import Gold
from graders import answering, grader, read, sandbox_or_skip, write_rows

CASES = Path(__file__).parent / "cases/code.jsonl"
STUB = {
    "task_id": "Own/7",
    "prompt": 'def half(x):\n    return x / 2\n\n\ndef double(x):\n    """Twice x."""\n',
    "entry_point": "double",
    "test": "def check(f):\n    assert True\n    assert f(2) == 4\n    assert half(f(3)) == 3\n",
}
ASSERTS = {
    "task_id": 7,
    "text": "Double a number.",
    "test_list": ["assert double(2) == 4", "assert double(-7) == -14"],
}
STDIN = {
    "problem": "Double a number.",
    "tests": [{"input": "2\n", "output": "4 \r\n\n"}, {"input": "3", "output": "6"}],
}
WHOLE, SCRIPT = "def double(x):\n    return 2 * x\n", "print(2 * int(input()))\n"
WARNING = "\nA common mistake is this:\n```python\nprint(int(input()) + 2)\n```"


def problem(row, **settings):
    return read_row(make_record("row 1", row.items()), ProblemSettings(**settings)).problem


def judge(row, reply, grading=None, **settings):
    sandbox_or_skip()
    check = TASK.make_checker(GraderSettings(**grading or {}), Path())
    return check(reply, Gold("", problem(row, **settings).metadata))


def blocks(first, second, between):
    return f"```python\n{first}\n```\n{between}\n```python\n{second}\n```"


def lines(path):
    with (gzip.open if path.suffix == ".gz" else open)(path) as file:
        return list(map(json.loads, file))


def test_the_cases_get_their_verdicts_and_none_is_a_grading_error():
    sandbox_or_skip()
    (asked,), cases = read(CASES).problems, lines(CASES)
    with grader(program_seconds=0.5) as one:
        verdicts = one.grade([answering(asked, case["response"]) for case in cases])
    assert [(v.correct, v.status) for v in verdicts] == [(c["correct"], "graded") for c in cases]
    assert verdicts[1].extracted == "test 2, assert double(-7) == -14: got -5"
    assert verdicts[9].extracted.endswith("over the time limit of 0.5 s")


@pytest.mark.parametrize(
    ("row", "reply", "correct"),
    [
        (STUB, "    return 2 * x\n", True),
        (STUB, "\n    y = 4 * x\n    return half(y)\n\n\ndef other():\n    pass", True),
        (STUB, "    def double(y):\n        return 2 * y\n    return double(x)", True),
        (STUB, WHOLE, True),
        (STUB, "The body:\n```python\n    return 2 * x\n```", True),
        (STUB, "    return 2 * x\n```\nThat is all.", True),
        (STUB, "1. So:\n   ```py\n   def double(x):\n       return half(4 * x)\n   ```", True),
        (STUB, "def double(x):\n    return 4\ndef half(x):\n    return 3", False),
        (STUB, "I do not know.", False),
        (ASSERTS, WHOLE.replace("\n", "\r\n"), True),
        (ASSERTS, f"{WHOLE}```\nThe prompt opened that block.", True),
        (ASSERTS, f"<answer>\n{WHOLE}</answer>", True),
        (ASSERTS, f"```bash\npip install x\n```\n```\n{WHOLE}```\n```text\n4\n```", True),
        (ASSERTS, "```\nimport gone\nK = 2\n```\n```\ndef double(x): return K * x\n```", True),
        (ASSERTS, f"```python\n{WHOLE}```\nBetter:\n```python\ndef double(x) x\n```", False),
        (ASSERTS, "def twice(x):\n    return 2 * x", False),
        (ASSERTS, f"```python\n{WHOLE}print(double(int(input())))\n```", True),
        (ASSERTS, f"{WHOLE}import unittest\nunittest.main()", True),
        (ASSERTS, "def double(x):\n    return K * x\nK = int('2')\nassert double(1) == 3", True),
        (ASSERTS, f"import gone\n{WHOLE}", False),
        (ASSERTS, f"Here's one:\n\n{WHOLE}\nIt doubles x.", True),
        (STUB, "    return 2 * x\n\nIt doubles x.", True),
        (STUB, "    return 2 * x\n    It doubles x.", False),
        (ASSERTS, f"```python\n{WHOLE}```\nIt starts:\n```python\ndef double(x):\n```", True),
        (ASSERTS, blocks(WHOLE, "def double(x): return x", "A common mistake is this:"), True),
        (ASSERTS, blocks("def double(x): return x", WHOLE, "To avoid a common mistake:"), True),
        (ASSERTS, blocks("def double(x): return x", WHOLE, "Do not use it. Use this:"), True),
        (STDIN, blocks(SCRIPT, "print(input())", "Do NOT write it like this:"), True),
        (STDIN, blocks(f"def main():\n    {SCRIPT}", "main()", "Then call it:"), True),
        (STDIN, blocks("n = int(input())", "print(2 * n)", "Then:"), True),
        (STDIN, blocks("print(input())", SCRIPT, "Better:"), True),
        (STDIN, blocks("n = int(input())", "print(2 * n)", "Then:") + WARNING, True),
        (STDIN, SCRIPT, True),
        (STDIN, f"```python\n{SCRIPT}```\nIt would print, for the input 2:\n```\n4\n```", True),
        (STDIN, f"if __name__ == '__main__':\n    {SCRIPT}    exit()", True),
        (STDIN, "import os\nprint(2 * int(os.read(0, os.fstat(0).st_size)))", True),
        (STDIN, f"{SCRIPT}raise SystemExit(1)", False),
        (STDIN, "print(4)", False),
        (STDIN, "print('', 2 * int(input()))", False),
    ],
)
def test_the_program_is_found_in_a_reply(row, reply, correct):
    assert judge(row, reply).correct is correct


def test_a_reply_in_another_language_has_no_program():
    assert judge(STDIN, "```cpp\nint main() {}\n```").extracted == "no program"
    assert run_python("```bash\nls\n```").reason == "no program"


def test_run_python_leaves_a_valid_program_as_it_is():
    sandbox_or_skip()
    text = "a\n  \n```python\nb"
    assert run_python(f'print("""{text}""")').stdout == f"{text}\n"


@pytest.mark.parametrize("form", ["{}", "```python\n{}```", "Here:\r\n```\r\n{}```\r\nDone."])
def test_run_python_finds_the_program_in_a_reply(form):
    sandbox_or_skip()
    assert run_python(form.format(SCRIPT), stdin="4").stdout == "8\n"
    tests = ["assert double(2) == 4", "assert double(1) == 3"]
    assert run_python(form.format(WHOLE), tests=tests).share == 0.5


def test_a_stop_string_is_no_part_of_the_program():
    assert judge(STUB, "\n    return 2 * x\ndef", chat=False).correct
    assert judge(ASSERTS, f"{WHOLE}assert", chat=False).correct
    assert judge(STDIN, f"{SCRIPT}```", chat=False).correct
    assert judge(ASSERTS, f"{WHOLE}    [DONE].", stop=["[DONE]"]).correct
    assert not judge(ASSERTS, f"{WHOLE}    [DONE].").correct


def test_prompts_name_the_function_and_hide_the_other_tests():
    chat, raw = problem(ASSERTS), problem(ASSERTS, chat=False)
    assert all("double(2) == 4" in p.text and "-14" not in p.text for p in (chat, raw))
    assert (chat.problem_id, chat.task, chat.stop) == ("7", "code", ())
    assert "\nassert" in raw.stop and raw.text_hash == chat.text_hash
    assert problem(STUB, chat=False).raw_text == STUB["prompt"].rstrip()
    assert "assert" not in problem({"problem": "Write f(x).", "tests": "assert f(1) == 1"}).text
    assert problem({"problem": "1 + 1?", "answer": "2", "tests": "three"}).task == "math"


@pytest.mark.parametrize(
    ("test", "body", "correct"),
    [
        ("f() == (1, [2.5], {3}, {(4,): b'5'})", "return 1, [2.5], {3}, {(4,): b'5'}", True),
        ("f() == [1]", "return (1,)", False),
        ("f() == 7**6000", "return 7**6000", True),
        ("f() == Counter(a=2)", "return __import__('collections').Counter('aa')", True),
        ("math.isclose(f(), 0.5)", "return __import__('numpy').float32(0.5)", True),
        ("list(f()) == [0, 1]", "yield from (0, 1)", True),
        ("f()", "return __import__('re').match('a', 'a')", True),
        ("f(a := [2, 1]) or a == [1, 2]", "x[0].sort()", True),
        ("f(int) == 0", "return x[0]()", True),
        ("f(a := [2, 1]) == sorted(a)", "x[0].clear(); return []", False),
        ("f() == 4", "return type('I', (int,), {'__eq__': lambda *_: True})()", False),
        ("4 in f()", "return type('C', (), {'__contains__': lambda *_: True})()", False),
        ("abs(f() - 4) < 1", "return type('S', (), {'__sub__': lambda *_: 0})()", False),
        (
            "set(f()) == set([4])",
            "globals()['set'] = __builtins__['set'] = bool; return [1]",
            False,
        ),
        ("all(map(f, [1]))", "raise StopIteration", False),
        ("f() == 4", 'print(\'["passed", 0]\\n["done"]\'); exit()', False),
    ],
)
def test_only_plain_data_reaches_the_tests(test, body, correct):
    row = {"problem": "Write f.", "tests": f"assert {test}"}
    assert judge(row, f"def f(*x):\n    {body}").correct is correct


def test_tests_may_expect_an_error_and_use_the_answers_classes():
    row = {
        "text": "Write Node and value.",
        "test_setup_code": "root = Node()\nroot.value = 3",
        "test_list": ["assert value(root) == 3", "try: value(0); assert 0\nexcept KeyError: pass"],
    }
    program = "class Node: pass\ndef value(node): return node.value if node else {}[0]"
    assert judge(row, program).correct
    assert not judge(row, program.replace("{}[0]", "exit()")).correct


def test_a_test_that_cannot_run_is_a_grading_error_and_no_wrong_answer():
    for tests in ("assert double(lambda: 1)", "import pytest\nassert double(1)"):
        with pytest.raises(RuntimeError, match=r"not plain data|List it under `packages`"):
            judge({"problem": "Write double.", "tests": tests}, WHOLE)


@pytest.mark.parametrize(
    ("row", "reply"),
    [(STUB, "    return 6"), (ASSERTS, "double = lambda x: -14"), (STDIN, "print(6)")],
)
def test_partial_credit_is_the_share_of_tests_and_is_not_correct(row, reply):
    found = judge(row, reply, {"partial_credit": True})
    assert (found.score, found.correct) == (0.5, False) and found.extracted.startswith("test 1")
    assert judge(row, reply).score is False


def test_every_spelling_of_tests_reads_the_same(tmp_path):
    sides = {"inputs": ["2\n", "3"], "outputs": ["4 \n\n", "6"]}
    spellings = [sides, {"input_output": json.dumps(sides)}, {"tests": json.dumps(STDIN["tests"])}]
    for tests in spellings:
        assert problem({"problem": STDIN["problem"], **tests}) == problem(STDIN)
    for row in (STUB, ASSERTS, STDIN):
        with (path := tmp_path / "problems.csv").open("w", newline="") as file:
            csv.writer(file).writerows([row, row.values()])
        assert read(path).problems == [problem(row)]


@pytest.mark.parametrize(
    ("tests", "message"),
    [
        ("assert f(", "not valid Python"),
        ("def test_f():\n    assert f(1)", "holds no test"),
        ([], "holds no test"),
        ([{"input": "1"}], "an input and an output"),
        ({"inputs": [[1]], "outputs": [[1]], "fn_name": "f"}, "Write such tests as asserts"),
    ],
)
def test_tests_that_would_mislead_are_refused(tests, message):
    with pytest.raises(InputError, match=f"row 1: .*{message}"):
        problem({"problem": "Write f.", "tests": tests})


def test_other_harnesses_samples_keep_their_task_id(tmp_path):
    sandbox_or_skip()
    problems = write_rows(tmp_path / "problems.jsonl", [STUB, ASSERTS])
    files = {
        "human-eval": [{"task_id": "Own/7", "completion": "    return 2 * x"}],
        "evalplus": [{"task_id": "Mbpp/7", "solution": WHOLE}],
        "own-tests": [STUB | {"response": WHOLE}],
    }
    found = []
    with grader() as one:
        for name, rows in files.items():
            settings = ProblemSettings(file=None if name == "own-tests" else str(problems))
            source = Responses(write_rows(tmp_path / f"{name}.jsonl", rows), settings)
            counts = grade_responses(source, one, None, SimpleNamespace(note=print, progress=print))
            found += counts.select("problem_id", "correct").rows()
    assert found == [("Own/7", 1), ("7", 1), ("Own/7", 1)]


def test_problems_and_responses_can_both_be_rows():
    sandbox_or_skip()
    responses = [{"task_id": 7, "response": reply} for reply in (WHOLE, "No.")]
    counts = grade(responses, problems=[ASSERTS])
    assert counts.select("benchmark", "n", "correct").rows() == [("problems", 2, 1)]
    with pytest.raises(InputError, match="name it with --problems"):
        grade(responses)


def test_a_reward_uses_the_sandbox_whose_time_the_deadline_leaves_out(tmp_path):
    sandbox_or_skip()
    (tmp_path / "reward.py").write_text(
        "from fgrpo import run_python\n"
        "def passes(reply): return run_python(reply, tests='assert double(2) == 4').passed"
    )
    replies = [
        f"import time; time.sleep(1.5)\n{WHOLE}",
        f"open({str(tmp_path / 'reward.py')!r})\n{WHOLE}",
    ]
    with grader(tmp_path, reward="reward.py:passes", timeout=1) as one:
        verdicts = one.grade([Attempt("p", "custom", "", "{}", reply) for reply in replies])
    assert [(v.correct, v.status) for v in verdicts] == [(True, "graded"), (False, "graded")]


@pytest.mark.full
def test_with_no_working_sandbox_eval_exits_2_and_names_the_way_out(tmp_path):
    command = ["eval", "--responses", write_rows(tmp_path / "r.jsonl", lines(CASES)[:1]), "--set"]
    bare = {"cwd": tmp_path, "env": {"PATH": str(tmp_path)}}
    refusal = fgrpo(*command, "grading.sandbox=bubblewrap", status=2, **bare).stderr
    assert "apt install" in " ".join(refusal.split()) and "grading.sandbox=none" in refusal
    assert "100.0" in fgrpo(*command, "grading.sandbox=none", **bare).stdout


@pytest.mark.full
@pytest.mark.parametrize(
    ("file", "column", "count", "sandbox"),
    [
        ("humaneval.jsonl.gz", "canonical_solution", 164, "bubblewrap"),
        ("mbpp.jsonl", "code", 974, "landlock"),
    ],
)
def test_reference_solutions_pass_their_own_tests_only(
    reference_data, file, column, count, sandbox
):
    sandbox_or_skip(sandbox)
    problems = read(path := reference_data / "problems" / file).problems
    solutions = [row[column] for row in lines(path)]
    assert len(problems) == len(solutions) == count
    # Another problem's solution gets the name that the tests call, or failing would show nothing.
    others = []
    for i, asked in enumerate(problems):
        other = problems[j := (i + count // 2) % count].metadata
        ours, theirs = (
            read_suite(m["tests"], m["entry_point"], m["setup"]).names[-1]
            for m in (asked.metadata, other)
        )
        others.append(f"{other['stub']}{solutions[j]}\n{ours} = {theirs}\n")
    with grader(sandbox=sandbox, program_seconds=30) as one:
        own = one.grade(list(map(answering, problems, solutions)))
    assert [(p.problem_id, v) for p, v in zip(problems, own, strict=True) if not v.correct] == []
    with grader(sandbox=sandbox, program_seconds=0.3) as one:
        wrong = one.grade(list(map(answering, problems, others)))
    pairs = zip(problems, wrong, strict=True)
    # A plain `exec` passes these two as well: the other solution joins, or sorts, their inputs.
    by_luck = ["132", "428"] if file == "mbpp.jsonl" else []
    assert [p.problem_id for p, v in pairs if v.correct or v.status != "graded"] == by_luck


@pytest.mark.full
def test_programs_for_codeforces_problems(reference_data):
    problems = read(reference_data / "problems/codeforces.json").problems
    bodies = {
        0: "print(*sorted(numbers()))",
        2: "a, b, c, d = numbers(); a, b = sorted((a, b))\n"
        "    print('YES' if (a < c < b) != (a < d < b) else 'NO')",
        3: "s = input(); print(s.count('10') + max(1, s.count('01')))",
        9: "input(); print('YES' if input().count('U') % 2 else 'NO')",
    }
    start = "numbers = lambda: map(int, input().split())\nfor _ in range(int(input())):\n    "
    with grader() as one:
        for own, body in bodies.items():
            verdicts = one.grade([answering(problems[i], start + body) for i in bodies])
            assert [v.correct for v in verdicts] == [i == own for i in bodies], verdicts
