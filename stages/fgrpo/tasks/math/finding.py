"""Where a math answer is in a response, and where it ends within a sentence."""

import re

from fgrpo.tasks.answers import BOXED, SPECIAL_TOKEN, STATED, TAGGED, final_answers
from fgrpo.tasks.boxes import final_boxes
from fgrpo.tasks.math.closing import CJK, HEDGE, MATH, closing_result
from fgrpo.tasks.math.units import CHANGES_VALUE, SCALES, unit_named
from fgrpo.tasks.sentences import SELF_CORRECTION, own_words

UNMARKED_TAIL = 2000
"""Of a reply that marks no answer, the characters that are searched."""
_PROSE = re.compile(
    r"(?<![\\a-zA-Z{])(?!(?:or|and|pi|sqrt|sin|cos|tan|log|ln|exp)\b)[a-zA-Z]{2,}(?:[ ,:]|$)"
    rf"|^A: |{CJK}"
)
_TEXT_OR_MATH = re.compile(rf"\\[a-z]+ ?\{{[^{{}}]*\}}|{MATH}", re.DOTALL)
_ASIDE = re.compile(
    r"(?:,| \(| -+|;)? (?:because|since|which|as|when|where|if|so|but|after|for|with|in|given|I)\b"
    r"(?! base)|(?:,| \() ?(?!and|or)[a-z]{2,} |, not\b"
)
_FILLER = re.compile(
    r"^(?:(?:about|approximately|approx\.|exactly|equal to|therefore|thus|indeed|just) )+"
)
_QUALIFIER = re.compile("negative|minus|(?:less|more|greater) than")
_SECOND_VALUE = re.compile(rf"{HEDGE}[ ,*\\($]*-?\d")
_WORD = re.compile(
    r"(?<=\S)(?<!and)(?<!\bor)(?<!out)(?<![-+*/=^]) (?:an? )?([a-zA-Z]{2,})(?![\w(^{])"
)
_GOES_ON = re.compile(
    r"(?:or|and|per|percent|pi|sqrt|sin|cos|tan|log|ln|exp|out of|(?:in )?base|at (?:least|most)"
    r"|(?:times|divided by|less|over|to)(?= \W?\d| the power))\b"
)
_MORE = re.compile(r"^ is (?:not|wrong|incorrect)|\band \W*\d|=")
_LABELLED = re.compile(r"answer\**:[\s*]{0,9}[^\n\d]*\d[^\n]*(?=\n\n)", re.IGNORECASE)
_SCALE_AFTER_BOX = re.compile(
    r"\}(?:[\s$*~]|\\[)\], ]|\\(?:text|mathrm|mbox)\{){0,8}"
    rf"((?: ?(?:{'|'.join(SCALES)})(?![\w-])){{1,3}})"
)
_NO_ANSWER = re.compile(r"correct|right|wrong|incorrect|valid|unique|not|below|above", re.I)


def find_answers(reply: str, question: str) -> str:
    """The reply's answers, one a line. With none marked, the result of its closing sentence."""
    reply = _with_scales_boxed(own_words(reply, question))
    return "\n".join(" ".join(answer.split()) for answer in _answers(reply, question))


def _with_scales_boxed(reply: str) -> str:
    """The reply with any word such as "million" moved into the box that it follows."""
    if any(map(reply.__contains__, SCALES)) and _SCALE_AFTER_BOX.search(reply):
        for box in reversed(final_boxes(reply, len(reply))):
            if scale := _SCALE_AFTER_BOX.match(reply, brace := box.end - 1):
                reply = rf"{reply[:brace]} \text{{ {scale[1]}}}{reply[brace:]}"
    return reply


def _answers(reply: str, question: str) -> list[str]:
    ranks: dict[str, int] = {}

    def usable(answer: str, rank: int) -> bool:
        ranks.setdefault(answer, rank)
        return rank != STATED or bool(_in_sentence(answer))

    def read(answer: str) -> list[str]:
        if (rank := ranks.get(answer, BOXED)) == TAGGED:
            return _in_tags(answer, question)
        return [_in_sentence(answer) if rank == STATED else answer]

    if not (marked := final_answers(reply, usable)):
        return _unmarked(SPECIAL_TOKEN.sub(" ", reply).strip(), question)
    return [found for answer in marked for found in read(answer)]


def _in_tags(text: str, question: str) -> list[str]:
    if marked := final_answers(text[-UNMARKED_TAIL:], lambda _, rank: rank != TAGGED):
        return [_in_sentence(a) or a if rf"{{{a}}}" not in text else a for a in marked]
    stated = "\n" not in text and _in_sentence(text[:UNMARKED_TAIL])
    return [stated] if stated else _unmarked(text, question) or [text]


def _in_sentence(text: str) -> str:
    """What a sentence such as "8 apples, since 5 + 3 = 8" states. Empty if it states no value."""
    text = _FILLER.sub("", text)
    hidden = _TEXT_OR_MATH.sub(lambda found: "0" * len(found[0]), text)
    hedges = _SECOND_VALUE.search
    if (aside := _ASIDE.search(hidden)) and not hedges(text, aside.start()):
        text, hidden = text[: aside.start()], hidden[: aside.start()]
    if not (value := re.search(r"[\d\\=^+/]|[^\x00-\x7f]", hidden)):
        is_short = len(text.split()) == 1 or not _PROSE.search(hidden)
        return text if is_short and not _NO_ANSWER.match(text) else ""
    if _PROSE.search(hidden, 0, value.start()) and not _QUALIFIER.match(text):
        return ""
    words = _WORD.finditer(hidden, value.start())
    end = next((word.start() for word in words if not _belongs_to_value(word)), len(text))
    # What follows only describes the value, unless it denies it or holds a second one.
    return text if hedges(text, end) or _MORE.search(text[end:]) else text[:end]


def _belongs_to_value(word: re.Match[str]) -> bool:
    goes_on = _GOES_ON.match(word.string, word.start(1))
    return bool(goes_on or unit_named(word[1]) or CHANGES_VALUE.fullmatch(word[1]))


def _unmarked(reply: str, question: str) -> list[str]:
    tail = reply[-UNMARKED_TAIL:]
    # A paragraph that is labelled as the answer closes the reply, unless the work goes on.
    for labelled in list(_LABELLED.finditer(tail))[-1:]:
        if not re.search(f"=|{SELF_CORRECTION}", tail[labelled.end() :], re.IGNORECASE):
            tail = tail[: labelled.end()]
    is_formula = "\n" not in tail and not _PROSE.search(_TEXT_OR_MATH.sub("0", tail))
    is_word = len(tail.split()) == 1 and not re.search(CJK, tail)
    if (is_formula or is_word) and r"\boxed{}" not in tail:
        return [tail] if tail else []
    return closing_result(tail, question)


def without_dollars(gold: str) -> str:
    """`\\$` is money, and stays."""
    return re.sub(r"(?<!\\)\$", "", gold)
