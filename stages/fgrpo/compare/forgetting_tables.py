"""The tables of what was lost and gained."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from fgrpo.compare.build import Comparison
from fgrpo.compare.tables import Table, cells
from fgrpo.compare.wording import points

_TOTALS = ("both", "lost", "gained", "neither")


def shown_forgetting(comparison: Comparison) -> list[dict[str, Any]]:
    """A run whose start model is in the comparison is measured from that alone."""
    runs = comparison["runs"]
    entries = [
        e for e in comparison["forgetting"] if runs[e["run"]]["start"] in (None, e["against"])
    ]
    return sorted(entries, key=lambda entry: list(runs).index(entry["run"]))


def solved_table(comparison: Comparison) -> Table:
    entries = shown_forgetting(comparison)
    sections = [
        [
            cells(e["run"], e["against"], e["benchmark"], *(_amount(e[key]) for key in _TOTALS))
            for e in own
        ]
        for _, own in groupby(entries, lambda e: len(comparison["benchmarks"]) > 1 and e["run"])
    ]
    note = "Lost: solved within n samples by the model it is measured from, and not by the run."
    if any(e[key] % 1 for e in entries for key in _TOTALS):
        note += " Fractions are means over seeds, or over draws of n samples."
    header = ["run", "from", "benchmark", *_TOTALS]
    return Table("Problems solved", header, sections, [note], labels=3)


def detail_tables(entry: Mapping[str, Any], most: int | None = None) -> Iterator[Table]:
    """For one run on one benchmark: the change by difficulty, and the problems themselves."""
    where = f"{entry['run']} against {entry['against']} on {entry['benchmark']}"
    levels = entry["by_difficulty"]
    header = ["pass@1 before", "problems", *(f"change in {k}" for k in levels[0]["delta"])]
    lines = [
        cells(level["level"], f"{level['problems']:,}", *map(points, level["delta"].values()))
        for level in levels
    ]
    yield Table(f"{where}: by difficulty", header, [lines])
    for kind in ("lost", "gained"):
        if problems := entry[f"{kind}_problems"]:
            lines = [
                cells(
                    f"{p['problem_id']}: {p['text']}" if p["text"] else p["problem_id"],
                    *(f"{100 * p[side]:.1f}" for side in ("baseline", "value")),
                )
                for p in problems[:most]
            ]
            more = len(problems) - len(lines)
            notes = [f"{more:,} more are in the JSON."] if more else []
            header = ["problem", "pass@1 before", "pass@1 after"]
            yield Table(f"{where}: {kind}", header, [lines], notes)


def _amount(problems: float) -> str:
    return f"{problems:,.1f}".removesuffix(".0")
