"""Countdown: reach a target with + - * /, using each of some numbers exactly once."""

import ast
import operator
import random
import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Annotated, Any

from pydantic import Field
from simpleeval import InvalidExpression, SimpleEval

from fgrpo.config.base import PositiveInt, Settings
from fgrpo.config.data import ProblemSettings
from fgrpo.config.validation import validate
from fgrpo.errors import InputError
from fgrpo.formats.problems import Chat
from fgrpo.formats.record import Record
from fgrpo.tasks import columns
from fgrpo.tasks.answers import only_answer
from fgrpo.tasks.boxes import final_boxes
from fgrpo.tasks.task import Gold, Judgement, Task

_NUMBERS = ("numbers", "nums", f"{columns.VERL_GOLD}.numbers")
_TARGETS = ("target", f"{columns.VERL_GOLD}.target")
_QUESTION = (
    "Use each of the numbers {numbers} exactly once, with + - * / and brackets, to make {target}. "
    "Put your final expression in answer tags, as in <answer>(1 + 2) * 3</answer>."
)
_OPERATIONS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: Fraction,
}
_SIGNS = {r"\times": "*", r"\cdot": "*", "×": "*", "·": "*", "x": "*"}
_SIGNS |= {r"\div": "/", "÷": "/", "−": "-"}
_MARKUP = re.compile(r"\\left|\\right|\\[(),;\[\]]|[$`]")
_FRACTION = re.compile(r"\\[dt]?frac ?(\{[^{}]*\}|\d) ?(\{[^{}]*\}|\d)")
_EXPRESSION = re.compile(r"[-+*/()0-9 ]{1,500}")
_TRIES = 100_000


class Options(Settings):
    numbers: Annotated[int, Field(ge=2, le=12)] = 4
    """How many numbers a puzzle has."""
    max_number: PositiveInt = 99
    max_target: PositiveInt = 100


def _generate(settings: ProblemSettings) -> Iterator[dict[str, Any]]:
    """Endless puzzles. Each target is the value of a random expression, so it has a solution."""
    options, rng = validate(Options, settings.options, "options"), random.Random(settings.seed)
    misses = 0
    while (misses := misses + 1) < _TRIES:
        numbers = [rng.randint(1, options.max_number) for _ in range(options.numbers)]
        values = list(map(Fraction, numbers))
        while len(values) > 1 and all(value > 0 and value.denominator == 1 for value in values):
            rng.shuffle(values)
            values.append(rng.choice(list(_OPERATIONS.values()))(values.pop(), values.pop()))
        target = values[-1]
        if len(values) == 1 and target.denominator == 1 and 0 < target <= options.max_target:
            misses = 0
            row = {"numbers": numbers, "nums": numbers, "target": int(target)}
            yield row | {"identity": f"{sorted(numbers)} {target}"}


def _is_puzzle(record: Record) -> bool:
    return any(map(record.has, _NUMBERS)) and any(map(record.has, _TARGETS))


def _puzzle(record: Record) -> tuple[list[int], int]:
    """The row's numbers and target. A CSV cell may hold the numbers with any separator."""
    listed, target = (str(record.get(record.require(names)[0])) for names in (_NUMBERS, _TARGETS))
    found = [
        re.fullmatch(r"(\d{1,30})(?:\.0*)?", x) for x in re.findall(r"[^][\s,;'\"()]+", listed)
    ]
    whole = re.fullmatch(r"(-?\d{1,30})(?:\.0*)?", target.strip())
    if not found or not all(found) or not whole:
        raise InputError(f"{record.place}: Countdown needs whole numbers and a whole target.")
    return [int(number[1]) for number in found if number], int(whole[1])


def _read_prompt(record: Record, settings: ProblemSettings) -> Chat:
    if columns.has_prompt(record, settings):
        return columns.read_prompt(record, settings)
    numbers, target = _puzzle(record)
    return columns.user_message(_QUESTION.format(numbers=numbers, target=target))


def _read_gold(record: Record, _: ProblemSettings) -> Gold:
    numbers, target = _puzzle(record)
    return Gold(str(target), {"numbers": numbers, "target": target})


def solves(answer: str, numbers: list[int], target: int) -> bool:
    """Whether the expression makes the target exactly. In an equation, every side must."""
    text = _MARKUP.sub("", boxes[-1].content if (boxes := final_boxes(answer)) else answer)
    for sign, plain in _SIGNS.items():
        text = text.replace(sign, plain)
    for _ in numbers:  # fractions may be nested
        text = _FRACTION.sub(lambda m: f"(({m[1].strip('{}')})/({m[2].strip('{}')}))", text)
    text = " ".join(text.split()).removesuffix(".").translate(str.maketrans("[]{}", "()()"))
    sides = [side.strip() for side in text.split("=")]
    if not all(map(_EXPRESSION.fullmatch, sides)):
        return False
    if all(sorted(map(int, re.findall(r"\d+", side))) != sorted(numbers) for side in sides):
        return False
    evaluator = SimpleEval({**_OPERATIONS, ast.USub: operator.neg}, functions={}, names={})
    try:
        return all(evaluator.eval(side) == target for side in sides)
    except (InvalidExpression, SyntaxError, ZeroDivisionError, RecursionError):
        return False


def _check(answer: str, gold: Gold) -> Judgement:
    return Judgement(solves(answer, **gold.metadata), answer or None)


TASK = Task(
    _read_prompt,
    _read_gold,
    lambda *_: _check,
    only_answer,
    recognises=_is_puzzle,
    columns=(*_NUMBERS, *_TARGETS),
    generate=_generate,
    version=4,
)
