"""What reasoning-gym's and SynLogic's own scorers leave unchecked.

An answer that such a scorer accepts must pass these checks too. Each is given the answer and the
puzzle, which holds its `answer` and its `metadata`.
"""

import ast
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from fgrpo.tasks.countdown import solves

Puzzle = Mapping[str, Any]
Check = Callable[[str, Puzzle], bool]

_NUMBER = re.compile(r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_WRAPPING = re.compile(r"```\w*|\\boxed\{")
# Many scorers find the right answer after "not", or read one of two. NaN passes any tolerance.
_EVASIONS = (r"(?i)\Anot ", r"[\d\])}$],? or [-\d\[(\\$]", r"(?i)\bnan[ij]?\b")
_ROUNDING = Decimal("0.005")


def passes(checks: Mapping[str, Check], family: str, answer: str, puzzle: Puzzle) -> bool:
    """Whether the answer passes its family's check, and is neither a hedge nor a denial."""
    said, stored = _WRAPPING.sub("", answer).strip(), str(puzzle["answer"])
    explains = len(said) > 2 * len(stored) + len("The answer is maybe ")
    signs = _EVASIONS if explains else (*_EVASIONS, " or ", r"\bnot ")
    if any(re.search(sign, said) and not re.search(sign, stored) for sign in signs):
        return False
    check = checks.get("bbeh" if family.startswith("bbeh_") else family)
    return not check or check(answer, puzzle)


def _numbers(text: object) -> list[Decimal]:
    return list(map(Decimal, _NUMBER.findall(_THOUSANDS.sub("", str(text)))))


def _same_numbers(answer: str, puzzle: Puzzle) -> bool:
    return _numbers(answer) == _numbers(puzzle["answer"])


def _same_list(answer: str, puzzle: Puzzle) -> bool:
    """The order is the scorer's to check."""
    said, stored = (_numbers(text.replace(",", " ")) for text in (answer, puzzle["answer"]))
    return sorted(said) == sorted(stored)


def _rounded_numbers(answer: str, puzzle: Puzzle) -> bool:
    """Each number agrees with the stored one to the last digit of the shorter, and within 0.5%."""
    said, stored = _numbers(answer), _numbers(puzzle["answer"])
    if "/" in answer and len(said) == 2 and said[1]:
        said = [said[0] / said[1]]
    return len(said) == len(stored) and all(
        abs(a - b) <= min(max(_last_digit(a), _last_digit(b)) / 2, _ROUNDING * abs(b))
        for a, b in zip(said, stored, strict=True)
    )


def _last_digit(number: Decimal) -> Decimal:
    return Decimal(1).scaleb(int(number.as_tuple().exponent))


def _same_words(answer: str, puzzle: Puzzle) -> bool:
    return bool(answer.lower().split() == puzzle["answer"].lower().split())


def _is_no_premise(answer: str, puzzle: Puzzle) -> bool:
    said, *premises = (re.sub(r"[\s()]", "", t) for t in (answer, *puzzle["metadata"]["premises"]))
    return said not in premises


def _makes(target: str | int) -> Check:
    """Checks that an expression of the puzzle's numbers makes a number, or the one so named."""

    def check(answer: str, puzzle: Puzzle) -> bool:
        blocks, facts = re.findall(r"```python(.*?)```", answer, re.DOTALL), puzzle["metadata"]
        return solves(blocks[-1] if blocks else answer, facts["numbers"], facts.get(target, target))

    return check


def _fills_the_gaps(answer: str, puzzle: Puzzle) -> bool:
    """The verifier compares digits and operators, but not brackets or the equals sign."""
    said = "".join(re.findall(r"\[\[(.*?)\]\]", answer)[-1].split())
    asked = "".join(puzzle["metadata"]["query_expr"].split())
    return bool(re.fullmatch(re.escape(asked).replace(r"\?", r"\d"), said))


def _covers_every_region(answer: str, puzzle: Puzzle) -> bool:
    """The verifier counts the covered cells only of regions that have any."""
    cells = {(int(i), int(j)) for i, j in re.findall(r"\(\s*(\d+)\s*,\s*(\d+)\s*\)", answer)}
    rows = enumerate(puzzle["metadata"]["region_grid"], 1)
    regions = {(i, j): region for i, row in rows for j, region in enumerate(row, 1)}
    return {regions.get(cell) for cell in cells} >= {*regions.values()}


def _keeps_the_givens(answer: str, puzzle: Puzzle) -> bool:
    """The verifier reads the given cells from the question, and finds them only in English."""
    grid = answer.rpartition("[[")[2].partition("]]")[0]
    said, solved = re.findall(r"\d+", grid), ast.literal_eval(str(puzzle["answer"]))
    givens = puzzle["metadata"]["prefilled_coords"]
    return all(int(said[i * len(solved) + j]) == solved[i][j] for i, j in givens)


def _is_no_stray_letter(answer: str, puzzle: Puzzle) -> bool:
    """The verifier takes "(e)" for any answer whose second letter is e, such as "yes"."""
    letter, stored = re.search(r"[\"']\((\w)\)", answer), str(puzzle["answer"]).lower()
    return not letter or len(stored.strip("() ")) == 1 or f"({letter[1].lower()})" in stored


GYM: Mapping[str, Check] = {
    "puzzle24": _makes(24),
    "countdown": _makes("target"),
    "letter_jumble": _same_words,
    "propositional_logic": _is_no_premise,
    **dict.fromkeys(("fraction_simplification", "gsm_symbolic", "number_format"), _same_numbers),
    **dict.fromkeys(("number_sorting", "polynomial_equations"), _same_list),
    **dict.fromkeys(("coin_flip", "decimal_arithmetic", "pool_matrix"), _rounded_numbers),
}
SYNLOGIC: Mapping[str, Check] = {
    "mathador": _makes("result"),
    "math_path": _fills_the_gaps,
    "norinori": _covers_every_region,
    "futoshiki": _keeps_the_givens,
    "bbeh": _is_no_stray_letter,
}
