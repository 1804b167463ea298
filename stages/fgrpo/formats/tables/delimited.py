"""Rows from CSV and TSV. The header is the row that names known columns; any above is a title."""

import csv
from collections.abc import Iterator, Set
from itertools import chain, islice, repeat
from pathlib import Path

from fgrpo.errors import InputError
from fgrpo.formats.record import Record, column_key, make_record
from fgrpo.formats.text import MAX_ROW_CHARACTERS, Reading, Warn, read_lines

HEADER_WITHIN_LINES = 50
SHEET = "sheet"
"""Stands for the delimiter of a workbook's rows."""
_DELIMITERS = ",;\t|"


def read_delimited(path: Path, reading: Reading) -> Iterator[Record]:
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    source = read_lines(path, reading.encoding)
    top = list(islice(source, HEADER_WITHIN_LINES))
    if not "".join(top).strip():
        return
    skipped, delimiter = _find_header(top, reading.known)
    rows = csv.reader(
        chain(top[skipped:], source), delimiter=delimiter, strict=True, skipinitialspace=True
    )

    def placed() -> Iterator[tuple[str, list[str]]]:
        line, width, warned = skipped + 1, 0, False
        try:
            for row in rows:
                place, width = f"{path}, line {line}", width or len(row)
                if line < skipped + rows.line_num and len(row) == width > 1:
                    warned = warned or _check_quotes(place, row, delimiter, reading)
                yield place, row
                line = skipped + rows.line_num + 1
        except csv.Error as error:
            cause = f"badly quoted or too long ({error})"
            raise InputError(f"{path}, line {line}: {cause}.") from None

    yield from records_under(placed(), delimiter, reading.warn)


def records_under(
    rows: Iterator[tuple[str, list[str]]], delimiter: str, warn: Warn
) -> Iterator[Record]:
    """Turns rows, each with its place in the file, into records. The first is the header."""
    header = _trimmed(next(rows)[1])
    total: list[Record] = []  # held back until it is known whether it is the last row
    for place, row in rows:
        cells = _trimmed(row)
        if not cells or list(map(str.strip, cells)) == list(map(str.strip, header)):
            continue  # blank, or the header again where files were joined
        if delimiter != SHEET and (len(row) < len(header) or len(cells) > len(header)):
            raise InputError(
                f"{place}: {len(row)} cells, but the header has {len(header)}. "
                f"A cell that holds {delimiter!r} needs quotes."
            )
        yield from total
        record = make_record(place, zip(header, chain(row, repeat("")), strict=False), delimiter)
        is_total = next(filter(None, cells)).strip(" :").lower() in ("total", "grand total")
        if not (total := [record] * is_total):
            yield record
    for record in total:
        warn(f"{record.place}: a last row of totals is left out.")


def header_score(cells: list[str], known: Set[str]) -> tuple[int, bool]:
    """The header is the first line with two known names, or else one, or else that is not blank."""
    names = known & {column_key(cell.strip().strip('"')[:200]) for cell in cells}
    return min(2, len(names)), bool("".join(cells).strip())


def _find_header(top: list[str], known: Set[str]) -> tuple[int, str]:
    def score(candidate: tuple[int, str]) -> tuple[int, bool, int, int]:
        number, delimiter = candidate
        cells = top[number][:65_536].split(delimiter)
        return *header_score(cells, known), -number, len(cells)

    return max(((n, delimiter) for n in range(len(top)) for delimiter in _DELIMITERS), key=score)


def _check_quotes(place: str, row: list[str], delimiter: str, reading: Reading) -> bool:
    """Looks for two stray quotes that make one cell of several rows. True if it warned."""
    parts = [line.split(delimiter) for line in delimiter.join(row).split("\n") if line]
    if len(parts) > 1 and all(len(cells) == len(row) for cells in parts):
        cause = f"{place}: quotes join {len(parts)} lines, though each looks like a row."
        if delimiter == "\t":
            raise InputError(f"{cause} Remove the stray quotes, or save the file as JSONL.")
        if not any(cell.startswith(" ") for cells in parts for cell in cells):
            reading.warn(f"{cause} They are read as one.")
            return True
    return False


def _trimmed(cells: list[str]) -> list[str]:
    """A row without the empty cells that spreadsheets leave on the right."""
    filled = [i for i, cell in enumerate(cells) if cell.strip()]
    return cells[: filled[-1] + 1] if filled else []
