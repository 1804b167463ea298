"""From the scores that other tools log to numbers of correct samples."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fgrpo.errors import InputError, suggest
from fgrpo.formats.record import as_text

VERDICTS = (
    *("correct", "is_correct", "passed", "acc", "score", "scores", "reward"),
    "symbolic_correct",
)
_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_MEAN = re.compile(r"(?<!g-)pass(@|_at_)(1(?!\d)|k:(.*&)?k=1(?!\d))|avg@|mean@", re.IGNORECASE)
_SIZE = re.compile(r"(\d{1,6})_samples|[:&]n=(\d{1,6})|(?:avg|mean)@(\d{1,6})")
_POOLED = re.compile(r"(pass|maj|best|cons)(@|_at_)", re.IGNORECASE)

Skip = Callable[[InputError], None]
"""Takes the reason for leaving out a sample that has no verdict."""


@dataclass(frozen=True)
class Scoring:
    """The user's choices of how to read a file of samples."""

    metric: str | None = None
    threshold: float | None = None
    encoding: str | None = None
    seeds: str | None = None
    """What a `seed` column holds: `training` or `sampling`."""
    id_column: str | None = None
    response_column: str | None = None

    def __post_init__(self) -> None:
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise InputError(f"--threshold takes a number, not {self.threshold}.")
        if self.seeds not in (None, "training", "sampling"):
            raise InputError(f"--seeds takes training or sampling, not {self.seeds!r}.")


def correct_of(value: Any, what: str, threshold: float | None, skip: Skip) -> tuple[int, int]:
    """n and the number correct, from one score or a list of them."""
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        value = value[1:-1].replace(",", " ").split()  # a list in a CSV cell
    items = value or [None] if isinstance(value, list) else [value]
    scores = [score for item in items if (score := _number(item, what, skip)) is not None]
    if threshold is None and (partial := set(scores) - {-1, 0, 1}):
        raise InputError(
            f"{what} is {min(partial):g}, neither right (1) nor wrong (0 or -1). "
            "Say what counts as correct with --threshold, or choose another --metric."
        )
    return len(scores), sum(score >= (1 if threshold is None else threshold) for score in scores)


def from_metric(
    name: str, value: Any, responses: int, what: str, threshold: float | None, skip: Skip
) -> tuple[int, int]:
    """Harnesses log several samples' verdicts only as their mean, under names like pass@1."""
    if isinstance(value, list) or not _MEAN.search(name):
        if _POOLED.search(name):
            raise InputError(f"{what} does not tell how many samples were correct. Use pass@1.")
        return correct_of(value, what, threshold, skip)
    n = _size(name) or responses
    if (mean := _number(value, what, skip)) is None:
        return 0, 0
    correct = mean * n
    if not 0 <= round(correct) <= n or abs(correct - round(correct)) > 1e-6 * n:
        raise InputError(f"{what} is {value}, which is no share of {n} samples.")
    return n, round(correct)


def choose_metric(names: Sequence[str], wanted: str | None, place: str) -> str:
    """The wanted metric, or the mean over the most samples, or the first that is one verdict."""
    if wanted and wanted not in names:
        raise InputError(f"{place}: no metric called '{wanted}'. {suggest(wanted, names)}")
    if not names:
        raise InputError(f"{place}: no metric was logged. Name the column with --metric.")
    if means := [name for name in names if _MEAN.search(name)]:
        return wanted or max(means, key=_size)
    return wanted or min(names, key=lambda name: bool(_POOLED.search(name)))


def as_float(text: str) -> float:
    """The number, or NaN. A comma is a decimal one, unless it could separate thousands."""
    try:
        return float(re.sub(r",(?!\d{3}$)", ".", text))
    except ValueError:
        return math.nan


def _size(name: str) -> int:
    return int(match[match.lastindex or 0]) if (match := _SIZE.search(name)) else 0


def _number(value: Any, what: str, skip: Skip) -> float | None:
    text = as_text(value, what).lower()
    number = _WORDS[text] if text in _WORDS else as_float(text)
    if not math.isfinite(number):
        cause = f"must be true, false or a number, not {text[:40]!r}" if text else "is empty"
        skip(InputError(f"{what} {cause}."))
        return None
    return number
