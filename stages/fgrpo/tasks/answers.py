"""Finding a response's final answer, in the same way for every task and in linear time."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

from fgrpo.tasks.boxes import Box, final_boxes
from fgrpo.tasks.sentences import SELF_CORRECTION, SENTENCE_END, is_aside, own_words

_TAG = re.compile(
    r"<(?:(/)?(?:(?:final_)?answer|solution)|\|(?:begin|(end))_of_(?:box|solution)\|)>", re.I
)
SPECIAL_TOKEN = re.compile(r"<[|\uff5c][^<>\s]{1,40}>|<[^<>\s]{1,40}\|>|<unk>")
_PLACEHOLDERS = ("", "and", "...", "answer here")
_LEAD = re.compile(
    r"(?:<answer>|(?<![a-z])(?<!incorrect )(?<!wrong )(?<!other )answers?"
    r"(?:[*\"']{0,3} ?[:=]|(?: to [^.\n]{1,40}?)? (?:is|are|(?:should|must|will|would) be)\b:?)"
    r"|答案[是为:\uff1a]+|^#{0,6} ?\**(?:final )?answer\**$"
    r"|^####(?= ?[-$\d][^a-z\n]*$))[\s*]{0,20}",
    re.IGNORECASE | re.MULTILINE,
)
_ANY_ANSWER = re.compile(r"\b(?:each|every|an?|any|per|no)(?: \w+)? $", re.IGNORECASE)
_JSON_VALUE = re.compile(r"\"([^\"]*)\"|'([^']*)'|([^,}\n]*)")
_DISPLAY = re.compile(r"\$\$.+?\$\$|\\\[.+?\\\]", re.DOTALL)
_CORRECTS = (
    rf"(?:{SELF_CORRECTION}|\b(?:mistake|an error|wrong|incorrect|rather|instead"
    r"|not (?:right|correct))\b)"
)
_CORRECTION = re.compile(_CORRECTS, re.IGNORECASE)
_REPLACES = re.compile(rf"{SELF_CORRECTION}|\bfinal answer", re.IGNORECASE)
_RESTATED = re.compile(
    rf"\b(?:(?:it|result)(?: is|'s)|should be|must be|I get) |{_CORRECTS}[,:]? ", re.IGNORECASE
)
_DISOWNED = re.compile(r"\b(?:not|rather than|instead of) $", re.IGNORECASE)
_WITHDRAWN = re.compile(
    r"\W{0,6}(?:(?:wait|no|oops|hmm|but)\W{1,3}){0,3}(?:that|this|which)? ?(?:is|'s|was)"
    r" (?:wrong|incorrect|not (?:right|correct))",
    re.IGNORECASE,
)
_HEDGE = re.compile(r"\b(?:or|maybe|perhaps|possibly|alternatively|could|might)\b", re.IGNORECASE)
_MOVES_ON = re.compile(
    r"\b(?:so|thus|hence|therefore|then|which|but|answer)\b|[.!?]\s", re.IGNORECASE
)
_WORD = re.compile(r"(?<![\\a-zA-Z])(?!and\b)[a-zA-Z]{2}")
_LEADS_TO = re.compile(r"(?:[\s$&]|\\[()\[\]])*(?:=|\\(?:approx|implies|Rightarrow))")
_OR_ELSE = re.compile(
    r"(?:[\s$(,.]|\\[)\]]){0,8}[oO]r (?:(?:maybe|perhaps|possibly) )?(?:(?:the answer|it) is )?"
    r"(?:\$|\\\()?(-?\d[\d./]*%?(?<!\.)|\(?[A-Z]\)?)\$?(?:\\\))?\s?(?:[.,)?](?!\d)|\n|$)"
)
TAGGED, BOXED, STATED = range(3)
_NEAR, _LONGEST, _LAST_MARKS = 200, 2000, 32
Usable = Callable[[str, int], object]


def _any(answer: str, rank: int) -> bool:
    return True


def final_answers(reply: str, usable: Usable = _any) -> list[str]:
    """The reply's final answers. Tags beat boxes, which beat "Answer:"; a correction beats all.

    Several answers given together are returned together: they are a list, or a hedge.
    One that is withdrawn is returned empty.
    `usable` is asked of each answer and its rank, which is TAGGED, BOXED or STATED.
    """
    marks: list[Box] = []
    correction = None
    for rank, find in enumerate((_tagged, _boxed, _stated)):
        # The first kind that is found settles it, unless a correction comes later.
        if not marks or (correction := _REPLACES.search(reply, marks[-1].end)):
            start = correction.start() + 1 if marks and correction else 0
            found = (box for box in find(reply) if box.start >= start and _is_owned(reply, box))
            marks = _without_asides(reply, marks, [b for b in found if usable(b.content, rank)])
    if not marks:
        return []
    if len(marks) == 1 and not reply[marks[0].end :].strip("$.\\)] \n"):  # the commonest case
        return [marks[0].content]
    last = _restated(reply, marks[-1].end)
    if last and usable(last, STATED) and not is_aside(reply, reply.rindex(last)):
        return [last]
    if _WITHDRAWN.match(reply, marks[-1].end):
        return [""]
    run = [marks[-1]]
    for later, earlier in pairwise(reversed(marks)):
        if not _together(reply[earlier.end : later.start]):
            break
        run.insert(0, earlier)
    other = _OR_ELSE.match(reply, run[-1].end)
    return [box.content for box in run] + ([other[1]] if other and usable(other[1], BOXED) else [])


def only_answer(reply: str, question: str, usable: Usable = _any) -> str:
    """The final answer, for tasks that have no lists of answers. It is empty for a hedge."""
    answers = set(final_answers(own_words(reply, question), usable))
    return answers.pop() if len(answers) == 1 else ""


def _without_asides(reply: str, earlier: list[Box], found: list[Box]) -> list[Box]:
    """The marks that stand. One in an aside counts only if the reply has no other."""
    if len({box.content for box in earlier + found}) < 2:
        return found or earlier
    return [box for box in found if not is_aside(reply, box.start)] or earlier or found


def _before(reply: str, end: int) -> str:
    return reply[max(0, end - _NEAR // 2) : end]


def _is_owned(reply: str, answer: Box) -> bool:
    """Whether the reply does not set the answer aside with "not" or "rather than"."""
    before = _before(reply, answer.start).rstrip("$\\(")
    return not _DISOWNED.search(before, max(0, len(before) - len("rather than ")))


def _tagged(reply: str) -> list[Box]:
    """The texts between answer tags. A first closing tag may close one that the prompt opened."""
    found, opened = [], (0, 0)
    for tag in _TAG.finditer(reply):
        if not (tag[1] or tag[2]):
            opened = tag.span()
        elif opened[0] >= 0:
            found.append(Box(opened[0], tag.end(), reply[opened[1] : tag.start()].strip()))
            opened = (-1, -1)
    return [box for box in found if box.content not in _PLACEHOLDERS][-_LAST_MARKS:]


def _boxed(reply: str) -> list[Box]:
    return final_boxes(reply, len(reply))


def _stated(reply: str) -> Iterator[Box]:
    """What follows each lead such as "Answer:", to the end of the sentence or of a formula."""
    leads = list(_LEAD.finditer(reply))[-_LAST_MARKS:]
    # "Each right answer is 4 points" is about the question. A JSON field beats a lead in its text.
    leads = [x for x in leads if ":" in x[0] or not _ANY_ANSWER.search(_before(reply, x.start()))]
    leads = [x for x in leads if re.search("[\"']", x[0])] or leads
    for lead, limit in zip(leads, [*(x.start() for x in leads[1:]), len(reply)], strict=False):
        rest = SPECIAL_TOKEN.sub("\n", reply[lead.end() : min(limit, lead.end() + _LONGEST)])
        if re.search("[\"']", lead[0]) and (value := _JSON_VALUE.match(rest)):
            said, length = value[value.lastindex or 0].replace("\\\\", "\\"), value.end()
        elif display := _DISPLAY.match(rest):
            said, length = display[0], display.end()
        else:
            end = SENTENCE_END.search(rest)
            assert end
            # "Answer: 5!" is a factorial, and "The answer is 5!" an exclamation.
            length = end.end() if end[0] == "!" and ":" in lead[0] else end.start()
            said = rest[:length]
        supposed = "would" in lead[0] and re.search(r"\bIf [^.]*$", _before(reply, lead.start()))
        if (content := said.strip("* \t\r")) and not supposed:
            yield Box(lead.start(), lead.end() + length, content)


def _restated(reply: str, start: int) -> str:
    """The value in a last correction, such as "No, it is 43."."""
    tail = reply[max(start, len(reply) - _NEAR) :].rstrip(". \n")
    correction = _REPLACES.search(tail)
    leads = list(_RESTATED.finditer(tail, correction.start())) if correction else []
    said = tail[leads[-1].end() :] if leads else ""
    return "" if _WORD.search(said) else said


def _together(gap: str) -> bool:
    """Whether what stands between two answers leaves both standing."""
    if len(gap) > _NEAR or _CORRECTION.search(gap) or _LEADS_TO.match(gap):
        return False
    if _HEDGE.search(re.split(r"[.!?]\s", gap)[-1]) or not _WORD.search(gap):
        return True
    return not _MOVES_ON.search(gap) and "\n" not in gap
