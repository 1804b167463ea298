"""The one way in for users' tables. Rows stream, and numbers in text files stay text."""

import io
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from fgrpo.errors import InputError
from fgrpo.formats.record import Record, column_key, make_record
from fgrpo.formats.tables.delimited import read_delimited
from fgrpo.formats.tables.json_rows import read_json
from fgrpo.formats.tables.zipped import read_inspect_log, read_workbook
from fgrpo.formats.text import Reading, Warn, check_unpacked, open_bytes


def read_records(
    path: Path,
    columns: Iterable[str],
    encoding: str | None = None,
    warn: Warn | None = None,
    sheet: str | None = None,
) -> Iterator[Record]:
    """`columns` are names that the caller knows."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in _READERS:
        raise InputError(f"{path}: the name must end in {', '.join(_READERS)}, or that and .gz.")
    known = {column_key(name) for column in columns for name in (column, column.split(".")[0])}
    return _READERS[suffix](path, Reading(known, encoding, warn or (lambda _: None), sheet))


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
