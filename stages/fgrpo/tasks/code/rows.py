"""Reading code problems: HumanEval's layout, MBPP's, and those with standard input and output."""

import re
from typing import Any

from fgrpo.config.data import ProblemSettings
from fgrpo.errors import InputError
from fgrpo.formats.problems import Chat, text_hash
from fgrpo.formats.record import Record, unpacked
from fgrpo.tasks import columns
from fgrpo.tasks.code.suite import UNREADABLE, read_suite
from fgrpo.tasks.task import Gold

TESTS = ("test", "test_list", "tests", "test_cases", "input_output", "inputs")
_TEXT = "text"
_IN_A_BLOCK = "Reply with the code in one Python code block."
# Where a base model's answer is over, as the benchmarks' usual harnesses have it.
_AFTER_A_BODY = ["\nclass", "\ndef", "\n#", "\nif", "\nprint", "\nassert", "\n```"]
_AFTER_A_FUNCTION = ['\n"""', "\nassert", "\nprint", "\nif", "\n```"]


def recognises(record: Record) -> bool:
    if record.has("test_list") or (record.has("test") and record.has("entry_point")):
        return True
    listed = record.first_of(("tests", "test_cases", "input_output"))
    paired = record.has("inputs") and record.has("outputs")
    return bool(listed or paired) and not record.first_of(columns.ANSWER_COLUMNS)


def read_gold(record: Record, settings: ProblemSettings) -> Gold:
    if record.has("plus_input"):
        raise InputError(
            f"{record.place}: evalplus's own files have inputs with no expected values. Use its "
            "hub data sets, evalplus/humanevalplus and evalplus/mbppplus."
        )
    named = [settings.answer_column] if settings.answer_column else TESTS
    found = record.require(named, "Name the column of tests with answer_column.")
    column = next(filter(record.get, found), found[0])
    tests = unpacked(record.get(column))
    if column == "inputs":
        tests = {name: unpacked(record.get(name)) for name in ("inputs", "outputs")}
    if isinstance(tests, dict) or (
        isinstance(tests, list) and tests and isinstance(tests[0], dict)
    ):
        metadata, stop = {"cases": _cases(tests, f"{record.place}: '{column}'")}, ["```"]
    else:
        metadata = _asserts(record, _lines(tests), f"{record.place}: '{column}'")
        stop = _AFTER_A_BODY if metadata["stub"] else _AFTER_A_FUNCTION
    own_prompt = settings.chat or settings.prompt_template
    asked = record.get(record.first_of((*columns.PROBLEM_COLUMNS, _TEXT)) or _TEXT)
    same = text_hash(f"{asked} {metadata.get('tests', '')}") if isinstance(asked, str) else ""
    return Gold("", metadata | {"stop": [] if own_prompt else stop, "text_hash": same})


def read_prompt(record: Record, settings: ProblemSettings) -> Chat:
    if (record.has(_TEXT) or record.has("test_list")) and not columns.has_prompt(record, settings):
        settings = settings.model_copy(update={"problem_column": _TEXT})
    chat = columns.read_prompt(record, settings)
    if settings.prompt_template or len(chat) != 1:
        return chat
    text, gold = chat[0]["content"].strip(), read_gold(record, settings).metadata
    if "cases" in gold:
        text += "\n\nWrite a Python program that reads standard input and prints the answer."
        text += f" {_IN_A_BLOCK}" if settings.chat else "\n\n```python\n"
    elif gold["stub"]:
        # Raw text ends without its newline, which tokenizers join to the indentation after it.
        asked = f"Complete this function. {_IN_A_BLOCK}\n\n```python\n{text}\n```"
        text = asked if settings.chat else text
    else:
        # One test gives the function's name. With all of them, a table of results would pass.
        shown = _lines(unpacked(record.get("test_list"))) or gold["tests"]
        suite = read_suite(shown, gold["entry_point"], gold["setup"])
        if not all(f"{name}(" in text for name in suite.names) or record.has("test_list"):
            test = suite.tests[0].replace("candidate(", f"{gold['entry_point'] or 'candidate'}(")
            text += f"\nIt must pass tests such as:\n{test}"
        text = f"{text}\n\n{_IN_A_BLOCK}" if settings.chat else f'"""\n{text}\n"""\n'
    return columns.user_message(text)


def _lines(value: Any) -> str:
    text = "\n".join(map(str, value)) if isinstance(value, list) else str(value or "")
    return text.replace("\r\n", "\n")


def _asserts(record: Record, tests: str, where: str) -> dict[str, Any]:
    entry_point, stub = record.text("entry_point"), _lines(record.get("prompt"))
    is_stub = entry_point and re.search(rf"^def +{re.escape(entry_point)}\b", stub, re.MULTILINE)
    setup = "\n".join(_lines(unpacked(record.get(n))) for n in ("test_imports", "test_setup_code"))
    try:
        suite = read_suite(tests, entry_point, setup := setup.strip())
    except UNREADABLE as error:
        raise InputError(f"{where} is not valid Python: {error}") from None
    if not suite.tests or not suite.names:
        raise InputError(
            f"{where} holds no test. Tests are asserts that call the answer, a function "
            "`check(candidate)` beside a column `entry_point`, or inputs with outputs."
        )
    stub = stub.rstrip() + "\n" if is_stub else ""
    return {"tests": tests, "entry_point": entry_point, "setup": setup, "stub": stub}


def _cases(tests: Any, where: str) -> list[list[str]]:
    sides: list[Any]
    if isinstance(tests, dict):
        if tests.get("fn_name"):
            raise InputError(f"{where} has arguments for a function. Write such tests as asserts.")
        sides = [tests.get(f"{side}s", tests.get(side)) for side in ("input", "output")]
    else:
        sides = [
            [isinstance(t, dict) and t.get(side) for t in tests] for side in ("input", "output")
        ]
    given, expected = sides
    paired = isinstance(given, list) and isinstance(expected, list) and len(given) == len(expected)
    if not paired or not given or not all(isinstance(t, str | list) for t in given + expected):
        raise InputError(f"{where} must hold an input and an output, as text, for every test.")
    return [list(map(_lines, case)) for case in zip(given, expected, strict=True)]
