"""One spelling for each way to write a mathematical answer. No step may change its meaning.

Words end up between « and », so that later steps can tell them from products of variables.
"""

import re
import unicodedata
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from math import prod

from fgrpo.tasks.math.units import BARE_UNITS, NUMBER_WORDS, SCALES, is_unit

DOTS, OR = r"\ldots", r"\lor"
_NAMES = "times cdot cdot div pm infty pi le ge ne approx in cup cap emptyset ldots langle rangle"
_SIGNS = str.maketrans(
    {"−": "-", "\u2013": "-", "\u2044": "/", "°": r"^\circ "}
    | dict.fromkeys("«»€£¥₹", "")
    | {s: rf"\{n} " for s, n in zip("×·⋅÷±∞π≤≥≠≈∈\u222a∩∅…⟨⟩", _NAMES.split(), strict=True)}
)
_GROUP = r"\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}"
_UNBRACED = r"[a-zA-Z\d]|\\(?:pi|alpha|beta|theta|lambda|mu|sigma|omega)(?![a-zA-Z])"
_TEXT = r"\\(?:text(?:rm|bf|it|normal|sf|tt)?|mbox|mathrm)\s*"
_FUNCTIONS = "(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|sqrt|log|ln|exp|pi"
# Four letters with a vowel, but not `abcd`.
_WORD = (
    r"(?:(?=[A-Za-z]*[aeiouy])(?!abcd|wxyz)[A-Za-z][a-z]{3,}"
    r"|(?i:yes|no|not|odd|men|the|is|per|for|all|any))\b"
)
_UNIT = rf"(?:(?<=[\d}}] )|(?<=\\pi )){BARE_UNITS}|(?<=\d)(?:cm|kg|mph|[ap]m)"
_NUMBER = r"(?<![\w.^])\d+(?:\.\d+)?"
_VARIABLES = r" *[a-z](?:, *[a-z])*"
_IN_SET = r" *(?:\\in|«in») *(?:\\mathbb *(?:\{[A-Z]\}|[A-Z])|R)(?:[_^]\{?[+*]\}?)?"
_FOR_ALL = (
    r"(?<=[\w)}]) *(?:[ ,(]*(?:«for» *«(?:all|every|any|each)»|\\forall)"
    rf"(?: *«(?:real|positive|natural|integer|number)s?»)*(?:{_VARIABLES}(?:{_IN_SET})?)?"
    rf"|(?:[,(]|,? *«for»){_VARIABLES}{_IN_SET})[ .)]*$"
)
_E_NOTATION = re.compile(r"(?<![\w.\\])(\d+\.?\d*|\.\d+)[eE]([+-]?\d{1,3})(?!\w|\.\d)")


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("−", "-").replace("\u2044", "/")


def _words(match: re.Match[str]) -> str:
    """Marks the words in a text command. A lone letter is a variable, unless it is a unit."""
    text = re.sub(r"\(([a-zA-Z .]{2,})\)", r"\1", match[1])
    after_value = re.search(r"[\d})]", match.string[: match.start()])
    lone = re.fullmatch(r"[\W\d]*([a-zA-Z])[\W\d]*", text)
    is_measure = lone and "(" not in text and after_value and is_unit(lone[1])
    if (lone and not is_measure) or re.fullmatch(r"[A-Z](?:, ?[A-Z])+", text):
        return f" {text} "
    return " " + re.sub(r"(?<![\\a-zA-Z])[^\W\d_]+(?:'s)?", r"«\g<0>»", text) + " "


def _repeating(match: re.Match[str]) -> str:
    whole, fixed, cycle = match[1] or "0", match[2], re.sub(r"\D", "", match[3])
    value = Fraction(f"{whole}.{fixed}0") + Fraction(int(cycle), 10 ** len(cycle) - 1) / 10 ** len(
        fixed
    )
    return rf"\frac{{{value.numerator}}}{{{value.denominator}}}"


def _mixed(match: re.Match[str]) -> str:
    whole, top, bottom = (int(group) for group in match.groups() if group)
    return rf"\frac{{{whole * bottom + top}}}{{{bottom}}}" if top < bottom else match[0]


def _thousands(match: re.Match[str]) -> str:
    """Drops the commas of thousands, but not between brackets, where they part two numbers."""
    pair = re.search(r"[(\[]|\\\{", match.string[: match.start()]) and ",0" not in match[0]
    return match[0] if pair else match[0].replace(",", "")


def _scaled(match: re.Match[str]) -> str:
    value = Fraction(match[1]) * prod(SCALES[w] for w in re.findall("|".join(SCALES), match[2]))
    return str(value) if value.denominator == 1 else str(float(value))


def _digits(match: re.Match[str]) -> str:
    return re.sub(r"\D", "", match[0])


Rules = list[tuple[str, str | Callable[[re.Match[str]], str]]]
_SIGN_RULES: Rules = [
    # Unicode
    ("[⁰¹²³⁴-⁹⁺⁻ⁿ]+", lambda m: f"^{{{_plain(m[0])}}}"),
    ("[₀-₉]+", lambda m: f"_{{{_plain(m[0])}}}"),
    ("[¼-¾⅐-⅞]", lambda m: r"\frac{{{}}}{{{}}}".format(*_plain(m[0]).split("/"))),
    (r"([√∛])\s*(\([^()]*\)|\{[^{}]*\}|[\d.]+|\\?[a-zA-Z]+)", r"\1{\2}"),
    ("√", r"\\sqrt"),
    ("∛", r"\\sqrt[3]"),
    ("[\u211d\u2124\u2115\u211a]", lambda m: rf"\mathbb{{{_plain(m[0])}}}"),
    (r"\\mu *(?:\\text|\\mathrm)\{ *([a-zA-Z])\}", r"\\text{ μ\1}"),
    (r"[^\x00-\x7f]+", lambda m: _plain(m[0])),
    # What only changes the look
    (r"\b[A-Z]{1,3}(?=\\?\$\d)|(?:\\text\{ ?)?\b(?:USD|EUR|GBP|Rs\.?) ?\}? ?(?=\d)", ""),
    (r"\\\$\s*(-?[\d.,\\!{}]*\d)", r"\1\\text{ dollars}"),
    (r"\\\\\[[\d.]+[a-z]{2}\]", r"\\\\ "),
    (
        r"\\?\$|(?<!\\)\\[()\[\]]|\\(?:left|right)\.|\\(?:displaystyle|(?:left|right|[bB]igg?[lr]?)\b)",
        "",
    ),
    (rf"\\(?:text)?color\s*\{{\w+\}}(?:{_GROUP})?", r" \1 "),
    (rf"^\s*{_GROUP}\s*$", lambda m: m[0] if "," in m[1] else m[1]),
    (rf"\\(?:boxed|fbox|underline|boldsymbol|bm|math(?:bf|it|sf))\s*{_GROUP}", r" \1 "),
    (r"\\boxed\b", ""),
    (r"\{\\(?:rm|bf|it)\s", r"\\text{"),
    (r"(?<![\d.])\d{1,3}(?:(?:\{,\}|,\\!|\\[,;: ]|[ ~]) ?\d{3})+(?!\d)", _digits),
    (r"\\\\|\\(?:[,;: ]|q?quad\b)|~|\s", lambda m: m[0] if m[0] == "\\\\" else " "),
    (r"\\!|[\"`]|\*\*(?![\d(-])|(?:^ *|(?<=[ =]))\*\*(?=\S)", ""),
    (r"(?<=\d)\{,\}(?=\d)", "."),
    (r"(?<![\d.^_])(?<!\d,)[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)", _thousands),
    (r"\*\*", "^"),
    (r"\\[dtc]frac", r"\\frac"),
    (rf"\\(frac|sqrt)(?![a-zA-Z]) *({_UNBRACED})", r"\\\1{\2}"),
    (rf"\\frac *{_GROUP} *({_UNBRACED})", r"\\frac{\1}{\2}"),
    (r"\\varnothing|\\\{ *\\\}", r"\\emptyset "),
    (r"\\([lg]e|ne)q(?:slant)?(?![a-z])", r"\\\1 "),
    (r"([<>])=", lambda m: r"\le " if m[1] == "<" else r"\ge "),
    (r"\\([lg])t(?![a-z])", lambda m: "<" if m[1] == "l" else ">"),
    (r"\\[lcd]?dots[bc]?|\.\.\.", r"\\ldots "),
    (r"\\?%", r"\\%"),
    # Names
    (rf"_ *(?:\{{ *{_TEXT}\{{([\w ,]*)\}} *\}}|{_TEXT}\{{([\w ,]*)\}})", r"_{\1\2}"),
    (r"_ *\{? *\\(max|min)\b *\}?", r"_{\1}"),
    (r"_ *\{([\w ]*)\}", lambda m: "_{" + " ".join(re.findall(r"\d+|\S", m[1])) + "}"),
    (r"_ *(\d+|[a-zA-Z]|\\[a-zA-Z]+)", r"_{\1}"),
    (r"_\{?\((\d+)\)\}?", r"_{\1}"),
    (rf"(?<=\d)(?:\^\{{?)?(?:{_TEXT}\{{ *(?:st|nd|rd|th)\}}|(?:st|nd|rd|th)\b)\}}? *$", ""),
    (rf"(?:{_TEXT}\{{|\\operatorname\{{)({_FUNCTIONS})\}}", r"\\\1 "),
    (
        rf"(?<![\\a-zA-Z])(?<!\d )({_FUNCTIONS})(?![a-zA-Z])|(?<=\d )(pi|sqrt|ln|log|sin|cos)\b",
        r"\\\1\2 ",
    ),
    (r"(?<![\\a-zA-Z])(?:(?:\\text\{)infinity\}|infinity|inf|oo)\b", r"\\infty "),
    (r"\\sqrt *\(((?:[^()]|\([^()]*\))*)\)", r"\\sqrt{\1}"),
    # Words
    (r"(?<![a-zA-Z])([apAP])\. ?([mM])\b\.?", r"\1\2"),
    (rf"{_TEXT}{_GROUP}", _words),
    (r"(?<![\\a-zA-Z«])(?i:(and|or))\b(?!»)", r"«\1»"),
    (r"(?<=[\d }])[\u4e00-\u9fff]+", r"«\g<0>»"),
    (
        rf"(?<![\\a-zA-Z«{{])(?:{_UNIT}|{_WORD})\b(?!»)"
        r"(?:(?:/| +(?=a |[a-zA-Z]{2}))[a-zA-Z']+(?![\w(^_]))*",
        lambda m: re.sub("[a-zA-Z']+", r"«\g<0>»", m[0]),
    ),
    (r"«(\w\w+)»", lambda m: m[0].lower()),
    (r"«(\w+)»", lambda m: NUMBER_WORDS.get(m[1], m[0])),
    (r"^ *«(?:negative|minus)»", "-"),
    (r"«percent(?:age)?»|«per» *«cent»", r"\\%"),
    (r"«out» *«of»", "/"),
    (r"[ (]*(?:«in» *)?«base» *(\d+)\)?", r"_{\1}"),
    (r"(«dollars») *(«(?:thousand|\w+illion)»)", r" \2 \1"),
    (r",? *«and»", ","),
    (r",? *«or»", r" \\lor "),
    (r"^ *(?:«(?:about|approximately|exactly|only)»|\\approx|=|(?:«\w+» *)+(?::|«is»))", ""),
    (_FOR_ALL, ""),
    (r"[ ,;]+$|(?<!\.)\. *$|^ +", ""),
    (r"(?<![\d.])\.(?=\d)", "0."),
]
_NUMBER_RULES: Rules = [
    (rf"({_NUMBER})((?: *«(?:{'|'.join(SCALES)})s?»)+)", _scaled),
    (r"(\d*)\.(\d*?)(\d{1,6}?)\3\3+ *\\ldots", _repeating),
    (
        r"(\d*)\.(\d*) *(\\(?:overline|bar) *\{\d+\}|\(\d+\)|\\dot\{\d\}(?:\d*\\dot\{\d\})?)",
        _repeating,
    ),
    (r"(\.\d+) *\\ldots", r"\1"),
    (
        r"(?<![\w.^])(\d+)(?: *\\frac *\{(\d+)\} *\{(\d+)\}| +(\d+)/(\d+))(?![\d^])",
        _mixed,
    ),
    (rf"({_NUMBER}(?: *«\w+»)+|{_NUMBER}(?= )) *(?=\d)", r"\1, "),
    (r" +", " "),
    (r"[ .,;]+$|^ +", ""),
]
_SIGNS_COMPILED, _NUMBERS_COMPILED = (
    [(re.compile(pattern), replacement) for pattern, replacement in rules]
    for rules in (_SIGN_RULES, _NUMBER_RULES)
)


@lru_cache(maxsize=4096)
def respell_signs(text: str) -> str:
    """One spelling of the signs and words. Numbers keep their form, such as a repeating decimal."""
    text = text.translate(_SIGNS)
    for pattern, replacement in _SIGNS_COMPILED:
        text = pattern.sub(replacement, text)
    return text


@lru_cache(maxsize=4096)
def respell(text: str, e_notation: bool) -> str:
    """One spelling of the signs, the words and the numbers."""
    if e_notation:
        text = text.replace("−", "-")
        text = _E_NOTATION.sub(lambda m: rf"{m[1].rstrip('.')} \times 10^{{{int(m[2])}}}", text)
    text = respell_signs(text)
    for pattern, replacement in _NUMBERS_COMPILED:
        text = pattern.sub(replacement, text)
    return text
