"""Rows from CSV and TSV. The header is the row that names known columns; any above is a title."""

import csv
from collections.abc import Iterator, Set
from itertools import chain, islice
from pathlib import Path

from fgrpo.errors import InputError
from fgrpo.formats.record import Record, column_key, make_record
from fgrpo.formats.text import MAX_ROW_CHARACTERS, Reading, lines, open_text

HEADER_WITHIN_LINES = 50
_DELIMITERS = ",;\t|"


def read_delimited(path: Path, reading: Reading) -> Iterator[Record]:
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    with open_text(path, reading) as file:
        source = lines(file, path)
        top = list(islice(source, HEADER_WITHIN_LINES))
        if not "".join(top).strip():
            return
        skipped, delimiter = _find_header(top, reading.known)
        rows = csv.reader(
            chain(top[skipped:], source), delimiter=delimiter, strict=True, skipinitialspace=True
        )
        line = skipped + 1
        try:
            header = _trimmed(next(rows))
            line = skipped + rows.line_num + 1
            for row in rows:
                place, line = f"{path}, line {line}", skipped + rows.line_num + 1
                cells = _trimmed(row)
                if not cells or list(map(str.strip, cells)) == list(map(str.strip, header)):
                    continue  # blank, or the header again where files were joined
                if len(row) < len(header) or len(cells) > len(header):
                    raise InputError(
                        f"{place}: {len(row)} cells, but the header has {len(header)}. "
                        f"A cell that holds {delimiter!r} needs quotes."
                    )
                yield make_record(place, zip(header, row, strict=False), delimiter)
        except csv.Error as error:
            raise InputError(f"{path}, line {line}: badly quoted or too long ({error}).") from None


def _find_header(top: list[str], known: Set[str]) -> tuple[int, str]:
    """The first line with two known names, or else with one, or else that is not blank."""

    def score(candidate: tuple[int, str]) -> tuple[int, bool, int, int]:
        number, delimiter = candidate
        cells = top[number][:65_536].split(delimiter)
        names = known & {column_key(cell.strip().strip('"')[:200]) for cell in cells}
        return min(2, len(names)), bool("".join(cells).strip()), -number, len(cells)

    return max(((n, delimiter) for n in range(len(top)) for delimiter in _DELIMITERS), key=score)


def _trimmed(cells: list[str]) -> list[str]:
    """Without the empty cells that spreadsheets leave on the right."""
    filled = [i for i, cell in enumerate(cells) if cell.strip()]
    return cells[: filled[-1] + 1] if filled else []
