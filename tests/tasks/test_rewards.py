"""Reward functions in other trainers' styles, shaping, and the code example."""

import json
import os
import py_compile

import pytest

from fgrpo.config.grading import GraderSettings, Shaping
from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError
from fgrpo.grading.grader import Grader
from fgrpo.grading.verdict import Attempt
from fgrpo.tasks.custom import TASK
from fgrpo.tasks.task import Gold
from graders import read, write_rows

ROW = {
    "prompt": [{"role": "user", "content": "Say 7."}],
    "Level": 2,
    "data_source": "sevens",
    "reward_model": {"ground_truth": {"digit": "7"}},
    "extra_info": {"split": "train"},
}
STYLES = {
    "trl_text": "def f(completions, **_): return [float(c.endswith('7')) for c in completions]",
    "trl_messages": "def f(prompts, completions, Level, **kwargs):\n"
    "    assert (prompts[0][-1]['content'], Level) == ('Say 7.', [2])\n"
    "    return [c[0]['content'][-1] == '7' for c in completions]",
    "trl_kwargs": "def f(completions, level, **kwargs):\n"
    "    assert kwargs['Level'] == level == [2]\n"
    "    return [c[-1] == '7' for c in completions]",
    "trl_async": "async def f(completions, log_metric, **_):\n"
    "    log_metric('x', 1)\n"
    "    return [c[-1] == '7' for c in completions]",
    "verl": "def f(data_source, solution_str, ground_truth, extra_info=None):\n"
    "    assert (data_source, extra_info) == ('sevens', {'split': 'train'})\n"
    "    return float(solution_str.endswith(ground_truth['digit']))",
    "verl_dict": "def f(solution_str, ground_truth, method='strict'):\n"
    "    return {'score': int(solution_str[-1] == '7'), 'pred': solution_str}",
    "verl_batch": "def f(data_sources, solution_strs, ground_truths, extra_infos):\n"
    "    return [s[-1] == g['digit'] for s, g in zip(solution_strs, ground_truths)]",
    "reply": "def f(reply): return '7' in reply",
    "columns": "def f(reply, metadata):\n"
    "    assert metadata['Level'] == metadata.get('Level') == metadata['level'] == 2\n"
    "    assert 'Level' in metadata and metadata.get('Depth', 5) == 5\n"
    "    return '7' in reply",
}


def checker(folder, code, **settings):
    (folder / "r.py").write_text(code)
    (problem,) = read(write_rows(folder / "p.jsonl", [ROW]), task="custom").problems
    check = TASK.make_checker(GraderSettings(reward="r.py:f", **settings), folder)
    return lambda response: check(response, Gold(problem.answer, problem.metadata))


@pytest.mark.parametrize("style", STYLES)
def test_a_function_works_as_it_is(tmp_path, style):
    check = checker(tmp_path, STYLES[style])
    assert [check(text).score for text in ("It is 7", "<think>7?</think>8")] == [1, 0]


def test_a_missing_column_is_named_beside_those_that_there_are(tmp_path):
    with pytest.raises(KeyError, match=r"no column 'Depth' among: .*level"):
        checker(tmp_path, "def f(reply, metadata): return metadata['Depth']")("7")


def test_the_accuracy_in_a_dict_decides_what_is_correct(tmp_path):
    code = "def f(solution_str, **_): return {'score': 0.5, 'acc': solution_str == '7'}"
    (tmp_path / "r.py").write_text(code)
    with Grader(GraderSettings(reward="r.py:f"), Runtime(grading_workers=1), tmp_path) as grader:
        verdicts = grader.grade([Attempt("p", "custom", "", "{}", text) for text in "78"])
    assert [verdict[:2] for verdict in verdicts] == [(0.5, True), (0.5, False)]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def f(completions, colour): ...", "asks for `colour`. There is only: .*Level"),
        ("def f(completions): return 1.0", "a list with one reward a completion"),
        ("def f(completions): return [None]", "returned None"),
        ("def f(solution_str): return {'reward': 1}", "returned {'reward': 1}"),
        ("def f(solution_str, colour): ...", "wrong signature"),
    ],
)
def test_a_function_that_does_not_fit_is_told_why(tmp_path, code, message):
    with pytest.raises(InputError, match=message):
        checker(tmp_path, code)("7")


def test_a_quick_edit_of_an_imported_file_is_not_hidden_by_its_bytecode(tmp_path):
    (helper := tmp_path / "edited_helper.py").write_text("SCORE = 0")
    py_compile.compile(helper, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    before = helper.stat()
    helper.write_text("SCORE = 1")
    os.utime(helper, ns=(before.st_atime_ns, before.st_mtime_ns))
    code = "from edited_helper import SCORE\ndef f(response): return SCORE"
    assert checker(tmp_path, code)("").score == 1


def test_shaping_is_kept_apart_from_the_reward(tmp_path):
    (tmp_path / "s.py").write_text(
        "def length(completion_ids, **_): return [-len(ids) for ids in completion_ids]\n"
        "def form(response, prompt, answer):\n"
        "    assert (prompt[0]['content'], answer) == ('#.', 'RD')\n"
        "    return None if response == 'L' else 1 / response.count('R')\n"
    )
    shaping = {name: Shaping(reward=f"s.py:{name}", weight=9) for name in ("length", "form")}
    prompt = json.dumps([{"role": "user", "content": "#."}])
    said = [("RD", True), ("RRRR", False), ("L", True), ("D", True)]
    attempts = [Attempt("p", "maze", "RD", "{}", *s, prompt, (0,) * len(s[0])) for s in said]
    with Grader(None, Runtime(grading_workers=1), tmp_path, shaping=shaping) as grader:
        grader.load(["maze"])
        verdicts = grader.grade(attempts)
    assert [(v.reward, v.correct, v.shaping, v.status) for v in verdicts] == [
        (1, True, (-2, 1), "graded"),
        (0, False, (-4, 0.25), "graded"),
        (0, False, (-1, 0), "graded"),
        (0, False, (-1, 0), "error"),
    ]
