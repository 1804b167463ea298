"""Which option a reply chooses."""

import re
from string import ascii_uppercase

from fgrpo.tasks.answers import STATED, TAGGED, final_answers

_HEDGE = "?"
_MARKUP = re.compile(r"\\(?:boxed|text\w*|math\w+|[ ,;])|[{}*$\"`]|\\[()\[\]]")
_KIND = r"(?:option|choice|letter|answer)"
_SAYS = re.compile(
    rf"(?i:\b(?:correct|right|best|final|my) (?:option|choice|letter)(?: is|:)"
    rf"|\bI(?:'ll| will| would)? (?:choose|pick|select|go with)|^choice:)"
    rf"|(?i:\b(?:answer|it is|it's)|^option)(?= \(?[A-Z]\)?\.?$)"
    rf"|(?:(?i:{_KIND}) \(?|\(|(?<![\w)] )\b)([A-Z])\)?"
    r" is (?:the )?(?:correct|right|best|answer)\b",
    re.MULTILINE,
)
_FILLER = r"(?:(?:most|(?!unlikely|hardly)[a-z]+ly|therefore|thus|indeed|I believe|I think) )*"
_LETTER = re.compile(
    rf"{_FILLER}(?i:(?:the )?{_KIND}(?: is)?:? ?)?[(\[']?([A-Za-z])\b([)\]'.:]?)(.*)", re.S
)
_ANOTHER = re.compile(
    r"[).,\s]*(?:(?:,|/|&|and|or)\s*(?:(?:maybe|perhaps|possibly|option) )?\(?(?!I [a-z])[A-Z]\b"
    r"|\([A-Z]\)|[A-Z]$)|.*\bor (?:maybe |perhaps |option )?(?:\([A-Z]\)|[A-Z](?:[).]|$))"
)
_LETTERED = re.compile(r"[,;/&(\s]([A-Z])(?:\)|[.:] )")
_EXPLAINS = re.compile(
    r"\b(?:not|because|since|as|but|while|whereas|unlike|than|wrong|incorrect|has|have|is|are)\b"
)
_GOES_ON = re.compile(
    r"\s*(?:$|[,;(]|- |(?:because|since|as|for|which|given|based|and|but|due|is)\b)"
)
_REJECTED = re.compile(r"\s*is (?:wrong|incorrect|not)\b")
_NO_CHOICE = re.compile(r"\s*[=^_+/<>\\≈]|[-'(]\w")  # a formula, or "I'm"
_OPENS = re.compile(r"(?:^|\s)\(?[A-Z][).:](?:\s|$)")


def find_letter(reply: str, options: list[str]) -> str:
    """The chosen letter; empty for none, or several. Answers that name no option are skipped."""
    reply = _SAYS.sub(lambda m: f" answer is {m[1]}. " if m[1] else " answer is", reply)
    found = final_answers(reply, lambda text, rank: _named(text, rank, options))
    letters = {_named(text, TAGGED, options) for text in found} or {_unmarked(reply, options)}
    return letters.pop().strip(_HEDGE) if len(letters) == 1 else ""


def _unmarked(reply: str, options: list[str]) -> str:
    """The choice of a reply that opens with its one option, or whose last line is a letter."""
    text = _MARKUP.sub("", reply).strip()
    if len(_OPENS.findall(text)) == 1 and _OPENS.match(text):
        return _named(text.partition("\n")[0], STATED, options)
    last = text.rpartition("\n")[2]
    if re.fullmatch(r"\W*[A-Z]\W*", last) or last == text:
        return _named(last, STATED, options) if len(last) < 5 else _by_text(last, options)
    return ""


def _named(answer: str, rank: int, options: list[str]) -> str:
    text = _MARKUP.sub(" ", answer).strip()
    text = re.sub(r"\( | \)", lambda m: m[0].strip(), " ".join(text.split()))
    found, by_text = _LETTER.fullmatch(text), _by_text(answer, options)
    if not found or found[1].upper() not in ascii_uppercase[: len(options) or None]:
        inner = final_answers(answer, lambda _, own: own > rank) if rank == TAGGED else []
        return by_text or (_named(inner[0], STATED, options) if len(inner) == 1 else "")
    letter, closed, rest = found[1].upper(), found[2], found[3]
    if _ANOTHER.match(rest) or _names_another(rest, letter, options):
        return _HEDGE
    if by_text and rest.strip(". "):  # an option such as "A neutron"
        return by_text
    if (described := _by_text(rest, options)) and (closed or found[1].isupper()):
        return letter if described == letter else _HEDGE if closed else ""
    if _REJECTED.match(rest) or _NO_CHOICE.match(closed + rest):
        return ""
    # "A", "I" and any small letter may be a word or a variable.
    is_word = found[1] in "AI" or found[1].islower()
    return letter if closed or not is_word or _GOES_ON.match(rest) or rest[1:2].isdigit() else ""


def _names_another(text: str, letter: str, options: list[str]) -> bool:
    """Whether the text goes on to list a second option, as in "neon, (C) argon"."""
    if _EXPLAINS.search(text) or _by_text(text, options):
        return False
    later = re.split(r"[,;/&]| or | and ", text)[1:]
    named = {_by_text(re.sub(r"^ *[A-Z] ", "", item), options) for item in later}
    named |= set(_LETTERED.findall(text)) & set(ascii_uppercase[: len(options) or None])
    return bool(named - {"", letter})


def _by_text(answer: str, options: list[str]) -> str:
    """The one option whose whole text this is. Letter case counts only where it tells two apart."""
    said, known = _bare(answer), list(map(_bare, options))
    if said not in known:
        said, known = said.lower(), [option.lower() for option in known]
    return ascii_uppercase[known.index(said)] if said and known.count(said) == 1 else ""


def _bare(text: str) -> str:
    return "".join(_MARKUP.sub("", text).split()).rstrip(".")
