"""One row of a user's table."""

import ast
import io
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from tokenize import STRING, TokenError, generate_tokens
from typing import Any, NamedTuple

from fgrpo.errors import InputError

MAX_NESTING = 100


class Number(str):
    """A JSON number as it was written, so that 1.50 stays 1.50."""


class Unreadable(str):
    """A date or an error in a spreadsheet's cell. It matters only if that cell is needed."""


class Record(NamedTuple):
    place: str
    fields: dict[str, Any]
    """The values, by the `column_key` of their column."""
    delimiter: str = ""
    """The delimiter, if the row comes from a table in which every cell is text."""
    names: Mapping[str, str] = {}
    """Each column's own spelling, where that differs from its key."""

    def as_written(self) -> dict[str, Any]:
        """The fields under the columns' own names, as a user's code expects them."""
        return {self.names.get(key, key): value for key, value in self.fields.items()}

    def get(self, path: str) -> Any:
        """A column, or with dots a part of one. None if there is none."""
        if (key := column_key(path)) in self.fields:
            return self.fields[key]
        if "." not in path:
            return None
        column, *parts = path.split(".")
        value = self.fields.get(column_key(column))
        for part in parts:
            value = unpacked(value)
            value = value.get(part) if isinstance(value, dict) else None
        return value

    def has(self, path: str) -> bool:
        if column_key(path) in self.fields:
            return True
        if "." not in path:
            return False
        parent, _, last = path.rpartition(".")
        return last in self.mapping(parent)

    def first_of(self, paths: Iterable[str]) -> str | None:
        """The first of these columns that the row has."""
        return next(filter(self.has, paths), None)

    def mapping(self, path: str) -> dict[str, Any]:
        """A column's struct. Any other value counts as an empty one."""
        value = unpacked(self.get(path))
        return value if isinstance(value, dict) else {}

    def text(self, path: str) -> str:
        return as_text(self.get(path), f"{self.place}: '{path}'")

    def name(self, path: str) -> str:
        """A text that is looked up, in one spelling whether or not its accents stand apart."""
        return unicodedata.normalize("NFC", self.text(path))

    def require(self, paths: Sequence[str], advice: str = "") -> list[str]:
        """The columns among `paths` that the row has. It is an error if there is none."""
        if found := [path for path in paths if self.has(path)]:
            return found
        raise InputError(
            f"{self.place}: no column called {' or '.join(paths)}. "
            f"It has: {', '.join(self.fields) or 'none'}. {advice}".rstrip()
        )


def make_record(place: str, pairs: Iterable[tuple[str, Any]], delimiter: str = "") -> Record:
    fields, names = dict[str, Any](), dict[str, str]()
    for column, value in pairs:
        key = column_key(column)
        if key in fields and fields[key] != value:
            raise InputError(f"{place}: two different columns are called '{key}'.")
        if key:
            fields[key] = value
            if key != column:
                names[key] = column.strip()
    return Record(place, fields, delimiter, names)


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.replace("\ufeff", "").strip().lower())


def as_text(value: Any, what: str) -> str:
    if isinstance(value, list | dict | bytes):
        raise InputError(f"{what} must be text or a number.")
    if isinstance(value, Unreadable):
        raise InputError(
            f"{what} is {value}: an error, or a date such as a spreadsheet makes of 1/2. "
            "Format the cell as text, and enter it again."
        )
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(value).replace("\r\n", "\n").strip()


def unpacked(value: Any) -> Any:
    """A list or struct that a CSV cell holds as JSON or as Python's repr. `[1, 2]` stays text."""
    if isinstance(value, str) and re.match(r"""\s*(\[\s*\{|[\[{]\s*['"])""", value):
        for parse in (json.loads, _from_repr):
            with suppress(
                ValueError, SyntaxError, TypeError, RecursionError, MemoryError, TokenError
            ):
                if isinstance(found := parse(value.strip()), list | dict):
                    return found if nesting_allowed(found) else value
    return value


def _from_repr(text: str) -> Any:
    """Parses a repr. NumPy prints no commas, and Python would join `['12' '13']` into one."""
    pieces, ended = [], False
    for token in generate_tokens(io.StringIO(text).readline):
        if token.string.strip():
            is_text = token.type == STRING
            pieces += [","] if ended and (is_text or token.string == "{") else []
            pieces.append(token.string)
            ended = is_text or token.string == "}"
    return ast.literal_eval(" ".join(pieces))


def nesting_allowed(value: dict[Any, Any] | list[Any]) -> bool:
    holders: list[Any] = [value]
    for _ in range(MAX_NESTING):
        parts = (part for h in holders for part in (h.values() if isinstance(h, dict) else h))
        if not (holders := [part for part in parts if isinstance(part, (dict, list))]):
            return True
    return False


def plain(value: Any) -> Any:
    """A value as JSON can hold it, with numbers as numbers again."""
    if isinstance(value, Number):
        value = float(value) if len(value) > 1000 or re.search("[.eE]", value) else int(value)
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)
