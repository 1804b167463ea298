"""The tables of what was lost and gained."""

from collections.abc import Iterator, Mapping
from typing import Any

from fgrpo.compare.build import Comparison
from fgrpo.compare.tables import Table, by_pair, cells
from fgrpo.compare.wording import points

_TOTALS = ("both", "lost", "gained", "neither")


def solved_table(comparison: Comparison) -> Table:
    sections = [
        [
            cells(run, e["benchmark"], *(_amount(e[key]) for key in _TOTALS), _crossings(e))
            for e in entries
        ]
        for _, run, entries in by_pair(comparison, "forgetting")
    ]
    note = "Lost: the baseline solves it within n samples, and the run does not."
    if any(e[key] % 1 for e in comparison["forgetting"] for key in _TOTALS):
        note += " Fractions are means over seeds, or over draws of n samples."
    header = ["run", "benchmark", *_TOTALS, "curves cross"]
    return Table("Problems solved", header, sections, [note], labels=2)


def detail_tables(entry: Mapping[str, Any], most: int | None = None) -> Iterator[Table]:
    """For one run on one benchmark: the change by difficulty, and the problems themselves."""
    where = f"{entry['run']} against {entry['against']} on {entry['benchmark']}"
    levels = entry["by_difficulty"]
    header = ["baseline's pass@1", "problems", *(f"change in {k}" for k in levels[0]["delta"])]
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
            header = ["problem", "baseline's pass@1", "run's pass@1"]
            yield Table(f"{where}: {kind}", header, [lines], notes)


def _amount(problems: float) -> str:
    return f"{problems:,.1f}".removesuffix(".0")


def _crossings(entry: Mapping[str, Any]) -> str:
    found = [
        f"{'ahead' if crossing['ahead'] == 'run' else 'behind'} from k = {crossing['k']}"
        for crossing in entry["crossings"]
    ]
    return ",\n".join(found) or "no"
