"""Whether a math answer means what its gold does. Shapes are compared here, and formulas by
math-verify. Its own timeouts are off: the pool sets a deadline."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache, partial

from math_verify import parse, verify

from fgrpo.tasks.math import values, words
from fgrpo.tasks.math.finding import find_answers, without_dollars
from fgrpo.tasks.math.restating import restates
from fgrpo.tasks.math.shapes import EQUALS, as_intervals, bracketed, is_variable, listed, split
from fgrpo.tasks.math.spelling import DOTS, respell
from fgrpo.tasks.math.units import SCALES, quantity, units_agree
from fgrpo.tasks.task import Gold, Judgement

_INTEGER = re.compile(r"-?[0-9]{1,15}")
_MAYBE_EULER = re.compile(r"(?<![\w.\\])\d+e[+-]\d(?!\d)")  # 2e-1: 0.2, or 2e minus 1
_LETTERED = re.compile(r"\(?([A-E])(?:\) ?:? |\)(?=\d)|\. )(?![(+*/^=,]|- )(.+)")
_CLOCK = re.compile(r"[0-2]?\d(?::[0-5]\d){1,2}")
_IN_BASE = re.compile(r"(-?\d[\dA-Z.]*|[A-Z]+\d[\dA-Z]*) ?_\{(\d+)\}")
_CONSTANT = re.compile(r"((?:\\[a-z]+|[^a-cA-C\\]|\\\W)+)\+ ?[cC]")
_FUNCTION = re.compile(r"[a-zA-Z] ?\(([a-z])\)")
_SCALE = "|".join(SCALES)
_ASKED_SCALE = re.compile(
    rf"\b(?:how many(?: \w+)?|number of) ({_SCALE})s?\b(?!-)|\bin (?:units of )?({_SCALE})s?\b",
    re.I,
)
_ASKED_BOUNDS = {"at least": "minimum|least|fewest|smallest", "at most": "maximum|at most|largest"}
_LONGEST = 2000
_PERCENT = r"\%"


def plain_math_verify(response: str, gold: Gold) -> Judgement:
    """Judges the whole response with math-verify alone."""
    answer = parse(response, parsing_timeout=None)
    correct = any(verify(_parse_gold(g), answer, timeout_seconds=None) for g in _golds(gold))
    return Judgement(correct, next((a for a in answer if isinstance(a, str)), None))


@lru_cache(maxsize=1024)
def _parse_gold(gold: str) -> object:
    """Parses a gold inside one pair of `$`, since a bare one parses wrongly."""
    return parse(f"${' '.join(without_dollars(gold).split())}$", parsing_timeout=None)


def _golds(gold: Gold) -> list[str]:
    return [gold.answer, *gold.metadata.get("alternatives", [])]


class MathChecker:
    def __init__(self, e_notation: bool, plain_number: bool) -> None:
        self._e_notation, self._plain_number = e_notation, plain_number

    def __call__(self, said: str, gold: Gold) -> Judgement:
        """`said` is the answers that were found, or the whole reply where the gold is words."""
        if not words.is_words(gold.answer):
            return self._judge(said, gold)
        if (found := self._judge(find_answers(said, gold.question), gold)).score:
            return found
        texts = words.find_words(said, gold.question)
        correct = any(all(words.gives(t, one) for t in texts) for one in _golds(gold))
        return Judgement(correct, ", ".join(texts)) if texts else found

    def _judge(self, found: str, gold: Gold) -> Judgement:
        """Judges the answers, one a line. Several must each be right, or be the gold's list."""
        answers, is_right = found.splitlines(), partial(self._is_right, gold.question)
        correct = bool(answers) and any(
            all(is_right(text, answer) for answer in answers)
            or (len(answers) > 1 and is_right(text, ", ".join(answers)))
            for text in _golds(gold)
        )
        return Judgement(correct, ", ".join(dict.fromkeys(answers)) or None)

    def _is_right(self, question: str, gold: str, answer: str) -> bool:
        gold, answer = (_without_asked_words(text, question) for text in (gold, answer))
        if _INTEGER.fullmatch(gold) and _INTEGER.fullmatch(answer):  # the commonest case
            return int(gold) == int(answer)
        if len(answer) > max(_LONGEST, 2 * len(gold)):
            return False
        equals_gold = cache(partial(self._matches, gold))
        if question and restates(
            answer, gold, question, lambda text: all(map(equals_gold, (answer, text)))
        ):
            return False
        return equals_gold(answer) or self._matches_every_form(gold, answer)

    def _matches_every_form(self, gold: str, answer: str) -> bool:
        """Whether the gold is one value in several forms, as a worked solution may box it."""
        forms = split(gold, ", ")
        differ = len(set(map(_squeezed, forms))) == len(forms) > 1 and "=" not in gold
        return differ and all(self._matches(form, answer) for form in forms)

    def _matches(self, gold: str, answer: str) -> bool:
        if "," in gold and gold.replace(", ", ",") == answer:  # a list, and not thousands
            return True
        return any(self._same(g, a) for g in self._readings(gold) for a in self._readings(answer))

    def _readings(self, text: str) -> list[str]:
        euler = [False] if self._e_notation and _MAYBE_EULER.search(text) else []
        return [respell(text, e_notation) for e_notation in (self._e_notation, *euler)]

    def _same(self, gold: str, answer: str) -> bool:
        if not gold or not answer:
            return False
        if _squeezed(gold) == _squeezed(answer):
            return True
        for rule in (
            self._options,
            self._inequalities,
            self._lists,
            self._equations,
            self._tuples,
            self._quantities,
            self._percentages,
            self._colons,
            self._names,
        ):
            if (verdict := rule(gold, answer)) is not None:
                return verdict
        if self._plain_number and not values.is_plain_number(answer):
            return False
        return values.equal(gold, answer, self._e_notation)

    def _in_order(self, golds: Sequence[str], answers: Sequence[str]) -> bool:
        return len(golds) == len(answers) and all(map(self._same, golds, answers))

    def _in_any_order(self, golds: Sequence[str], answers: Sequence[str]) -> bool:
        if len(golds) != len(answers):
            return False
        left = list(answers)
        for gold in golds:
            alike = sorted(left, key=lambda answer: answer != gold)
            if (match := next((a for a in alike if self._same(gold, a)), None)) is None:
                return False
            left.remove(match)
        return True

    # Each rule gives None where it does not apply.

    def _options(self, gold: str, answer: str) -> bool | None:
        """`(C) 42` stands for its letter or its value, whichever the other side gives."""
        ours, theirs = _LETTERED.fullmatch(gold), _LETTERED.fullmatch(answer)
        if ours and theirs:
            return self._in_order(ours.groups(), theirs.groups())
        if not (lettered := ours or theirs):
            return None
        part = lettered[1 if re.fullmatch(r"\(?[A-E]\)?", answer if ours else gold) else 2]
        return self._same(part, answer) if ours else self._same(gold, part)

    def _inequalities(self, gold: str, answer: str) -> bool | None:
        """Solved inequalities are compared as intervals. An unsolved one may be the question."""
        ours, theirs = as_intervals(gold), as_intervals(answer)
        if not ours and not theirs:
            return None
        if ours and theirs and ours[0] != theirs[0]:
            return False
        golds, answers = (
            solved[1] if solved else split(split(text, EQUALS)[-1], r"\\cup")
            for solved, text in ((ours, gold), (theirs, answer))
        )
        return all(map(bracketed, golds + answers)) and self._in_any_order(golds, answers)

    def _lists(self, gold: str, answer: str) -> bool | None:
        """Lists match in any order, except beside an ellipsis or where only the gold has names."""
        golds, answers = listed(gold), listed(answer)
        if (golds, answers) == ([gold], [answer]):
            return None
        if len(golds) > 1 and len(answers) == 1:
            return self._list_for_tuple(gold, answers[0], True)
        if len(answers) > 1 and len(golds) == 1:
            return self._list_for_tuple(answer, golds[0], False)
        ordered = DOTS in golds or (_named(golds) and not _named(answers))
        return (self._in_order if ordered else self._in_any_order)(golds, answers)

    def _list_for_tuple(self, text: str, other: str, is_gold: bool) -> bool:
        """Compares a list with a tuple. A bare pair never matches, as it might be an interval."""
        items, last = listed(text), split(other, EQUALS)[-1]
        if last != other and len(listed(last)) > 1:  # x \in \{1, 2\}
            return self._same(text, last) if is_gold else self._same(last, text)
        group = bracketed(last)
        if not group or group.brackets != "()" or bracketed(text):
            return False
        sides = (items, group.items) if is_gold else (group.items, items)
        return (len(items) > 2 or _named(items)) and self._in_order(*sides)

    def _equations(self, gold: str, answer: str) -> bool | None:
        """A name before a value may be left out, but not changed."""
        ours, theirs = _sides(gold), _sides(answer)
        if (ours, theirs) == ([gold], [answer]):
            return None
        if len(ours) == 1 or len(theirs) == 1:
            named = len(ours) == 1 or not re.search(r"[-+^]|^\d", re.sub(r"\{.*\}", "", ours[0]))
            return named and self._same(ours[-1], theirs[-1])
        if (f := _FUNCTION.fullmatch(ours[0])) and (g := _FUNCTION.fullmatch(theirs[0])):
            swap = {f[1]: g[1], g[1]: f[1]}  # an argument's name does not matter
            theirs = [re.sub(r"\\[a-zA-Z]+|\w", lambda m: swap.get(m[0], m[0]), s) for s in theirs]
        if self._same(ours[0], theirs[0]):
            return self._same(ours[-1], theirs[-1])
        if is_variable(ours[0]) and not re.search(r"(?<![\\a-zA-Z])[a-zA-Z]", ours[-1]):
            return self._in_order(
                [ours[0], ours[-1]], [theirs[-1], theirs[0]]
            )  # 2x = 4 is unsolved
        return values.equal(f"{ours[0]}={ours[-1]}", f"{theirs[0]}={theirs[-1]}", False)

    def _quantities(self, gold: str, answer: str) -> bool | None:
        ours, theirs = quantity(gold), quantity(answer)
        if (ours.value, theirs.value) == (gold, answer):
            return None
        return units_agree(ours.units, theirs.units) and self._same(ours.value, theirs.value)

    def _tuples(self, gold: str, answer: str) -> bool | None:
        ours, theirs = bracketed(gold), bracketed(answer)
        if ours and theirs:
            return ours.brackets == theirs.brackets and self._in_order(ours.items, theirs.items)
        golds, answers = split(gold, r"\\cup"), split(answer, r"\\cup")
        return True if len(golds) > 1 and self._in_any_order(golds, answers) else None

    def _percentages(self, gold: str, answer: str) -> bool | None:
        """35% is 35 or 0.35. But a gold below 1 is taken for a share, so 0.35% is not 0.35."""
        ours, theirs = (text.removesuffix(_PERCENT).strip() for text in (gold, answer))
        if (ours, theirs) == (gold, answer):
            return None
        if ours != gold:
            share = theirs == answer and self._same(rf"\frac{{{ours}}}{{100}}", theirs)
            return share or self._same(ours, theirs)
        is_share = values.is_less("0", gold) and values.is_less(gold, "1")
        return (not is_share and self._same(gold, theirs)) or values.equal(
            gold, rf"\frac{{{theirs}}}{{100}}", self._e_notation
        )

    def _colons(self, gold: str, answer: str) -> bool | None:
        """A gold that could be a time of day is one. Ratios are equal if they are in proportion."""
        ours, theirs = split(gold, ":"), split(answer, ":")
        if _CLOCK.fullmatch(_squeezed(gold)):
            return self._in_order(ours, theirs + ["0"] * (len(theirs) == 1))
        if len(ours) == len(theirs) == 1:
            return None
        if len(ours) == 1 and theirs[1:] == ["00"]:  # a whole hour
            return self._same(gold, theirs[0])
        golds, answers = (
            [rf"\frac{{{term}}}{{{terms[-1]}}}" for term in terms[:-1]] or terms
            for terms in (ours, theirs)
        )
        return len(golds) == len(answers) and all(
            values.equal(g, a, self._e_notation) for g, a in zip(golds, answers, strict=True)
        )

    def _names(self, gold: str, answer: str) -> bool | None:
        """Compares words, digits in a base, and formulas with a constant of integration."""
        lettered = [re.fullmatch(r"[a-zA-Z«»' ]+", text) for text in (gold, answer)]
        if all(lettered) and "«" in gold + answer:
            return _letters(gold) == _letters(answer)
        ours, theirs = (_IN_BASE.fullmatch(_squeezed(text)) for text in (gold, answer))
        if ours or theirs:  # the answer may leave out the base that was asked for
            base = ours[2] if ours else "10"
            digits = (ours[1] if ours else gold).lstrip("0")
            given = (theirs[1], theirs[2]) if theirs else (_squeezed(answer), base)
            return (given[0].lstrip("0"), given[1]) == (digits, base)
        ours, theirs = _CONSTANT.fullmatch(gold), _CONSTANT.fullmatch(answer)
        return self._same(ours[1].strip(), theirs[1].strip()) if ours and theirs else None


def _without_asked_words(text: str, question: str) -> str:
    """Drops "dozen" after "How many dozen?", and "at least" where a minimum is asked for."""
    for bound, asks in _ASKED_BOUNDS.items():
        if bound in text and re.search(asks, question, re.IGNORECASE):
            text = text.replace(bound, "")
    if re.search(_SCALE, text) and (asked := _ASKED_SCALE.findall(question)):
        text = re.sub(rf"{''.join(asked[-1]).lower()}s?\b", "", text)
    return text


def _squeezed(text: str) -> str:
    return text.replace(" ", "")


def _letters(text: str) -> str:
    return re.sub("[^a-z]", "", text.lower())


def _sides(text: str) -> list[str]:
    """An equation's sides. What follows `\\approx` is the value only after a name."""
    exact, *rounded = split(text, r"\\approx")
    sides = split(exact, EQUALS)
    is_name = len(sides) == 1 and not re.search(r"\d|\\pi", re.sub(r"_\{.*?\}", "", exact))
    return [*sides, *rounded] if is_name else sides


def _named(items: list[str]) -> bool:
    """Whether each item has a name of its own, as in `x = 1, y = 2`."""
    names = {sides[0] for item in items if len(sides := _sides(item)) > 1}
    return len(names) == len(items)
