"""Words after a number: units of measure, words that change its value, and harmless nouns."""

import re
from typing import NamedTuple

SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3}
SCALES |= {"million": 10**6, "billion": 10**9, "trillion": 10**12}
NUMBER_WORDS = {
    word: str(value)
    for value, word in enumerate(
        re.findall(r"\w+", "zero one two three four five six seven eight nine ten eleven twelve")
    )
}
_SPELLINGS = """
mm millimeter millimetre, cm centimeter centimetre, m meter metre, km kilometer kilometre, nm, μm,
inch in inche, ft foot feet, yd yard, mi mile, acre, hectare, mg milligram, g gram, kg kilogram,
lb pound, oz ounce, ton tonne, ml milliliter millilitre, L l liter litre, gal gallon, quart, pint,
ms millisecond, s sec second, min minute, h hr hour, day, week, month, yr year, am, pm,
dollar usd, cent, euro, degree deg, rad radian, C celsius, F fahrenheit, K kelvin,
N newton, kn, J joule, kj, W watt, kw, V volt, A amp ampere, hz hertz, khz, mhz, pa, kpa, ev, kev,
mev, mol mole, north, south, east, west, left, right, up, down, clockwise, counterclockwise,
increase gain profit, decrease loss, bc bce, ad ce, 2 square sq squared, 3 cubic cu cubed
"""
_UNITS = {name: names[0] for names in map(str.split, _SPELLINGS.split(",")) for name in names}
_COMPOUNDS = {"mph": ("mi", "h"), "kph": ("km", "h"), "kmph": ("km", "h")}
BARE_UNITS = "(?i:{})s?".format(
    "|".join(n for n in (*_UNITS, *_COMPOUNDS) if len(n) > 1 and n not in ("ad", "bc", "ce", "mg"))
)
"""The units that are recognised outside `\\text`, after a space."""
FRACTIONS = (
    r"halve|third|(?:four|fif|six|seven|eigh|nin|ten|eleven|twelf|\w+teen|\w+tie|hundred|thousand"
    r"|\w+illion)th"
)
CHANGES_VALUE = re.compile(
    rf"(?:half|{FRACTIONS}|\w+illion|hundred|thousand|dozen|lakh|crore|k|M|factorial|root|power|plus"
    r"|minus|negative|below|twice|doubled?|tripled?|[百千万亿].*)s?"
)
_DOUBTS_VALUE = re.compile(
    r"(?:^|\b(?:is|but) )(?:not|wrong|incorrect)\b|\b(?:at (?:least|most)|maybe|perhaps|possibly)\b"
)
_TAIL = re.compile(
    r"(?:\^ ?\{? ?\\circ ?\}?|\\degree|«[\w']+»)"
    r"(?:«[\w']+»|\^ ?\{?-?\d\}?|\\cdot|(?<=\\circ )[CF]\b|(?<=\\circ\})[CF]\b|[ /.()-])*$"
)


class Quantity(NamedTuple):
    value: str
    units: frozenset[str]
    """The known units. Any other noun, such as "apples", is dropped."""


def is_unit(word: str) -> bool:
    return word in _UNITS or bool(CHANGES_VALUE.fullmatch(word))


def unit_named(word: str) -> tuple[str, ...]:
    """The known units that a word stands for: none, one, or two as in "mph"."""
    word = word if word in _UNITS or len(word) == 1 else word.lower().removesuffix("s")
    return _COMPOUNDS.get(word, (_UNITS[word],) if word in _UNITS else ())


def quantity(text: str) -> Quantity:
    """Splits the words off a value. If they change it or doubt it, they stay in it.

    Words after a noun describe that noun, so "18 pupils in third grade" is 18.
    """
    tail = _TAIL.search(text)
    value = text[: tail.start()].rstrip(" (/") if tail else ""
    if not tail or not value or value.endswith(("=", "+", "-")):
        return Quantity(text, frozenset())
    words = re.findall(r"[^\W\d]+|\d", tail[0].replace("circ", "degree"))
    first = next((word for word in words if not unit_named(word)), "")
    is_power = {"squared", "cubed"} & set(words) and tail[0].count("«") < 2
    if is_power or CHANGES_VALUE.fullmatch(first) or _DOUBTS_VALUE.search(" ".join(words)):
        return Quantity(text, frozenset())
    units = {unit for word in words for unit in unit_named(word)}
    if units & {"C", "F"}:
        units.add("degree")
    return Quantity(value, frozenset(units if units - {"2", "3"} else ()))


def units_agree(one: frozenset[str], other: frozenset[str]) -> bool:
    """Whether the units are the same, or one side has none. Units are never converted."""
    return not one or not other or one == other or one ^ other in ({"C"}, {"F"})
