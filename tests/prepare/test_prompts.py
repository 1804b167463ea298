"""Templates, raw text, stop strings and prefills, as far as the prepared files."""

import json

import polars as pl
import pytest
from pydantic import ValidationError

from commands import fgrpo, init
from fgrpo.config.data import ProblemSettings
from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError
from fgrpo.formats.problems import (
    GOLDS,
    PROMPTS,
    Problem,
    read_problems,
    text_hash,
    write_plain_problems,
    write_problems,
)
from fgrpo.prepare.stage import convert
from fgrpo.tasks.columns import user_message
from fgrpo.tasks.task import MATH_PROMPT
from graders import read, write_rows
from model_folders import save_model
from tiny_models import Notes

ROW = {"Some Values": [3, 8], "Goal": 11, "hint": None, "answer": "3 + 8"}
PREFILL = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "So:\n<think>\n"}]


def only(tmp_path, row, **options):
    (problem,) = read(write_rows(tmp_path / "rows.jsonl", [row]), **options).problems
    return problem


@pytest.mark.parametrize("saved", ["", "[3, 8]", "[3 8]"])
def test_a_template_takes_columns_in_any_letter_case(tmp_path, saved):
    path = write_rows(tmp_path / "t.jsonl", [ROW])
    if saved:
        (path := tmp_path / "t.csv").write_text(
            f'Title\nSome Values,Goal,hint,answer\n"{saved}",11,,3 + 8'
        )
    template = "{{ some_values }}: {{ some_values | join(' and ') }} <{{ Goal }}>{{ hint }}\n"
    (problem,) = read(path, prompt_template=template).problems
    assert problem.text == f"{saved or '[3, 8]'}: 3 and 8 <11>"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ goal }} {{ gaol }}", "'gaol' is undefined. The row has: some_values, goal"),
        ("{{ goal }}{% if tip %}!{% endif %}", "'tip' is undefined"),
        ("{{ goal.__class__.__mro__ }}", "access to attribute '__class__' .* is unsafe"),
        ("{{ goal / 0 }}", "division by zero"),
    ],
)
def test_a_template_that_fails_names_the_row(tmp_path, template, message):
    with pytest.raises(InputError, match=f"line 1: prompt_template: {message}"):
        only(tmp_path, ROW, prompt_template=template)


@pytest.mark.parametrize(
    ("template", "message"),
    [("{question}", "uses no column"), ("{{ a ", "not valid Jinja"), ("{{ a|random }}", "random")],
)
def test_a_bad_template_is_refused_with_the_settings(template, message):
    with pytest.raises(ValidationError, match=message):
        ProblemSettings(prompt_template=template)


def test_a_rows_text_is_not_run_as_a_template(tmp_path):
    row = {"question": "{{ 7 * 7 }}", "answer": 1}
    assert only(tmp_path, row, prompt_template="Q: {{ question }}").text == "Q: {{ 7 * 7 }}"


@pytest.mark.parametrize(
    ("system", "text", "warned"),
    [("default", "Q: q\nA: ", True), (None, "Q: q\nA: ", False), ("Hi", "Hi\n\nQ: q\nA: ", False)],
)
def test_raw_text_is_exact_and_drops_no_system_prompt_silently(tmp_path, system, text, warned):
    file = write_rows(tmp_path / "t.jsonl", [{"question": "q", "answer": 1}])
    options = {"prompt_template": "Q: {{ question }}\nA: ", "chat": False, "stop": ["\nQ:"]}
    settings, said = ProblemSettings(file=str(file), system_prompt=system, **options), Notes()
    (problem,) = convert(settings, None, tmp_path / "p.jsonl", Runtime(), said).problems
    assert (problem.raw_text, problem.chat, problem.stop) == (text, False, ("\nQ:",))
    assert any(MATH_PROMPT in note for note in said.notes) == warned
    assert read(tmp_path / "p.jsonl").problems == [problem]


@pytest.mark.parametrize("options", [{}, {"chat": False}, {"stop": ["</answer>", "\n"]}])
def test_chat_and_stop_are_stored_only_where_used(tmp_path, options):
    problem = only(tmp_path, {"question": "q", "answer": 1}, **options)
    write_problems(tmp_path, [problem])
    columns = pl.read_parquet(tmp_path / PROMPTS).columns
    assert columns == ["problem_id", "prompt", "template", *options]
    assert read_problems(tmp_path / PROMPTS, tmp_path / GOLDS) == [problem]


def test_plain_problems_are_written_byte_for_byte_like_others(tmp_path):
    texts = ["a b", "c"]
    ids = list(map(text_hash, texts))
    problems = [Problem(i, user_message(t), "maze", "U") for i, t in zip(ids, texts, strict=True)]
    write_problems(tmp_path / "slow", problems)
    write_plain_problems(tmp_path / "quick", "maze", ids, texts, ["U", "U"])
    for name in (PROMPTS, GOLDS):
        assert (tmp_path / "slow" / name).read_bytes() == (tmp_path / "quick" / name).read_bytes()


def test_a_prefill_is_kept_as_written(tmp_path):
    assert only(tmp_path, {"prompt": PREFILL, "answer": 7}).prompt[1:] == PREFILL
    empty = [PREFILL[0], {"role": "assistant", "content": ""}]
    assert only(tmp_path, {"prompt": empty, "answer": 7}).prompt[1:] == PREFILL[:1]
    solved = [PREFILL[0], {"role": "assistant", "content": r"It is \boxed{7}."}]
    with pytest.raises(InputError, match="holds the answer"):
        only(tmp_path, {"prompt": solved, "answer": 7})


@pytest.mark.full
def test_show_prints_what_the_model_gets(tmp_path):
    model = save_model(tmp_path / "model", ["user", "assistant", "Add", "1"])
    write_rows(tmp_path / "t.jsonl", [{"x": 1, "answer": 2}])
    data = {"prompt_template": "Add {{ x }} unknown", "system_prompt": None}
    flags = [f"--set=data.{key}={json.dumps(value)}" for key, value in data.items()]
    args = ("prepare", "--file", "t.jsonl", "--show", *flags)
    expected = "user Add 1 <other> assistant"
    assert fgrpo(*args, "--tokenizer", model, cwd=tmp_path).stdout == expected
    assert fgrpo(*args, "--no-chat", cwd=tmp_path).stdout == "Add 1 unknown"
    settings = {"data.mine": data | {"file": "../t.jsonl"}}
    folder = init(tmp_path / "lab", settings, "small-llm")
    assert fgrpo("prepare", "mine", "--show", "--tokenizer", model, cwd=folder).stdout == expected
