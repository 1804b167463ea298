"""A comparison as tables of plain text, for each output format to escape and lay out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fgrpo.compare.build import Comparison
from fgrpo.compare.wording import QUESTIONS, TEST_NAMES, answer, points, significant


class Span(NamedTuple):
    text: str
    bold: bool = False
    underline: bool = False


Cell = list[Span]


class Table(NamedTuple):
    title: str
    header: list[str]
    sections: list[list[list[Cell]]]
    notes: Sequence[str] = ()
    labels: int = 1
    """How many of the columns, from the left, hold words and not numbers."""


def cells(*texts: str) -> list[Cell]:
    return [[Span(text)] for text in texts]


def by_pair(comparison: Comparison, part: str) -> Iterator[tuple[str, str, list[dict[str, Any]]]]:
    """Each baseline and run, with their entries under `part`."""
    for pair in comparison["pairs"]:
        entries = [entry for entry in comparison[part] if pair.items() <= entry.items()]
        yield pair["against"], pair["run"], entries


def groups_of(comparison: Comparison) -> dict[str, list[str]]:
    """Each baseline's runs."""
    groups = defaultdict(list)
    for pair in comparison["pairs"]:
        groups[pair["against"]].append(pair["run"])
    return groups


def paper_table(comparison: Comparison) -> Table:
    """A row a run, and a column a benchmark. A section holds a baseline and its runs."""
    found = {(r["against"], r["run"], r["benchmark"], r["k"]): r for r in comparison["rows"]}
    ks: dict[str, dict[int, None]] = defaultdict(dict)
    for row in comparison["rows"]:
        ks[row["benchmark"]][row["k"]] = None
    units = {name: " / ".join(f"pass@{k}" for k in sizes) for name, sizes in ks.items()}
    same = len(set(units.values())) == 1
    drift = comparison["drift"]
    drifted = list(dict.fromkeys(data for by_data in drift.values() for data in by_data))
    sections = []
    for baseline, runs in groups_of(comparison).items():
        lines = [[[Span(run)]] for run in (baseline, *runs)]
        for name, sizes in ks.items():
            at_k = [_scores([found[baseline, r, name, k] for r in runs], comparison) for k in sizes]
            for line, spans in zip(lines, zip(*at_k, strict=True), strict=True):
                line.append([part for span in spans for part in (Span(" / "), span)][1:])
        for line, run in zip(lines, (baseline, *runs), strict=True):
            rises = (drift.get(run, {}).get(data) for data in drifted)
            line += cells(*("" if rise is None else f"{rise:.2f}" for rise in rises))
        sections.append(lines)
    header = ["run", *(name if same else f"{name} ({unit})" for name, unit in units.items())]
    header += [f"drift ({data})" if len(drifted) > 1 else "drift" for data in drifted]
    notes = [
        "Bold is best. Underlined differs from its baseline by "
        f"{TEST_NAMES[comparison['underline']]}, at {_level(comparison)}.",
        *(f"{name} is the mean of {', '.join(of)}." for name, of in comparison["averages"].items()),
        *["Drift is the rise in NLL of the start model's rare correct solutions."] * bool(drifted),
    ]
    return Table(
        f"{next(iter(units.values())) if same else 'pass@k'}, in %", header, sections, notes
    )


def question_tables(comparison: Comparison) -> Iterator[Table]:
    for baseline, run, rows in by_pair(comparison, "rows"):
        lines = [
            cells(
                row["benchmark"],
                str(row["k"]),
                points(row["delta"]),
                *(answer(row, test, comparison["alpha"]) for test in QUESTIONS),
            )
            for row in rows
        ]
        places = defaultdict(list)
        for row in rows:
            places[row["disagreement"]].append(f"{row['benchmark']} pass@{row['k']}")
        notes = [f"{', '.join(where)}: {meaning}" for meaning, where in places.items() if meaning]
        if any(row["seeds"] is None for row in rows):
            notes.append("Unknown: that takes two or more training seeds of each trained run.")
        header = ["benchmark", "k", "change", *QUESTIONS.values()]
        yield Table(f"{run} against {baseline}", header, [lines], notes)


def method_notes(comparison: Comparison) -> list[str]:
    """What holds for every table of tests."""
    alpha, rows = comparison["alpha"], comparison["rows"]
    level = f"{100 * (1 - alpha):g}%"
    notes = [f"Changes and {level} intervals are in points. Answers are at {_level(comparison)}."]
    if any(row["subsampling"] is None or row["problems"] is None for row in rows):
        notes.append("No test: resampling needs k <= m < n, and the bootstrap two problems.")
    if errors := [row["grid_error"] for row in rows if row["grid_error"]]:
        notes.append(f"Averages are resampled on a grid, to within {100 * max(errors):.1g} points.")
    return notes


def size_table(comparison: Comparison) -> Table:
    lines = []
    for name, facts in comparison["benchmarks"].items():
        seeds = facts["seeds"]
        by_run = ",\n".join(f"{run}: {count}" for run, count in seeds.items())
        shown = by_run if len(set(seeds.values())) > 1 else str(max(seeds.values()))
        lines.append(cells(name, *(f"{facts[key]:,}" for key in ("problems", "n", "m")), shown))
    return Table("What was compared", ["benchmark", "problems", "n", "m", "seeds"], [lines])


def _scores(rows: Sequence[dict[str, Any]], comparison: Comparison) -> list[Span]:
    """The baseline's, then each run's."""
    values = [round(value, 12) for value in (rows[0]["baseline"], *(r["value"] for r in rows))]
    marks = [False, *(significant(r, comparison["underline"], comparison["alpha"]) for r in rows)]
    return [
        Span(f"{100 * value:.1f}", value == max(values) > min(values), mark)
        for value, mark in zip(values, marks, strict=True)
    ]


def _level(comparison: Comparison) -> str:
    holm = ", after Holm's correction" if comparison["holm"] else ""
    return f"p < {comparison['alpha']:g}{holm}"
