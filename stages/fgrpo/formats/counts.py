"""The counts table: `benchmark, problem_id, n, correct`, and the optional columns below."""

import re
from collections.abc import Iterable
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from fgrpo.errors import InputError
from fgrpo.formats.record import Record
from fgrpo.formats.tables.read import read_records

if TYPE_CHECKING:
    import polars as pl

COUNTS = "counts.csv"
COLUMNS = ("benchmark", "problem_id", "n", "correct")
FAILURES = ("cut_off", "timeouts", "errors")
"""How many of the n responses got no ordinary verdict."""
COUNTED = ("n", "correct", *FAILURES)
MAX_SAMPLES = 1_000_000
_NUMBERS = (*FAILURES, "stop_after_correct", "max_n")
BY_TURN = "correct_by_turn"
_OPTIONAL = ("seed", "text_hash", BY_TURN, *_NUMBERS)


class ProblemCounts(NamedTuple):
    """Samples of one problem. Text that a file does not give is empty."""

    benchmark: str
    problem_id: str
    seed: str
    n: int
    correct: int
    text_hash: str = ""
    excerpt: str = ""
    """The beginning of the problem, to show where it has no id."""
    cut_off: int = 0
    timeouts: int = 0
    errors: int = 0
    stop_after_correct: int = 0
    """Where `correct` equals this, sampling stopped early, and `n` is the draw that stopped it."""
    max_n: int = 0
    """With early stopping, the most samples that a problem could have had."""
    correct_by_turn: str = ""
    """How many of the correct episodes took one turn, two turns and so on, as in `3 0 5`."""

    @property
    def by_turn(self) -> list[int]:
        return list(map(int, self.correct_by_turn.split()))

    def plus(self, more: "ProblemCounts") -> "ProblemCounts":
        """These counts with more samples of the same problem added."""
        totals: dict[str, Any] = {key: getattr(self, key) + getattr(more, key) for key in COUNTED}
        both = zip_longest(self.by_turn, more.by_turn, fillvalue=0)
        known = self.by_turn and more.by_turn
        totals[BY_TURN] = " ".join(str(a + b) for a, b in both) if known else ""
        return self._replace(**totals)


def read_counts(path: Path) -> "pl.DataFrame":
    import polars as pl  # slow to load, and comparing files does without it

    if not (counts := checked_counts(read_records(path, COLUMNS))):
        raise InputError(f"{path} holds no counts.")
    return pl.DataFrame(counts, schema=ProblemCounts._fields, orient="row").drop("excerpt")


def checked_counts(records: Iterable[Record]) -> list[ProblemCounts]:
    counts: dict[tuple[str, str, str], ProblemCounts] = {}
    for record in records:
        count = _count(record)
        if count[:3] in counts:
            raise InputError(
                f"{record.place}: problem {count.problem_id} of {count.benchmark} is listed twice."
            )
        counts[count[:3]] = count
    return list(counts.values())


def _count(record: Record) -> ProblemCounts:
    if missing := [name for name in COLUMNS if name not in record.fields]:
        raise InputError(
            f"{record.place}: a counts table needs the columns {', '.join(COLUMNS)}; "
            f"this one lacks {', '.join(missing)}."
        )
    benchmark, problem = record.name("benchmark"), record.name("problem_id")
    n, correct = _whole(record, "n"), _whole(record, "correct")
    if not benchmark or not problem:
        raise InputError(f"{record.place}: benchmark and problem_id must not be empty.")
    if n == 0 or correct > n:
        raise InputError(f"{record.place}: {correct} correct of n = {n} samples is impossible.")
    if n > MAX_SAMPLES:
        raise InputError(f"{record.place}: n = {n:,} is over the limit of {MAX_SAMPLES:,}.")
    given = {
        name: text for name in _OPTIONAL if name in record.fields and (text := record.text(name))
    }
    numbers = {name: _whole(record, name) for name in _NUMBERS if name in given}
    for name in FAILURES:
        if numbers.get(name, 0) > n:
            raise InputError(f"{record.place}: {name} = {numbers[name]} is more than n = {n}.")
    if 0 < (stop := numbers.get("stop_after_correct", 0)) < correct:
        raise InputError(
            f"{record.place}: {correct} are correct, but stop_after_correct is {stop}."
        )
    if not n <= (max_n := numbers.get("max_n") or n) <= MAX_SAMPLES:
        raise InputError(f"{record.place}: max_n = {max_n} must lie from n to {MAX_SAMPLES:,}.")
    if by_turn := given.get(BY_TURN, "").split():
        whole = all(re.fullmatch("[0-9]{1,9}", part) for part in by_turn)
        if not whole or sum(map(int, by_turn)) != correct:
            raise InputError(
                f"{record.place}: {BY_TURN} must be whole numbers, with spaces between, that add "
                f"up to correct = {correct}; not {given[BY_TURN]!r}."
            )
    optional: dict[str, Any] = given | numbers
    return ProblemCounts(benchmark, problem, optional.pop("seed", ""), n, correct, **optional)


def _whole(record: Record, name: str) -> int:
    text = record.text(name)
    # `1.02E+03` is refused, since a spreadsheet may have rounded it.
    power = re.fullmatch(r"\d\.(\d+)[eE]\+0?(\d)", text)
    if power and len(power[1]) >= int(power[2]) and float(text).is_integer():
        return int(float(text))
    # So is `1.000`: it is one in some countries and a thousand in others.
    if not (match := re.fullmatch(r"(\d{1,9})(\.00?)?", text)):
        raise InputError(f"{record.place}: {name} must be a whole number in digits, not {text!r}.")
    return int(match[1])
