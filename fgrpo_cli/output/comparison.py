"""Printing a comparison."""

import io
import json
import sys
from collections.abc import Iterator

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from fgrpo.compare import render
from fgrpo.compare.build import Comparison
from fgrpo.compare.tables import Cell, Table, paper_table
from fgrpo_cli.commands.compare import Output
from fgrpo_cli.output.console import literal, say

_LONGEST_HEADER = 20
_WRAPPED_HEADER = 14


def print_comparison(comparison: Comparison, form: Output, details: bool) -> None:
    for warning in comparison["warnings"]:
        say(f"Warning: {warning}")
    if isinstance(sys.stdout, io.TextIOWrapper):  # names may lie outside the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    match form:
        case Output.JSON:
            print(json.dumps(comparison, indent=2))
        case Output.MARKDOWN:
            print(render.markdown(comparison, details), end="")
        case Output.LATEX:
            print(render.latex(comparison), end="")
        case Output.CSV:
            print(render.flat_csv(comparison), end="")
        case Output.TABLE:
            console = Console(highlight=False, markup=False, emoji=False)
            scores = _fitted(paper_table(comparison), console.width)
            for table in (*scores, *render.all_tables(comparison, details)):
                _print(table, console)


def _fitted(table: Table, width: int) -> Iterator[Table]:
    """Split by columns, so that no score is broken over two lines."""
    lines = [line for section in table.sections for line in section]
    needs = [
        2 + max(min(cell_len(name), _LONGEST_HEADER), *(_text(c).cell_len for c in column))
        for name, column in zip(table.header, zip(*lines, strict=True), strict=True)
    ]
    room = width - min(needs[0], width // 3) - 2
    parts: list[list[int]] = [[]]
    for i, need in enumerate(needs[1:], 1):
        if parts[-1] and sum(needs[j] for j in parts[-1]) + need > room:
            parts.append([])
        parts[-1].append(i)
    for part in parts:
        notes = [note.replace("Underlined", "Starred", 1) for note in table.notes[:1]]
        yield Table(
            table.title,
            [table.header[i] for i in (0, *part)],
            [[[line[i] for i in (0, *part)] for line in section] for section in table.sections],
            [*notes, *table.notes[1:]] if part is parts[-1] else [],
        )


def _print(table: Table, console: Console) -> None:
    shown = RichTable(box=box.HORIZONTALS, pad_edge=False, collapse_padding=True, show_edge=False)
    lines = [line for section in table.sections for line in section]
    for i, (name, column) in enumerate(zip(table.header, zip(*lines, strict=True), strict=True)):
        if i < table.labels:
            shown.add_column(literal(name), overflow="fold")
            continue
        # Names and headers give way, and numbers do not.
        parts = [part for cell in column for part in _text(cell).plain.split("\n")]
        heading = min(cell_len(name), _LONGEST_HEADER if " " not in name else _WRAPPED_HEADER)
        width = min(max(heading, *map(cell_len, parts)), console.width // 2)
        shown.add_column(literal(name), justify="right", width=width, overflow="fold")
    for section in table.sections:
        for line in section:
            shown.add_row(*map(_text, line))
        shown.add_section()
    console.print(literal(table.title, "bold"), shown, sep="\n")
    for note in table.notes:
        console.print(literal(note, "dim"))
    console.print()


def _text(cell: Cell) -> Text:
    """A star survives a pipe, which an underline does not."""
    spans = (literal(s.text + "*" * s.underline, "bold" if s.bold else "") for s in cell)
    return Text.assemble(*spans)
