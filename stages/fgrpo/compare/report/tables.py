"""Tables of plain text, for each output format to lay out, and the wording of their numbers."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from fgrpo.compare.record import ComparisonRecord
from fgrpo.stats.result import Significance

QUESTIONS = {
    "subsampling": "Would it hold on resampling?",
    "problems": "Would it hold on other problems?",
    "seeds": "Would it hold with another training seed?",
}
TEST_NAMES = {
    "all": "every test that applies",
    "subsampling": "the m-out-of-n subsampling test",
    "problems": "a paired bootstrap over problems",
    "seeds": "a t-test across training seeds",
}
PAIRED = "Seeds are paired by their start model."


class Span(NamedTuple):
    text: str
    bold: bool = False
    underline: bool = False
    spread: str = ""
    """The text after a ± sign."""


Cell = list[Span]


class Table(NamedTuple):
    title: str
    header: list[str]
    sections: list[list[list[Cell]]]
    notes: Sequence[str] = ()
    labels: int = 1
    """How many of the columns, from the left, hold words and not numbers."""
    warnings: Sequence[str] = ()


def columns_of(table: Table) -> Iterator[tuple[str, tuple[Cell, ...]]]:
    return zip(table.header, zip(*chain(*table.sections), strict=True), strict=True)


def split(table: Table, widths: Sequence[float], room: float) -> Iterator[Table]:
    """The table in parts that each fit the room and repeat its labels. The last has the notes."""
    labels = list(range(table.labels))
    parts = [labels]
    for i in range(table.labels, len(widths)):
        if parts[-1] != labels and sum(widths[j] for j in (*parts[-1], i)) > room:
            parts.append(labels)
        parts[-1] = [*parts[-1], i]
    for part in parts:
        sections = [[[line[i] for i in part] for line in lines] for lines in table.sections]
        piece = table._replace(header=[table.header[i] for i in part], sections=sections)
        yield piece if part is parts[-1] else piece._replace(notes=(), warnings=())


def cells(*texts: str) -> list[Cell]:
    return [[Span(text)] for text in texts]


def significance_level(comparison: ComparisonRecord) -> str:
    holm = ", after Holm's correction" if comparison.holm else ""
    return f"p < {comparison.alpha:g}{holm}"


def answer(result: Significance, alpha: float, interval: bool = False) -> str:
    """A test's answer with its p, and on request its interval on a second line."""
    p = result.p
    shown = "<0.0001" if p < 1e-4 else f"={p:.{4 if p < max(alpha, 0.01) else 3}f}"
    ends = f"\n[{points(result.low)}, {points(result.high)}]" * interval
    return f"{'yes' if p < alpha else 'unclear'} p{shown}{ends}"


def points(change: float) -> str:
    """A change in points, with as many digits as it takes to show that it is not zero."""
    value = 100 * round(change, 9) + 0.0
    digits = next((d for d in range(1, 8) if round(value, d)), 1)
    return f"{value:+.{digits}f}"


def percent(share: float | None) -> str:
    if share is None:
        return ""
    return "<0.1" if 0 < share < 0.0005 else f"{100 * share:.1f}"


def level(alpha: float) -> str:
    return f"{100 * (1 - alpha):g}%"
