"""The counts table: `benchmark, problem_id, n, correct`, and optionally `seed`."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from fgrpo.errors import InputError
from fgrpo.formats.record import Record
from fgrpo.formats.records import read_records

if TYPE_CHECKING:
    import polars as pl

COUNTS = "counts.csv"
COLUMNS = ("benchmark", "problem_id", "n", "correct")
MAX_SAMPLES = 1_000_000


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
    benchmark, problem = record.text("benchmark"), record.text("problem_id")
    n, correct = _whole(record, "n"), _whole(record, "correct")
    if not benchmark or not problem:
        raise InputError(f"{record.place}: benchmark and problem_id must not be empty.")
    if n == 0 or correct > n:
        raise InputError(f"{record.place}: {correct} correct of n = {n} samples is impossible.")
    if n > MAX_SAMPLES:
        raise InputError(f"{record.place}: n = {n:,} is over the limit of {MAX_SAMPLES:,}.")
    seed, text_hash = (record.text(c) if c in record.fields else "" for c in ("seed", "text_hash"))
    return ProblemCounts(benchmark, problem, seed, n, correct, text_hash)


def _whole(record: Record, name: str) -> int:
    # `1.000` is refused: it is one in some countries and a thousand in others.
    if not (match := re.fullmatch(r"(\d{1,9})(\.00?)?", text := record.text(name))):
        raise InputError(f"{record.place}: {name} must be a whole number in digits, not {text!r}.")
    return int(match[1])
