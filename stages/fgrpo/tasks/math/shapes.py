"""The outer shape of a respelled answer: a list, a tuple, a matrix, or a union of intervals."""

import re
from itertools import product
from typing import NamedTuple

from fgrpo.tasks.math.spelling import OR
from fgrpo.tasks.math.values import is_less

EQUALS = r"(?<![<>!])=|\\in(?![a-z])"
_OPENS, _CLOSES = r"\\begin|\\langle|[({\[]", r"\\end|\\rangle|[)}\]]"
_BRACKETED = re.compile(r"(\\\{|\\langle|[(\[])(.*?)(\\\}|\\rangle|[)\]])")
_MATRIX = re.compile(r"\\begin\{([pb]?matrix|array)\}(?:\{[lcr]+\})?(.*)\\end\{\1\}")
_VARIABLE = re.compile(r"(?:[a-zA-Z]|\\(?!pi|infty)[a-z]+)(?:_\{[^{}]*\})?(?:\([a-z]\))?")
_SET_BUILDER = re.compile(r"\\\{ ?[a-z] ?(?:\\in ?\\mathbb\{R\} ?)?(?:\||:|\\mid)(.*)\\\}")
_ORDER = r"<|>|\\[lg]e(?![a-z])"
_INFINITY = r"\infty"
_MOST_SIGNS = 4


class Bracketed(NamedTuple):
    brackets: str
    items: list[str]


def split(text: str, separator: str) -> list[str]:
    """Splits the text at the separators that lie outside all brackets."""
    parts, depth, start = [], 0, 0
    for found in re.finditer(f"({separator})|({_OPENS})|{_CLOSES}", text):
        if found[1] is None:
            depth += 1 if found[2] else -1
        elif depth == 0:
            parts.append(text[start : found.start()].strip())
            start = found.end()
    return [*parts, text[start:].strip()]


def listed(text: str) -> list[str]:
    """The members of a list or a set. A `\\pm` stands for two."""
    if (group := bracketed(text)) and group.brackets == r"\{\}":
        text = ",".join(group.items)
    items = []
    for item in split(text, rf",|;|{re.escape(OR)}"):
        first, *rest = re.split(r"\\pm(?![a-z])", item, maxsplit=_MOST_SIGNS)
        for signs in product("+-", repeat=len(rest)):
            items.append(first + "".join(map(str.__add__, signs, rest)))
    return items


def bracketed(text: str) -> Bracketed | None:
    """A tuple, an interval or a set. A matrix is a tuple of its rows."""
    if (matrix := _MATRIX.fullmatch(text)) and r"\begin" not in matrix[2]:
        rows = [split(row, "&") for row in split(matrix[2], r"\\\\") if row]
        cells = [f"({','.join(row)})" for row in rows] if len(rows[0]) > 1 else [r[0] for r in rows]
        return Bracketed("()", cells) if len({*map(len, rows)}) == 1 else None
    found = _BRACKETED.fullmatch(text)
    if not found or not _is_balanced(found[2]):
        return None
    items = split(found[2], ",|;")
    brackets = "()" if found[1] == r"\langle" else found[1] + found[3]
    return Bracketed(brackets, items) if len(items) > 1 or found[1] == r"\{" else None


def _is_balanced(text: str) -> bool:
    depth = 0
    for found in re.finditer(f"({_OPENS})|{_CLOSES}", text):
        if (depth := depth + (1 if found[1] else -1)) < 0:
            return False
    return depth == 0


def is_variable(text: str) -> bool:
    return bool(_VARIABLE.fullmatch(text))


def as_intervals(text: str) -> tuple[str, list[str]] | None:
    """The variable and the intervals that it lies in, if the inequalities are solved for one."""
    if built := _SET_BUILDER.fullmatch(text):
        text = built[1]
    variables, intervals = set(), []
    for choice in split(text, re.escape(OR)):
        solved = [_solved(part) for part in split(choice, ",")]
        if not all(solved):
            return None
        variables |= {found[0] for found in solved if found}
        intervals += _overlap([interval for found in solved if found for interval in found[1]])
    ranges = [f"{brackets[0]}{low},{high}{brackets[1]}" for brackets, (low, high) in intervals]
    return (variables.pop(), ranges) if len(variables) == 1 else None


def _solved(text: str) -> tuple[str, list[Bracketed]] | None:
    below, above = f"-{_INFINITY}", _INFINITY
    if len(sides := split(text, r"\\ne(?![a-z])")) == 2 and is_variable(sides[0]):
        return sides[0], [Bracketed("()", [below, sides[1]]), Bracketed("()", [sides[1], above])]
    terms, signs = split(text, _ORDER), re.findall(_ORDER, text)
    rising = {sign in ("<", r"\le") for sign in signs}
    if len(rising) != 1 or len(terms) != len(signs) + 1 or len(terms) > 3:
        return None
    if not rising.pop():
        terms, signs = terms[::-1], signs[::-1]
    if len(terms) == 2:
        if is_variable(terms[0]) == is_variable(terms[1]):
            return None
        first = is_variable(terms[0])
        terms, signs = (
            ([below, *terms], ["<", *signs]) if first else ([*terms, above], [*signs, "<"])
        )
    brackets = ("(" if signs[0] in "<>" else "[") + (")" if signs[1] in "<>" else "]")
    return (terms[1], [Bracketed(brackets, terms[::2])]) if is_variable(terms[1]) else None


def _overlap(intervals: list[Bracketed]) -> list[Bracketed]:
    """Joins `x > 1 and x < 3` into one interval. Rays that do not meet stay a union."""
    rising = [ray for ray in intervals if ray.items[1] == _INFINITY]
    falling = [ray for ray in intervals if ray.items[0] == f"-{_INFINITY}"]
    if len(intervals) == 2 and len(rising) == len(falling) == 1:
        ends = [rising[0].items[0], falling[0].items[1]]
        if is_less(*ends):
            return [Bracketed(rising[0].brackets[0] + falling[0].brackets[1], ends)]
    return intervals
