"""Edits of a gold that change its value, and others that only respell it.

They are made on the text, and know nothing of the grader. Each gives None where it does not apply.
"""

import random
import re
from fractions import Fraction

_INTEGER = r"-?[1-9]\d*"
_FRACTION = r"(-?)\\frac\{([1-9]\d*)\}\{([1-9]\d*)\}"
_PAIR = r"\((-?\d+), ?(-?\d+)\)"


def _whole(pattern, rewrite):
    def edit(gold, rng):
        return rewrite(found) if (found := re.fullmatch(pattern, gold)) else None

    return edit


def _anywhere(pattern, replacement):
    def edit(gold, rng):
        return edited if (edited := re.sub(pattern, replacement, gold)) != gold else None

    return edit


def _is_one_value(gold):
    return not re.search(
        r"[,=<>:|]|\\(?:pm|[lg]e|cup|text|mbox|math|begin)|[a-zA-Z]{4}(?<!frac)(?<!sqrt)", gold
    )


def _is_zero(gold):
    return not re.search(r"[1-9a-zA-Z]", gold.replace(r"\circ", ""))


def changed_digit(gold, rng):
    """The first of some number, so that the change is more than rounding."""
    if places := [m.start() for m in re.finditer(r"(?<![\d.,])[1-9]", gold)]:
        at = rng.choice(places)
        return gold[:at] + rng.choice("23456789".replace(gold[at], "")) + gold[at + 1 :]
    return None


def flipped_sign(gold, rng):
    if not _is_one_value(gold) or _is_zero(gold):
        return None
    return gold[1:] if gold.startswith("-") else f"-{gold}"


def added_factor(gold, rng):
    return f"{gold} {rng.choice('tshmd')}" if _is_one_value(gold) and not _is_zero(gold) else None


def _swapped(found):
    return f"{found[1]}{found[4]}{found[3]}{found[2]}{found[5]}" if found[2] != found[4] else None


def _repeating(found):
    value = Fraction(int(found[2]), int(found[3]))
    if value.denominator not in (3, 9, 11, 27, 33, 37):
        return None
    return rf"{found[1]}{int(value)}.\overline{{{int(value % 1 * 999999):06}}}"


CHANGES = {
    "changed digit": changed_digit,
    "flipped sign": flipped_sign,
    "dropped factor": _whole(
        r"([^,=]*[\d}]) ?(?:\\pi|\\sqrt\{[2-9]\d*\}|(?<![\\a-z^_])[a-z])", lambda m: m[1]
    ),
    "added factor": added_factor,
    "swapped order": _whole(
        r"(\(|\\frac\{|)(-?[1-9]\d*)(, ?(?=.*\))|\}\{| ?: ?)(-?[1-9]\d*)(\)|\}|)", _swapped
    ),
    "set for a pair": _whole(_PAIR, lambda m: rf"\{{{m[1]}, {m[2]}\}}"),
    "scale word": _whole(_INTEGER, lambda m: rf"{m[0]} \text{{ million}}"),
    "split into a sum": _whole(r"[1-9]\d+", lambda m: f"3({int(m[0]) - 3})"),
}
RESPELLINGS = {
    "as it is": lambda gold, rng: gold,
    "full stop": lambda gold, rng: f"{gold}.",
    "colour": lambda gold, rng: rf"\color{{blue}}{{{gold}}}" if _is_one_value(gold) else None,
    "dfrac": _anywhere(r"\\frac", r"\\dfrac"),
    "sized brackets": _whole(r"\(([^()]*)\)", lambda m: rf"\left( {m[1]} \right)"),
    "slash": _whole(_FRACTION, lambda m: f"{m[1]}{m[2]}/{m[3]}"),
    "unreduced": _whole(_FRACTION, lambda m: rf"{m[1]}\frac{{{3 * int(m[2])}}}{{{3 * int(m[3])}}}"),
    "repeating decimal": _whole(_FRACTION, _repeating),
    "spaced thousands": _whole(r"[1-9]\d{3,}", lambda m: f"{int(m[0]):,}".replace(",", r"\,")),
    "radical sign": _anywhere(r"\\sqrt\{(\d+)\}(?! ?\d)", r"√\1 "),
    "pi sign": _anywhere(r"\\pi", "π"),
    "degree sign": _anywhere(r"\^(?:\\circ|\{\\circ\})", "°"),
    "terms swapped": _whole(
        r"([^-+,=()\[\]<>]+?) ?\+ ?(\d+|\d*\\sqrt\{\d+\})", lambda m: f"{m[2]} + {m[1]}"
    ),
    "named": _whole(_INTEGER, lambda m: f"x = {m[0]}"),
    "noun": _whole(_INTEGER, lambda m: rf"{m[0]} \text{{ ways}}"),
    "inequality": _whole(r"\[(-?\d+), ?(-?\d+)\]", lambda m: rf"{m[1]} \le x \le {m[2]}"),
}


def edits(golds, table, each, seed=0):
    """Up to `each` of (kind, gold, edited gold) for every kind."""
    rng = random.Random(seed)
    for kind, edit in table.items():
        made = [(kind, gold, edited) for gold in golds if (edited := edit(gold, rng))]
        yield from rng.sample(made, min(each, len(made)))
