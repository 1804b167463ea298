"""Golds that are words, such as a name or a place, and the sentences that give them."""

import re
from functools import lru_cache

from fgrpo.tasks.answers import SPECIAL_TOKEN, final_answers
from fgrpo.tasks.math.closing import closing_sentence
from fgrpo.tasks.math.finding import UNMARKED_TAIL
from fgrpo.tasks.sentences import own_words

_MARKUP = re.compile(r"\\(?:text(?:bf|it|rm)?|mathrm|mbox)\b|[{}$*\"“”.!]")
_LETTER = r"[^\W\d_]"
_WORDS = re.compile(rf"(?=.*{_LETTER}{{3}}){_LETTER}(?:{_LETTER}|[ '-])*|no")
_ARTICLE = re.compile(r"^(?:the|an?) ")
_STATES = r"(?:\b(?:is|are|was|were|be)|'s)(?: (?:in|at|on|from|by|called))?:?"
_DOUBTS = re.compile(
    r"\b(?:or|and|nor|not|never|if|unless|whether|maybe|perhaps|possibly|could|might|may)\b|n't"
)


@lru_cache(maxsize=4096)
def is_words(gold: str) -> bool:
    """Whether a gold is letters alone. One or two, as in `ab`, are taken for a formula."""
    return bool(_WORDS.fullmatch(_plain(gold)))


def find_words(reply: str, question: str) -> list[str]:
    """The reply's marked answers in full, or else its closing sentence."""
    reply = own_words(reply, question)
    tail = SPECIAL_TOKEN.sub(" ", reply[-UNMARKED_TAIL:])
    return final_answers(reply) or closing_sentence(tail, question)


def gives(text: str, gold: str) -> bool:
    """Whether a text is the gold, or states it without a doubt, as "It is in Tokyo" does."""
    name = re.escape(_ARTICLE.sub("", _plain(gold)))
    form = rf"(.*{_STATES} )?(?:(?:the|an?) )?{name}(,? (?:because|since) .*)?"
    found = re.fullmatch(form, _plain(text[:UNMARKED_TAIL]))
    if not found:
        return False
    before, after = found.groups("")
    # A list of statements is a hedge.
    return not _DOUBTS.search(before + after) and not re.search(f"{_STATES} .*[,;]", before)


def _plain(text: str) -> str:
    return " ".join(_MARKUP.sub("", text).replace("\u2019", "'").casefold().split())
