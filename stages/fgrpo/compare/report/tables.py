"""Tables of plain text, for each output format to escape and lay out."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fgrpo.compare.testing.build import Comparison


class Span(NamedTuple):
    text: str
    bold: bool = False
    underline: bool = False
    spread: str = ""
    """Follows a ± sign."""


Cell = list[Span]


class Table(NamedTuple):
    title: str
    header: list[str]
    sections: list[list[list[Cell]]]
    notes: Sequence[str] = ()
    labels: int = 1
    """How many of the columns, from the left, hold words and not numbers."""
    warnings: Sequence[str] = ()


def cells(*texts: str) -> list[Cell]:
    return [[Span(text)] for text in texts]


def groups_of(comparison: Comparison) -> dict[str, list[str]]:
    """Each baseline's runs."""
    groups: dict[str, list[str]] = defaultdict(list)
    for pair in comparison["pairs"]:
        groups[pair["against"]].append(pair["run"])
    return groups or {comparison["baseline"]: []}


def columns_of(comparison: Comparison) -> dict[str, list[int]]:
    """Each benchmark and average, with its values of k."""
    ks: dict[str, dict[int, None]] = defaultdict(dict)
    for row in comparison["rows"] or comparison["scores"]:
        ks[row["benchmark"]][row["k"]] = None
    return {name: list(sizes) for name, sizes in ks.items()}


def headlines(comparison: Comparison) -> list[str]:
    """The averages, and the benchmarks that are in none. They stand for the rest in a summary."""
    averaged = {name for members in comparison["averages"].values() for name in members}
    return [name for name in columns_of(comparison) if name not in averaged]


def significance_level(comparison: Comparison) -> str:
    holm = ", after Holm's correction" if comparison["holm"] else ""
    return f"p < {comparison['alpha']:g}{holm}"
