"""Whether two formulas are equal: math-verify decides, after a numerical check that can refuse."""

import re
from fractions import Fraction
from functools import lru_cache
from typing import Any
from zlib import crc32

from latex2sympy2_extended.latex2sympy2 import ConversionConfig, _Latex2Sympy
from latex2sympy2_extended.math_normalization import NormalizationConfig, normalize_latex
from math_verify import verify
from sympy import Add, Expr, Float, I, Rational, Symbol

_NORMALIZATION = NormalizationConfig(malformed_operators=True, boxed="none")
_BASE = re.compile(r"(?<![\w^])\d+ ?_")  # the parser would drop it
_NAME = re.compile(r"(\\Gamma ?\(|\\[a-zA-Z]+|[a-zA-Z])((?: ?_\{[^{}]*\}|')*)")
_RATIONAL = re.compile(
    r"(-?) ?(?:([0-9]{1,30}(?:\.[0-9]{1,30})?)|\\frac\{([0-9]{1,30})\}\{([1-9][0-9]{0,29})\})"
)
_MISREAD = ("E", "I", "T", r"\gamma", r"\Gamma")
_OPERATORS = (r"\log", r"\sum", r"\prod", r"\int", r"\lim")
# math-verify rounds to 6 decimals, which below this size is more than 0.1% of the number.
_TINY = 1e-3


class _Parser(_Latex2Sympy):  # type: ignore[misc]
    """math-verify's parser, except that adjacent numbers multiply and are never added."""

    def convert_postfix_list(self, factors: list[Any], i: int = 0) -> Any:
        first: Any = self.convert_postfix(factors[i]) if i + 1 < len(factors) else None
        if getattr(first, "is_Integer", False):
            rest = self.convert_postfix_list(factors, i + 1)
            return first * rest if getattr(rest, "is_Matrix", False) else self.mul_flat(first, rest)
        return super().convert_postfix_list(factors, i)


def _plain_name(match: re.Match[str]) -> str:
    """Renames a symbol that the parser would take for a function, or whose marks it would drop."""
    letter, marks = match[1], match[2].replace(" ", "")
    if letter in _OPERATORS or not (marks or letter in _MISREAD):
        return match[0]
    return rf"\hat{{v}}_{{{crc32(f'{letter}{marks}'.encode())}}} "


@lru_cache(maxsize=4096)
def parse(text: str) -> Any:
    """The formula as a sympy object, or None if it is no formula."""
    if _BASE.search(text):
        return None
    text = _NAME.sub(_plain_name, text)
    text = text.replace(r"\ldots", r"\Xi ").replace("«", r"\text{").replace("»", "}")
    parser = _Parser(is_real=True, config=ConversionConfig(lowercase_symbols=False))
    try:
        return parser.parse(normalize_latex(text, _NORMALIZATION))
    except Exception:  # the parser raises nothing more specific
        return None


def is_plain_number(text: str) -> bool:
    """Whether the text is one number. The parser leaves `26 + 15` undone, so that is not."""
    return bool(getattr(parse(text), "is_Number", False))


def is_less(low: str, high: str) -> bool:
    values = [parse(low), parse(high)]
    return all(isinstance(v, Expr) for v in values) and bool((values[1] - values[0]).is_positive)


def equal(gold_text: str, answer_text: str, relative: bool) -> bool:
    """Whether two formulas are equal. With `relative`, decimals must also agree within 0.1%."""
    if (ours := _RATIONAL.fullmatch(gold_text)) and (theirs := _RATIONAL.fullmatch(answer_text)):
        # The parser is slow, and is needed only to judge a rounding.
        gap = abs((value := _fraction(ours)) - _fraction(theirs))
        if not gap or "." not in gold_text + answer_text or gap > _TINY * (2 * abs(value) + 1):
            return not gap
    gold, answer = parse(gold_text), parse(answer_text)
    if gold is None or answer is None:
        return False
    if all(isinstance(side, Expr) and not side.is_Matrix for side in (gold, answer)):
        try:
            gold, answer = (s.xreplace({Symbol("i", real=True): I}).doit() for s in (gold, answer))
            if (decided := _numerically(gold, answer, relative)) is not None:
                return decided
        except Exception:
            pass  # no number can be had, so math-verify decides alone
    return bool(verify(gold, answer, timeout_seconds=None))  # not symmetric: the gold goes first


def _fraction(found: re.Match[str]) -> Fraction:
    sign, whole, top, bottom = found.groups()
    return Fraction(f"{sign}{whole or top}") / int(bottom or 1)


def _numerically(gold: Any, answer: Any, relative: bool) -> bool | None:
    """Compares the formulas at one point, which is quick. None means that it cannot tell."""
    if gold == answer:
        return True
    symbols = sorted(gold.free_symbols | answer.free_symbols, key=str)
    point = {symbol: Rational(137 + 59 * i, 101 + 7 * i) for i, symbol in enumerate(symbols)}
    difference = Add(gold, -answer, evaluate=False).evalf(15, subs=point)
    parts = [part for part in difference.as_real_imag() if part]
    if not all(part.is_Number and part.is_finite for part in parts):
        return None
    if not (gold.has(Float) or answer.has(Float)):
        # sympy marks a difference that it cannot tell from zero with a precision of 1.
        return False if any(getattr(part, "_prec", 53) > 1 for part in parts) else None
    if not relative:
        return None
    size = max(abs(side.evalf(15, subs=point)) for side in (gold, answer))
    if abs(difference) > _TINY * size:
        return False
    # 8.7 * 10^8 is not quite 870000000.
    return True if not symbols and (size < _TINY or abs(difference) <= 1e-15 * size) else None
