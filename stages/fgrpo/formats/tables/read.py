"""The one way in for users' tables. Rows stream, and numbers in text files stay text."""

import io
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import date, time, timedelta
from itertools import chain, islice
from pathlib import Path
from typing import Any

from fgrpo.errors import InputError
from fgrpo.formats.record import Record, Unreadable, column_key, make_record
from fgrpo.formats.tables.delimited import (
    HEADER_WITHIN_LINES,
    SHEET,
    header_score,
    read_delimited,
    records_under,
)
from fgrpo.formats.tables.json_rows import parse_row, read_json
from fgrpo.formats.text import MAX_ROW_CHARACTERS, Reading, Warn, check_unpacked, open_bytes

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile  # inspect_ai compresses with Zstandard


def read_records(
    path: Path,
    columns: Iterable[str],
    encoding: str | None = None,
    warn: Warn | None = None,
    sheet: str | None = None,
    leave_out: Callable[[InputError], None] | None = None,
) -> Iterator[Record]:
    """A file's rows. `columns` are names that the caller knows, which help to find the header."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in _READERS:
        raise InputError(f"{path}: the name must end in {', '.join(_READERS)}, or that and .gz.")
    known = {column_key(name) for column in columns for name in (column, column.split(".")[0])}
    reading = Reading(known, encoding, warn or (lambda _: None), sheet, leave_out)
    return _READERS[suffix](path, reading)


def _read_parquet(path: Path, _: Reading) -> Iterator[Record]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with open_bytes(path) as file:
        try:
            # Parquet is read out of order, which a gzip stream cannot do quickly.
            source = file if isinstance(file, io.BufferedReader) else io.BytesIO(file.read())
            table = pq.ParquetFile(source, pre_buffer=False, buffer_size=2**20)
            groups = map(table.metadata.row_group, range(table.num_row_groups))
            check_unpacked(path, sum(max(g.total_byte_size, g.num_rows) for g in groups))
            # As text, or a float32 would gain digits that were never written.
            fields = (
                f.with_type(pa.string()) if f.type == pa.float32() else f
                for f in table.schema_arrow
            )
            schema = pa.schema(fields)
            rows = (
                row for batch in table.iter_batches(256) for row in batch.cast(schema).to_pylist()
            )
            for number, row in enumerate(rows, 1):
                yield make_record(f"{path}, row {number}", row.items())
        except (pa.ArrowException, UnicodeError) as error:
            raise InputError(f"Cannot read {path} as Parquet: {error}") from None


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
    """A cell's text as the sheet shows it, so far as that decides an answer."""
    value, style = cell.value, cell.number_format or ""
    if isinstance(value, date | time | timedelta) or cell.data_type == "e":
        return Unreadable(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    if style.endswith("%"):
        return f"{100 * value:.15g}%"
    return f"{value:.15g}".zfill(len(style) if set(style) == {"0"} else 0)


_READERS: dict[str, Callable[[Path, Reading], Iterator[Record]]] = {
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".json": read_json,
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".parquet": _read_parquet,
    ".xlsx": read_workbook,
    ".eval": read_inspect_log,
}
