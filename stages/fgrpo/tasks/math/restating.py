"""Whether an answer with the gold's value only restates the question, and leaves the work undone.

Forms are compared by their symbols, in any order and without brackets or multiplication signs.
"""

import re
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from math import gcd

from fgrpo.tasks.math.closing import MATH
from fgrpo.tasks.math.shapes import EQUALS, split
from fgrpo.tasks.math.spelling import respell, respell_signs
from fgrpo.tasks.math.units import NUMBER_WORDS, quantity

Form = Counter[str]

_IN_WORDS = [
    *((rf"(?i)\b{word}\b", digits) for word, digits in NUMBER_WORDS.items()),
    (r"\bsum of (\S+) and", r"\1 +"),
    (r"\bproduct of (\S+) and", r"\1 *"),
    (r"\bdifference (?:of|between) (\S+) and", r"\1 -"),
    (r"\bquotient of (\S+) and", r"\1 /"),
    (r"\b[Aa]dd (\S+) (?:and|to)", r"\1 +"),
    (r"\b[Ss]ubtract (\S+) from (\S+\b)", r"\2 - \1"),
    (r"\b[Mm]ultiply (\S+) (?:by|and)", r"\1 *"),
    (r"\b[Dd]ivide (\S+) by", r"\1 /"),
    (r"\bplus\b", "+"),
    (r"\bminus\b", "-"),
    (r"\b(?:times|multiplied by)\b|(?<=\d )x(?= \d)", "*"),
    (r"\\?% of\b", "/100 *"),
    (r"\bdivided by\b", "/"),
    (r" squared\b", "^2"),
    (r" cubed\b", "^3"),
    (r"(?<=\d) factorial\b", "!"),
    (r"(?<=\d) choose (?=\d)", r" \\choose "),
    (r" to the power(?: of)? ", "^"),
    (r"\bsquare root of (\S+\b)", r"\\sqrt{\1}"),
]
_PROSE = re.compile(
    r"(?<![\\a-zA-Z{])(?!(?:sqrt|sin|cos|tan|log|ln|exp|pi)\b)[a-zA-Z]{2,}\b(?![\^}])"
    r"|[.,:;](?=\s|$)|[?\n\u3000-\u9fff\uff0c\uff1a\uff1f]"
)
_SYMBOL = re.compile(r"\d+(?:\.\d+)?|\\[a-zA-Z]+|«\w+»|[^\s(){}\[\]*&\\]")
_SAME_SIGN = {r"\frac": "/", r"\div": "/", r"\dbinom": r"\binom", r"\choose": r"\binom"}
_UNWRITTEN = (r"\times", r"\cdot", "+")
_DECIMAL = re.compile(r"-? ?\d+(?:\.\d+)?(?: ?\\%)?")
_FRACTION = re.compile(r"-? ?(?:\\frac ?\{-?(\d+)\} ?\{(\d+)\}|(\d+) ?/ ?(\d+))")
_SCIENTIFIC = re.compile(r" ?\\(?:times|cdot) ?10\^(?:\{-?\d+\}|\d)$")
_OPTION = re.compile(r"^\([A-E]\) *(?=\S)")
_ASKS_FOR_A_FORM = re.compile(r"fraction|decimal|percent|simplest|lowest terms|mixed number", re.I)
_OFFERS_CHOICES = re.compile(r"\bWhich\b|\bwhich of\b")
_CALCULUS = re.compile(r"\\(?:int|lim)(?![a-z])|\\frac ?\{d\} ?\{d ?[a-z]\}")
_LONGEST = 400


def restates(answer: str, gold: str, question: str, equals_gold: Callable[[str], bool]) -> bool:
    """An answer in the gold's form never does. Any other does in these cases:

    - It has the form of an expression in the question. Where the gold is a plain number too, one
      may recur by chance, so it counts only if the question asks for a form, such as a fraction.
    - It is a derivative, an integral or a limit that is still to be taken.
    - It is unfinished, and an expression in the question is the gold in another form.
    """
    answer, gold = (respell_signs(text) for text in (answer, gold))
    said, wanted = _last_side(answer), _last_side(gold)
    asked = _expressions(question)
    if "=" in answer and _sides(answer) != _sides(gold) and _sides(answer) in map(_sides, asked):
        return "=" in gold or not _OFFERS_CHOICES.search(question)
    if _form(said) in map(_form, [wanted, *split(wanted, ",")]):
        return False
    if _CALCULUS.search(said) and not _CALCULUS.search(wanted):
        return True
    if _form(said) in asked.values():
        by_chance = _is_number(said) and _is_number(respell(wanted, e_notation=False))
        return not by_chance or bool(_ASKS_FOR_A_FORM.search(question))
    return any(
        form != _form(wanted)
        and not _is_number(text)
        and _is_unfinished(said, wanted, form, question)
        and equals_gold(text)
        for text, form in asked.items()
    )


def _is_unfinished(answer: str, gold: str, asked: Form, question: str) -> bool:
    is_sum, size = _terms(answer) > 1, _form(answer).total()
    if _is_number(_SCIENTIFIC.sub("", respell(answer, e_notation=True))):
        return False
    if _is_number(respell(gold, e_notation=True)):  # a shorter power, such as 2^{10}, is a result
        return is_sum or "^" not in answer or size >= asked.total()
    if re.search(r"\bfactor(?:i[sz]e)?\b", question, re.IGNORECASE) and _terms(gold) < 2:
        return is_sum or answer.count("(") < gold.count("(")
    if re.search(r"\bexpand\b", question, re.IGNORECASE) and "(" not in gold and "(" in answer:
        return True
    if re.search(r"\bsimplify\b", question, re.IGNORECASE):
        if _terms(answer) > _terms(gold) > 1 or (_can_shorten(answer) and not _can_shorten(gold)):
            return True
        if size > 2 * _form(gold).total():
            return size >= asked.total()
    return _form(answer) >= asked and size > _form(gold).total() + 1


@lru_cache(maxsize=1024)
def _expressions(question: str) -> dict[str, Form]:
    """Each formula in the question, in LaTeX, plain text or words, and each side of an equation."""
    found = re.findall(MATH, question, re.DOTALL)
    found += re.findall(
        r"\\begin\{(?:align|eq)[^}]*\}(.+?)\\end\{(?:align|eq)", question, re.DOTALL
    )
    text = re.sub(r"\\?\$|\\[()\[\]]", "", question)
    for words, signs in _IN_WORDS:
        text = re.sub(words, signs, text)
    found += _PROSE.split(text)
    whole = [respell_signs(text) for text in found if len(text) < _LONGEST]
    parts = (part for text in whole for part in split(text, rf"{EQUALS}|,|\\\\"))
    texts = [*whole, *(quantity(part).value for part in parts)]
    return {text: form for text in texts if (form := _form(text))}


def _last_side(text: str) -> str:
    return quantity(split(split(_OPTION.sub("", text), r"\\approx")[0], EQUALS)[-1]).value


def _sides(text: str) -> list[Form]:
    return [_form(side) for side in split(text, EQUALS)]


def _form(text: str) -> Form:
    symbols = (_SAME_SIGN.get(symbol, symbol) for symbol in _SYMBOL.findall(text))
    plain = (re.sub(r"^0+(?=\d)|\.0*$|(\.\d*[1-9])0+$", r"\1", symbol) for symbol in symbols)
    return Counter(symbol for symbol in plain if symbol not in _UNWRITTEN) + Counter(
        ["+"] * (len(split(text, r"\+")) > 1)
    )


def _terms(text: str) -> int:
    return len(list(filter(None, split(text, r"(?<![\^e])[-+]"))))


def _can_shorten(text: str) -> bool:
    """Whether it holds a bracketed sum of two numbers, or a root with a square factor."""
    roots = map(int, re.findall(r"\\sqrt ?\{(\d+)\}", text))
    has_square = any(root % (n * n) == 0 for root in roots for n in range(2, 100))
    return has_square or bool(re.search(r"[({] ?\d+ ?[-+] ?\d+ ?[)}]", text))


def _is_number(text: str) -> bool:
    """Whether it is a decimal, a percentage or a fraction in lowest terms."""
    if fraction := _FRACTION.fullmatch(text):
        top, bottom = (int(part) for part in fraction.groups() if part)
        return gcd(top, bottom) == 1 and bottom > 1
    return bool(_DECIMAL.fullmatch(text))
