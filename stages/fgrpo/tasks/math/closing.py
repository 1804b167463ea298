"""The result in the closing sentence of a reply that marks no answer."""

import re
from itertools import islice, pairwise

from fgrpo.tasks.math.units import BARE_UNITS, FRACTIONS, NUMBER_WORDS, SCALES, unit_named
from fgrpo.tasks.sentences import NUMBER, SENTENCE_END, is_aside

CJK = "[\u3000-\u9fff\uff0c\uff1a]"
MATH = r"(?:\$\$[^$]+\$\$|\\\[.+?\\\]|\\\(.+?\\\)|(?<![\\\d])\$(?:\\\$|[^$\n])+(?<!\\)\$(?!\d))"
HEDGE = (
    r"\b(?:or|maybe|perhaps|possibly|alternatively|(?:could|might|may)(?: also| well)? be)\b"
    r"(?:[ ,]+(?:it|is|the|answer|about|even|else|be|just|only|also|maybe|perhaps|possibly))*"
)
"""The words before a second guess."""
_TERM = r"(?<![^\s*])[^\s\d]*+\d\S*+(?:(?<=\d) \d{3}\b\S*+| \d+/\d\S*+)*"
_SIGN = r" *(?:[-+*/=≈×÷·^]|\\times|\\cdot) *"
_LETTER = r"(?<!\S)[a-zπ](?![\w'])"
_BEFORE = (
    r"(?:not(?: (?!is|are)[a-z]+)?|at least|at most|negative|(?:more|less|fewer|greater) than"
    r"|(?:(?<=is )|(?<=: ))(?:over|under)) "
)
_AFTER = (
    rf" ?(?:\\?%|percent|{'|'.join(SCALES)}|[ap]\.?m\b)"
    rf"| (?:(?:{FRACTIONS})s|and a half|or (?:more|less|fewer))\b"
)
_VALUE = re.compile(
    rf"(?:\b{_BEFORE})?(?:{MATH}|(?:{_LETTER}{_SIGN})*{_TERM}"
    rf"(?:(?:{_SIGN}| out of )(?:{_TERM}|{_LETTER}))*)(?:{_AFTER})?",
    re.DOTALL,
)
_BOLD = re.compile(r"(?<![\w)])\*\*(?=\S)([^*\n]+)\*\*(?![\d(])")
_BOLD_WORDS = re.compile(r"[a-z,] (?<! the )(?<! a )\*\*([A-Za-z][A-Za-z -]{0,30})\.?\*\*\W*$")
_BRACKET = re.compile(r"(?<= )\([^()]*\)(?=[\s.,;*]|$)")
_SECOND_GUESS = re.compile(rf"{HEDGE}[\s,(*]*$", re.IGNORECASE)
_ALSO_POSSIBLE = re.compile(r"[ *a-z]{0,20}? (?:is|seems) (?:also )?(?:possible|plausible)")
_LISTED = re.compile(r"[\s*]*(?:,|,? ?and|to)[\s*]*")
_UNIT = re.compile(rf"[ *]+(?!in\b)({BARE_UNITS})\b")
_RESULT = re.compile(r"(?:=|≈|\\approx|>>)(?:[\s$*{]|\\\$|\\mathbf)*(\d[\d,.]*+)(?! ?[-+*/×] ?\d)")
_STATES = re.compile(r"(?:\b(?:is|are|be|equals|so|gives|get|total of)|[=≈])[\s*]*$", re.I)
_IN_TOTAL = re.compile(r"[ *]+(?:[a-z]+ )?(?:in total|in all|altogether)\b")
_CIRCUMSTANCE = re.compile(
    r"\b(?:in|on|for|over|after|per|from|than|among|with|at|by|(?<!total )of)"
    r"(?: (?:the|an?|all|each|his|her|their|those|these))* $"
    r"|\b(?:since|because|if|when|given)\b[^,]*$",
    re.IGNORECASE,
)
_CONCLUDES = re.compile(r"\W*(?:so|thus|therefore|hence|but|however|then)\b", re.IGNORECASE)
_NO_RESULT = re.compile("correct|right|wrong|incorrect|valid|true|done|verified", re.IGNORECASE)
_MOST_VALUES = 16
Span = tuple[int, int]


def closing_result(text: str, question: str) -> list[str]:
    """The result of the last sentence that has one, with any other guesses given beside it."""
    text = re.sub(CJK, " ", text.replace("。", "\n")).replace("−", "-").replace(" \u2013 ", " - ")
    text = text.replace(r"\(\$\)", "$").replace("__", "**")
    values = [_trimmed(found) for found in _VALUE.finditer(text)]
    given = _numbers(question) | {
        float(value) for word, value in NUMBER_WORDS.items() if word in _words(question)
    }
    sentences = _sentences(text, values, question)
    for (start, end), earlier in zip(sentences, [*sentences[1:], (0, 0)], strict=False):
        own = [span for span in values if start <= span[0] < end][-_MOST_VALUES:]
        repeats = all(_result(text[a:b]) in given for a, b in own)
        bold = _BOLD_WORDS.search(text, start, end)
        if repeats and bold and not _NO_RESULT.match(bold[1]):
            return [bold[1]]
        # A sentence that only repeats the question's numbers explains a bold result before it.
        explains = repeats and not _CONCLUDES.match(text, start) and "**" not in text[start:end]
        if explains and any(_is_bold(text, v) for v in values if earlier[0] <= v[0] < earlier[1]):
            continue
        if own:
            best = max(own, key=lambda span: _rank(text, span, start, given))
            return _with_neighbours(text, values, best, given)
    return []


def closing_sentence(text: str, question: str) -> list[str]:
    """The last sentence that is no question and no aside, if there is one."""
    said = (span for span in _sentences(text, [], question) if not is_aside(text, span[0]))
    return [text[start:end].strip() for start, end in islice(said, 1)]


def _sentences(text: str, values: list[Span], question: str) -> list[Span]:
    """From the last to the first, without questions, quotations of the question, and asides."""
    ends = (end.end() for end in SENTENCE_END.finditer(text))
    ends = (end for end in ends if not any(a < end < b for a, b in values))
    asked = " ".join(question.split())
    said: list[Span] = []
    for start, end in pairwise([0, *ends]):
        sentence = " ".join(text[start:end].split())
        quotes = sentence.count(" ") > 1 and sentence in asked
        if re.search(r"\w", sentence) and not quotes and not sentence.endswith("?"):
            said.insert(0, (start, end))
    closing = next((span for span in said if not is_aside(text, span[0])), None)
    # A supposition that no result precedes is the reply's way to give one.
    has_result = closing and any(closing[0] <= a < closing[1] for a, _ in values)
    return said[said.index(closing) :] if closing and has_result else said


def _rank(text: str, span: Span, start: int, given: set[float]) -> tuple[int, ...]:
    """Higher is better: outside brackets, then bold, then by points, then worked out later.

    A value gets a point each for being new, worked out, stated and called the total. It loses
    one as a circumstance, as in "over 30 days".
    """
    before, value = text[start : span[0]], text[slice(*span)]
    number, results = _result(value), _RESULT.finditer(text, 0, span[1])
    worked_at = max((r.start() for r in results if _result(r[1]) == number), default=0)
    points = (number not in given) + bool(worked_at) + bool(_STATES.search(before) or "=" in value)
    points += bool(_IN_TOTAL.match(text, span[1]))
    points -= bool(_CIRCUMSTANCE.search(before) or " than " in value or value.startswith("not "))
    outside = not any(b.start() <= span[0] < b.end() for b in _BRACKET.finditer(text, start))
    is_variable = number is None and len(value.strip("$\\() ")) == 1
    return outside, _is_bold(text, span), not is_variable, points, worked_at, span[0]


def _with_neighbours(text: str, values: list[Span], best: Span, given: set[float]) -> list[str]:
    """Values that are listed with the best one, or offered in its place, belong to the answer."""

    def joined(one: Span, other: Span, added: Span) -> bool:
        gap = text[one[1] : other[0]]
        units = [
            found and unit_named(found[1])
            for found in (_UNIT.match(text, v[1]) for v in (one, other))
        ]
        if all(units) and units[0] != units[1]:
            # "2 hours and 5 minutes" is one answer; "120 minutes, or 2 hours" says one twice.
            return _UNIT.sub("", gap).strip() in ("", "and")
        if _LISTED.fullmatch(gap):
            is_range = "to" in gap and not text.endswith("from ", 0, one[0])
            is_new = _result(text[slice(*added)]) not in given
            return is_range or "and" in gap or ("to" not in gap and is_new)
        guesses = _SECOND_GUESS.search(gap) or _ALSO_POSSIBLE.match(text, other[1])
        return bool(guesses) and len(gap) < 60 and "=" not in text[slice(*one)]

    first = last = values.index(best)
    while first and joined(values[first - 1], values[first], values[first - 1]):
        first -= 1
    while last + 1 < len(values) and joined(values[last], values[last + 1], values[last + 1]):
        last += 1
    run = values[first : last + 1]
    units = [unit[0] if len(run) > 1 and (unit := _UNIT.match(text, b)) else "" for _, b in run]
    return [text[a:b].rpartition(">>")[2] + u for (a, b), u in zip(run, units, strict=True)]


def _trimmed(found: re.Match[str]) -> Span:
    """A value's place, without the sentence's punctuation and brackets that cling to it."""
    text = found[0].rstrip(".,;:!?*\"'")
    extra = text.count(")") + text.count("]") - text.count("(") - text.count("[")
    text = text.removesuffix(")") if extra > 0 else text
    skipped = len(text) - len(text.lstrip("*\"'(" if extra < 0 else "*\"'"))
    return found.start() + skipped, found.start() + len(text)


def _is_bold(text: str, span: Span) -> bool:
    """A bold label, such as "**Day 3:**", does not count."""
    for bold in _BOLD.finditer(text):
        if bold.start() < span[1] and span[1] - 1 < bold.end():
            return not bold[1].endswith(":") and not text.startswith(":", bold.end())
    return bool(re.search(r"\\(?:mathbf|textbf)", text[slice(*span)]))


def _result(value: str) -> float | None:
    """The first number after a value's last equals sign."""
    found = NUMBER.search(re.split(r"=|≈|\\approx|>>", value)[-1])
    return float(found[0].replace(",", "")) if found else None


def _numbers(text: str) -> set[float]:
    return {float(number.replace(",", "")) for number in NUMBER.findall(text)}


def _words(text: str) -> list[str]:
    return re.findall("[a-z]+", text.lower())
