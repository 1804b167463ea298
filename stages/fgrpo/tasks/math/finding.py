"""Where a math answer is in a response, and where it ends within a sentence."""

import re

from fgrpo.tasks.answers import BOXED, STATED, final_answers
from fgrpo.tasks.boxes import final_boxes
from fgrpo.tasks.math.units import SCALES

UNMARKED_TAIL = 2000
"""Of a reply that marks no answer, the characters that are searched."""
_CJK = "[\u3000-\u9fff\uff0c\uff1a]"
_MATH = r"(?:\$\$[^$]+\$\$|\\\[.+?\\\]|\\\(.+?\\\)|(?<![\\\d])\$(?:\\\$|[^$\n])+(?<!\\)\$(?!\d))"
_TERM = r"(?<![^\s*])[^\s\d]*+\d\S*+(?:(?<=\d) \d{3}\b\S*+| \d+/\d\S*+)*"
_JOINED = r" *(?:[-+*/=×÷^]|\\times|\\cdot|,? or(?: maybe)?) *"
_AFTER = r"(?: ?(?:\\?%|percent|dozen|hundred|thousand|[mb]illion|trillion|[ap]\.?m\b))?"
_FORMULA = re.compile(
    rf"(?:(?:not|at least|at most) )?(?:{_MATH}(?:,? ?(?:,|and|or) {_MATH})*"
    rf"|{_TERM}(?:{_JOINED}{_TERM})*){_AFTER}",
    re.DOTALL,
)
_PROSE = re.compile(
    r"(?<![\\a-zA-Z{])(?!(?:or|and|pi|sqrt|sin|cos|tan|log|ln|exp)\b)[a-zA-Z]{2,}(?:[ ,:]|$)"
    rf"|^A: |{_CJK}"
)
_TEXT_OR_MATH = re.compile(rf"\\[a-z]+ ?\{{[^{{}}]*\}}|{_MATH}", re.DOTALL)
_ASIDE = re.compile(
    r"(?:,| \(| -+|;)? (?:because|since|which|as|when|where|if|so|but|after|for|with|in|given|I)\b"
    r"(?! base)|(?:,| \() ?(?!and|or)[a-z]{2,} |, not\b"
)
_FILLER = re.compile(r"^(?:(?:about|approximately|exactly|equal to|therefore|thus|indeed|just) )+")
_QUALIFIER = re.compile("negative|minus|(?:less|more|greater) than")
_OR_NUMBER = re.compile(r"\bor (?:maybe )?\$?-?\d")
_SCALE_AFTER_BOX = re.compile(
    r"\}(?:[\s$*~]|\\[)\], ]|\\(?:text|mathrm|mbox)\{){0,8}"
    rf"((?: ?(?:{'|'.join(SCALES)})(?![\w-])){{1,3}})"
)
_NO_ANSWER = re.compile(r"correct|right|wrong|incorrect|valid|unique|not|below|above", re.I)


def find_answers(reply: str, question: str) -> str:
    """An answer a line. With none marked, the reply's last formula or number."""
    reply = _with_scales_boxed(reply)
    return "\n".join(" ".join(answer.split()) for answer in _answers(reply))


def _with_scales_boxed(reply: str) -> str:
    """A word such as "million" straight after a box counts as if it stood inside."""
    if _SCALE_AFTER_BOX.search(reply):
        for box in reversed(final_boxes(reply, len(reply))):
            if scale := _SCALE_AFTER_BOX.match(reply, brace := box.end - 1):
                reply = rf"{reply[:brace]} \text{{ {scale[1]}}}{reply[brace:]}"
    return reply


def _answers(reply: str) -> list[str]:
    ranks: dict[str, int] = {}

    def usable(answer: str, rank: int) -> bool:
        ranks.setdefault(answer, rank)
        return rank != STATED or bool(_in_sentence(answer))

    if not (marked := final_answers(reply, usable)):
        return [found] if (found := _unmarked(reply.strip())) else []
    return [found for answer in marked for found in _READERS[ranks.get(answer, BOXED)](answer)]


def _in_tags(text: str) -> list[str]:
    if marked := final_answers(text[-UNMARKED_TAIL:], lambda _, rank: rank > 0):
        return [_in_sentence(a) or a if rf"{{{a}}}" not in text else a for a in marked]
    return [("\n" not in text and _in_sentence(text[:UNMARKED_TAIL])) or _unmarked(text) or text]


def _in_sentence(text: str) -> str:
    """What a sentence such as "8 apples, since 5 + 3 = 8" states. Empty if it states no value."""
    text = _FILLER.sub("", text)
    hidden = _TEXT_OR_MATH.sub(lambda found: "0" * len(found[0]), text)
    if (aside := _ASIDE.search(hidden)) and not _OR_NUMBER.search(text, aside.start()):
        text, hidden = text[: aside.start()], hidden[: aside.start()]
    if not (value := re.search(r"[\d\\=^+/]|[^\x00-\x7f]", hidden)):
        is_short = len(text.split()) == 1 or not _PROSE.search(hidden)
        return text if is_short and not _NO_ANSWER.match(text) else ""
    is_prose = _PROSE.search(hidden, 0, value.start()) and not _QUALIFIER.match(text)
    return "" if is_prose else text


def _unmarked(reply: str) -> str:
    tail = reply[-UNMARKED_TAIL:]
    is_formula = "\n" not in tail and not _PROSE.search(_TEXT_OR_MATH.sub("0", tail))
    is_word = len(tail.split()) == 1 and not re.search(_CJK, tail)
    return tail if (is_formula or is_word) and r"\boxed{}" not in tail else _last_formula(tail)


def _last_formula(text: str) -> str:
    found = _FORMULA.findall(re.sub(_CJK, " ", text))
    last = found[-1].rpartition(">>")[2].strip("*\"'").rstrip(".,;:!?*\"'") if found else ""
    # A bracket of the sentence may cling to it.
    extra = last.count(")") + last.count("]") - last.count("(") - last.count("[")
    return last.removesuffix(")") if extra > 0 else last.removeprefix("(") if extra < 0 else last


_READERS = (_in_tags, lambda box: [box], lambda sentence: [_in_sentence(sentence)])
