"""Printing a comparison, and what a larger experiment could show."""

import io
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, groupby
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.table import Table as RichTable
from rich.text import Text

from fgrpo.compare.record import ComparisonRecord
from fgrpo.compare.report import render
from fgrpo.compare.report.change_tables import band_tables, summary_table
from fgrpo.compare.report.names import shown
from fgrpo.compare.report.score_tables import MOST_KS, matched_tables, paper_table
from fgrpo.compare.report.tables import Cell, Table, cells
from fgrpo_cli.output import Output
from fgrpo_cli.output.console import literal, say
from fgrpo_cli.output.tables import print_json, stdout

_LONGEST_HEADER = 20
_WRAPPED_HEADER = 14
_LONGEST_WORDS = 30
_FEW_PAIRS = 3
_LEVERS = ("problems", "samples", "seeds")


def print_comparison(
    comparison: ComparisonRecord,
    form: Output = Output.TABLE,
    details: bool = False,
    forgotten: bool = False,
) -> None:
    # Tables have the warnings below their scores, and one terminal or log needs them once.
    if form in (Output.JSON, Output.CSV) or not (sys.stderr and os.path.sameopenfile(1, 2)):
        for warning in comparison.warnings:
            say(f"Warning: {warning}")
    if isinstance(sys.stdout, io.TextIOWrapper):  # names may lie outside the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    match form:
        case Output.JSON:
            print_json(**comparison.as_dict())
        case Output.MARKDOWN:
            print(render.markdown(comparison, forgotten), end="")
        case Output.LATEX:
            print(render.latex(comparison), end="")
        case Output.CSV:
            print(render.flat_csv(comparison), end="")
        case Output.TABLE:
            every, comparison = details or forgotten, shown(comparison)
            tables = render.all_tables(comparison, forgotten) if every else _summary(comparison)
            for table in (*_fitted(next(tables), stdout().width), *tables):
                print_table(table)
            if _is_backwards(comparison):
                say("The baseline is the trained run. Name base first, or set compare.baseline.")
            if not every:
                say("`fgrpo compare --details` prints the intervals, and more tables.", "dim")


def _is_backwards(comparison: ComparisonRecord) -> bool:
    """The baseline is the first run, also where there is no other but its start model."""
    pairs = comparison.pairs
    return len(pairs) == 1 and comparison.runs[pairs[0].against].start == pairs[0].run


def _summary(comparison: ComparisonRecord) -> Iterator[Table]:
    """What fits a screen. A long list of runs gets its scores alone."""
    few = len(comparison.pairs) <= _FEW_PAIRS
    yield paper_table(comparison, spread=not few, brief=not few)
    if few and max(map(len, comparison.columns.values())) > MOST_KS:
        yield from band_tables(comparison, brief=True)
    elif few and comparison.pairs:
        yield summary_table(comparison)
    # The runs of a sweep over learning rates may be too far apart to match.
    scored = {entry.method for entry in comparison.matched if entry.value is not None}
    if len(scored) > 1:
        yield from matched_tables(comparison, brief=True)


def _fitted(table: Table, width: int) -> Iterator[Table]:
    """The table split by columns, so that no score is broken over two lines."""
    needs = [
        2 + max(min(cell_len(name), _LONGEST_HEADER), *(_width(cell) for cell in column))
        for name, column in _columns(table)
    ]
    room = width - min(needs[0], width // 3) - 2
    parts: list[list[int]] = [[]]
    for i, need in enumerate(needs[1:], 1):
        if parts[-1] and sum(needs[j] for j in parts[-1]) + need > room:
            parts.append([])
        parts[-1].append(i)
    starred = (note.replace("Bold is best. Underlined", "Starred", 1) for note in table.notes)
    notes = [note.removeprefix("Bold is best. ") for note in starred]
    for part in parts:
        header = [table.header[i] for i in (0, *part)]
        sections = [[[line[i] for i in (0, *part)] for line in lines] for lines in table.sections]
        piece = Table(table.title, header, sections)
        yield piece._replace(notes=notes, warnings=table.warnings) if part is parts[-1] else piece


def print_table(table: Table) -> None:
    console = stdout()
    grid = RichTable(box=box.HORIZONTALS, pad_edge=False, collapse_padding=True, show_edge=False)
    for i, (name, column) in enumerate(_columns(table)):
        if i < table.labels:
            grid.add_column(literal(name), overflow="fold")
            continue
        # Names and headers give way, and numbers do not.
        heading = min(cell_len(name), _LONGEST_HEADER if " " not in name else _WRAPPED_HEADER)
        width = min(max(heading, *map(_width, column)), console.width // 2)
        grid.add_column(literal(name), justify="right", width=width, overflow="fold")
    for section in table.sections:
        for line in section:
            grid.add_row(*map(_text, line))
        grid.add_section()
    console.print(literal(table.title, "bold"), grid, sep="\n")
    for note in table.notes:
        console.print(literal(note, "dim"))
    for warning in table.warnings:
        console.print(literal(warning, "yellow"))
    console.print()


def _columns(table: Table) -> Iterator[tuple[str, tuple[Cell, ...]]]:
    return zip(table.header, zip(*chain(*table.sections), strict=True), strict=True)


def _width(cell: Cell) -> int:
    """Lists of settings wrap, and scores do not."""
    text = _text(cell).plain
    longest = max(map(cell_len, text.split("\n")))
    return min(longest, _LONGEST_WORDS) if len(cell) == 1 else longest


def _text(cell: Cell) -> Text:
    """A star survives a pipe, which an underline does not."""
    parts = []
    for text, bold, underline, spread in cell:
        parts.append(literal(text + "*" * underline, "bold" if bold else ""))
        parts += [literal(f"{' ' * (not underline)}±{spread}", "dim")] * bool(spread)
    return Text.assemble(*parts)


def print_power(rows: Sequence[Mapping[str, Any]], delta: float | None, aim: str) -> None:
    sections = []
    for name, group in groupby(rows, lambda row: row["benchmark"]):
        own = list(group)
        lines = [cells(f"{name} now", "", *(f"{own[0][lever]:,}" for lever in _LEVERS), "")]
        lines += [
            cells(f"pass@{row['k']}", _points(row["detectable"]))
            + cells(*(_needed(row, lever) if delta else _doubled(row, lever) for lever in _LEVERS))
            + cells(row["buy"] or "")
            for row in own
        ]
        sections.append(lines)
    if delta:
        title = f"What a {delta:g}-point change needs, for {aim}"
        notes = ["Each is what would be enough alone, with the other two as they are now."]
        both = "{benchmark} pass@{k} needs both {problems:,} problems and {seeds:,} seeds."
        notes += [both.format_map({**row, **row["together"]}) for row in rows if row["together"]]
    else:
        title = f"The smallest change that would show, in points, with {aim}"
        notes = [
            "The three middle columns give it with twice the problems, samples or seeds.",
            "`--delta POINTS` gives the numbers that a change of that size needs.",
        ]
    header = ["", "detectable", *_LEVERS, "worth buying"]
    print_table(Table(title, header, sections, notes))


def _points(change: float | None) -> str:
    return "unknown" if change is None else f"{100 * change:.{1 if change >= 0.01 else 2}f}"


def _doubled(row: Mapping[str, Any], name: str) -> str:
    return _points(row[f"detectable_with_twice_the_{name}"])


def _needed(row: Mapping[str, Any], name: str) -> str:
    unknown = row["power"] is None or (name == "seeds" and not row["over_seeds"])
    needed = row[f"{name}_needed"]
    return "unknown" if unknown else f"{needed:,}" if needed else "no number"
