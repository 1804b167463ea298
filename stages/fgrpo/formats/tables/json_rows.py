"""Rows from JSONL and JSON, whichever the file really is."""

import io
import json
import re
from collections.abc import Iterator, Set
from itertools import chain, islice
from pathlib import Path
from typing import Any

from fgrpo.errors import InputError
from fgrpo.formats.record import MAX_NESTING, Number, Record, make_record, nesting_allowed
from fgrpo.formats.text import Reading, read_lines

MAX_DOCUMENT_CHARACTERS = 2**30
# Half of a surrogate pair, as a tool leaves it when it cuts an emoji in two.
_LONE_SURROGATE = re.compile(
    r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f][0-9a-f]{2}", flags=re.IGNORECASE
)


def read_json(path: Path, reading: Reading) -> Iterator[Record]:
    numbered = enumerate(read_lines(path, reading.encoding), 1)
    content = ((number, line) for number, line in numbered if line.strip())
    if not (head := list(islice(content, 2))):
        return
    by_line = len(head) == 2 or re.search(r"\.(jsonl|ndjson)", path.name.lower())
    if by_line and head[0][1].lstrip()[0] + head[0][1].rstrip()[-1] == "{}":
        for number, line in chain(head, content):
            try:
                yield _row(_parse(line, path, number), f"{path}, line {number}")
            except InputError as error:
                if not reading.leave_out:
                    raise
                reading.leave_out(error)
        return
    whole = io.StringIO()
    for line in read_lines(path, reading.encoding):
        if whole.tell() + len(line) > MAX_DOCUMENT_CHARACTERS:
            raise InputError(f"{path} is over {MAX_DOCUMENT_CHARACTERS:,} characters. Use JSONL.")
        whole.write(line)
    for number, row in enumerate(_rows_of(_parse(whole.getvalue(), path, 1), reading.known), 1):
        yield _row(row, f"{path}, row {number}")


def parse_row(text: str, path: Path) -> Record:
    return _row(_parse(text, path, 1), str(path))


def _rows_of(document: Any, known: Set[str]) -> list[Any]:
    """A list of rows, an object that holds one, or pandas' object of columns."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    values = list(document.values())
    if known.isdisjoint(make_record("", document.items()).fields):
        tables = [v for v in values if isinstance(v, list) and v and isinstance(v[0], dict)]
        if len(tables) == 1:
            return tables[0]
        if all(isinstance(value, dict) for value in values):
            return values
    elif all(isinstance(v, dict) and v.keys() == values[0].keys() for v in values):
        return [{name: column[i] for name, column in document.items()} for i in values[0]]
    elif all(isinstance(v, list) and len(v) == len(values[0]) for v in values):
        return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
    return [document]


def _row(value: Any, place: str) -> Record:
    if not isinstance(value, dict):
        raise InputError(f"{place}: a row must be a JSON object.")
    if not nesting_allowed(value):
        raise InputError(f"{place}: nested more than {MAX_NESTING} deep.")
    return make_record(place, value.items())


def _parse(text: str, path: Path, first_line: int) -> Any:
    if "\\ud" in text or "\\uD" in text:
        text = _LONE_SURROGATE.sub(lambda match: match[1] or "\ufffd", text)
    try:
        return _DECODER.decode(text.rstrip())
    except RecursionError:
        cause = f"nested more than {MAX_NESTING} deep"
    except json.JSONDecodeError as error:
        first_line, cause = first_line + error.lineno - 1, f"not valid JSON ({error.msg})"
    except ValueError as error:
        cause = str(error)
    raise InputError(f"{path}, line {first_line}: {cause}.")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        for key, value in pairs:
            if found[key] != value:
                raise ValueError(f"the key '{key}' has two values")
    return found


_DECODER = json.JSONDecoder(
    parse_int=Number, parse_float=Number, parse_constant=lambda _: None, object_pairs_hook=_object
)
