"""Golds that are words, such as a name or a place, and the sentences that give them."""

import re
from functools import lru_cache

from fgrpo.tasks.answers import SPECIAL_TOKEN, final_answers
from fgrpo.tasks.math.closing import closing_sentence
from fgrpo.tasks.math.finding import UNMARKED_TAIL
from fgrpo.tasks.sentences import own_words

_MARKUP = re.compile(r"\\(?:text(?:bf|it|rm)?|mathrm|mbox)\b|\*\*|[{}$`\"“”]|(?<!\w)'|'(?!\w)")
_WORD = r"[^\W\d_]+(?:['-][^\W\d_]+)*"
_WORDS = re.compile(rf"{_WORD}(?:;? {_WORD})*")
_SPOKEN = re.compile(r"\b(?=\w{3})\w*(?:[aeiouy]|[^\x00-\x7fα-ω])|^no$")  # noqa: RUF001
_ARTICLE = re.compile(r"^(?:the|an?) ")
_IS = r"(?:\b(?:is|are|was|were|(?:must|should|will) be)|'s)"
_STATES = rf"{_IS}(?: (?:in|at|on|from|by|called))?:?"
_STATEMENTS = re.compile(rf"{_IS} .*(?:[,;]| and )")
_REASON = re.compile(r"^(?:because|since) [^,]*, |,? (?:because|since) .*")
_YES_OR_NO = re.compile(r"(yes|no), (?!.*\b(?:yes|no)\b).*")
_HEDGE = re.compile(r"\b(?:or|maybe|perhaps|possibly|could|might|may)\b")
_DENIAL = re.compile(
    r"\b(?:nor|(?:can)?not|never|if|unless|whether|unlikely|doubt|wrong|incorrect|false)\b|n't"
)


@lru_cache(maxsize=4096)
def is_words(gold: str) -> bool:
    """Whether a gold is letters alone. If they spell nothing, as in `mgh`, it is a formula."""
    return bool(_WORDS.fullmatch(text := _plain(gold)) and _SPOKEN.search(text))


def find_words(reply: str, question: str) -> list[str]:
    """The reply's marked answers in full, or else its closing sentence."""
    reply = own_words(reply, question)
    tail = SPECIAL_TOKEN.sub(" ", reply[-UNMARKED_TAIL:])
    return final_answers(reply) or [s.rstrip("!") for s in closing_sentence(tail, question)]


def gives(text: str, gold: str) -> bool:
    """Whether a text is the gold, or states it without a doubt, as "It is in Tokyo" does."""
    text, name = _plain(text[:UNMARKED_TAIL]), _ARTICLE.sub("", _plain(gold))
    if _ARTICLE.sub("", text) == name:
        return True
    # Only the main clause counts, or one reply could state several golds.
    clause = polar[1] if (polar := _YES_OR_NO.fullmatch(text)) else _REASON.sub("", text)
    found = re.fullmatch(rf"(.*{_STATES} )?(?:(?:the|an?) )?{re.escape(name)}", clause)
    if not found or _HEDGE.search(text.replace(name, "")):
        return False
    return not any(form.search(found[1] or "") for form in (_DENIAL, _STATEMENTS))


def _plain(text: str) -> str:
    """In lower case, without markup, and with `;` for a full stop within it."""
    text = _MARKUP.sub("", text.replace("\u2019", "'")).casefold()
    return " ".join(text.split()).strip("*. ").replace(". ", "; ").replace(".", "")
