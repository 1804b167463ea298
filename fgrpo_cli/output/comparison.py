"""Printing a comparison, and what a larger experiment could show."""

import io
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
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
from fgrpo.compare.report.tables import Cell, Table, cells, columns_of, split
from fgrpo_cli.output import Output
from fgrpo_cli.output.console import literal, say
from fgrpo_cli.output.tables import print_json, stdout

_WRAPPED_HEADER = 14
_WRAPPED_TEXT = 40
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
            for table in (_starred(next(tables)), *tables):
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


def _starred(table: Table) -> Table:
    notes = (note.replace("Bold is best. Underlined", "Starred", 1) for note in table.notes)
    return table._replace(notes=[note.removeprefix("Bold is best. ") for note in notes])


def print_table(table: Table) -> None:
    """Prints the table in parts if it is too wide, so that no name or score is broken."""
    console = stdout()
    widths = [2 + _width(name, column) for name, column in columns_of(table)]
    for part in split(table, widths, console.width + 2):
        grid = RichTable(
            box=box.HORIZONTALS, pad_edge=False, collapse_padding=True, show_edge=False
        )
        for i, (name, column) in enumerate(columns_of(part)):
            if i < part.labels:  # where one number leaves too little room, the labels give way
                grid.add_column(literal(name), overflow="fold")
            else:
                width = min(_width(name, column), console.width // 2)
                grid.add_column(literal(name), justify="right", width=width, overflow="fold")
        for section in part.sections:
            for line in section:
                grid.add_row(*map(_text, line))
            grid.add_section()
        console.print(literal(part.title, "bold"), grid, sep="\n")
        for note in part.notes:
            console.print(literal(note, "dim"))
        for warning in part.warnings:
            console.print(literal(warning, "yellow"))
        console.print()


def _width(header: str, column: Sequence[Cell]) -> int:
    """A header and a long text wrap at their spaces."""
    widths = [min(cell_len(header), _WRAPPED_HEADER), *map(cell_len, header.split())]
    for cell in column:
        text = _text(cell).plain
        longest = max(map(cell_len, text.split("\n")))
        widths += [longest] if len(cell) > 1 else [min(longest, _WRAPPED_TEXT)]
        widths += map(cell_len, text.split())
    return max(widths)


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
