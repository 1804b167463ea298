"""Rows from the zip files that Excel and inspect_ai write."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, time, timedelta
from itertools import chain, islice
from pathlib import Path
from typing import Any

from fgrpo.errors import InputError
from fgrpo.formats.record import Record, Unreadable
from fgrpo.formats.tables.delimited import HEADER_WITHIN_LINES, SHEET, header_score, records_under
from fgrpo.formats.tables.json_rows import parse_row
from fgrpo.formats.text import MAX_ROW_CHARACTERS, Reading, check_unpacked

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile  # inspect_ai compresses with Zstandard


@contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            check_unpacked(path, sum(member.file_size for member in archive.infolist()))
            yield archive
    except InputError:
        raise
    except Exception as error:  # a damaged part raises nearly anything
        cause = getattr(error, "strerror", "") or error
        raise InputError(f"Cannot read {path} as {path.suffix}: {cause}.") from None


def read_inspect_log(path: Path, _: Reading) -> Iterator[Record]:
    """Rows like the log's JSON form, each with one sample."""
    with _archive(path) as archive:

        def member(name: str) -> Record:
            if archive.getinfo(name).file_size > MAX_ROW_CHARACTERS:
                raise InputError(f"{path}: {name} is over {MAX_ROW_CHARACTERS:,} bytes.")
            return parse_row(archive.read(name).decode(), path / name)

        names = dict.fromkeys(archive.namelist())  # a sample that was tried again is there twice
        header = member("header.json" if "header.json" in names else "_journal/start.json")
        fields = {"status": "started"} | header.fields
        for name in names:
            if name.startswith("samples/") and name.endswith(".json"):
                yield Record(str(path), fields | {"samples": [member(name).fields]})


def read_workbook(path: Path, reading: Reading) -> Iterator[Record]:
    """The sheet that is named, or else the one whose header has the most known columns."""
    import openpyxl

    warnings.filterwarnings("ignore", module="openpyxl")  # of styles and the like that it drops
    with _archive(path), path.open("rb") as file:
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        found = []
        for sheet in book.worksheets:
            if reading.sheet == sheet.title or reading.sheet not in book.sheetnames:
                sheet.reset_dimensions()  # some writers misstate them
                rows = (list(map(_text, cells)) for cells in sheet.iter_rows())
                top = list(islice(rows, HEADER_WITHIN_LINES)) or [[]]
                scores = [header_score(cells, reading.known) for cells in top]
                start = scores.index(max(scores))
                found.append((max(scores), sheet.title, start, chain(top[start:], rows)))
        best = max(score for score, *_ in found)
        (_, title, start, table), *others = (item for item in found if item[0] == best)
        if others and any(best):
            raise InputError(
                f"{path}: the sheets '{title}' and '{others[0][1]}' could both be meant. Keep one, "
                "or name a data set's with `subset`."
            )
        places = ((f"{path}, row {n}", cells) for n, cells in enumerate(table, start + 1))
        yield from records_under(places, SHEET, reading.warn)


def _text(cell: Any) -> str:
    """As the sheet shows it, so far as that decides an answer."""
    value, style = cell.value, cell.number_format or ""
    if isinstance(value, date | time | timedelta) or cell.data_type == "e":
        return Unreadable(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    if style.endswith("%"):
        return f"{100 * value:.15g}%"
    return f"{value:.15g}".zfill(len(style) if set(style) == {"0"} else 0)
