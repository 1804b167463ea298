"""A user's Jinja template, filled in from a row's columns."""

import re
from functools import cache
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateSyntaxError, UndefinedError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from fgrpo.errors import InputError
from fgrpo.formats.record import Record, plain, unpacked

_JINJA = ImmutableSandboxedEnvironment(
    undefined=StrictUndefined,
    keep_trailing_newline=True,
    finalize=lambda value: "" if value is None else value,
)
# A row must always give the same prompt.
del _JINJA.filters["random"], _JINJA.globals["lipsum"]
_NUMBERS = re.compile(r"\[\s*-?\d+(\.\d+)?([,\s]+-?\d+(\.\d+)?)*\s*\]")


class _Cell(list[Any]):
    """A list in a table's cell. It can be looped over, and prints as it was written."""

    def __init__(self, items: list[Any], text: str) -> None:
        super().__init__(items)
        self._text = text

    def __str__(self) -> str:
        return self._text


@cache
def compiled(source: str) -> tuple[Template, frozenset[str]]:
    """The template, and the names that it takes from a row."""
    try:
        template = _JINJA.from_string(source)
    except TemplateSyntaxError as error:
        raise InputError(f"line {error.lineno} is not valid Jinja: {error.message}") from None
    if not (names := frozenset(meta.find_undeclared_variables(_JINJA.parse(source)))):
        raise InputError("it uses no column. Write one in double braces, as in {{ question }}")
    return template, names


def render(source: str, record: Record) -> str:
    """The template filled in from a row, or nothing if every column that it uses is empty."""
    template, names = compiled(source)
    values = {name: _value(record, name) for name in names if record.has(name)}
    try:
        text = template.render(values)
    except Exception as error:  # a template can raise whatever Python can
        columns = f" The row has: {', '.join(record.fields)}." * isinstance(error, UndefinedError)
        raise InputError(f"{record.place}: prompt_template: {error}.{columns}") from None
    return text if any(v is not None and str(v).strip() for v in values.values()) else ""


def _value(record: Record, name: str) -> Any:
    value = record.get(name)
    if not (record.delimiter and isinstance(value, str)):
        return plain(value)
    record.text(name)  # refuses what a spreadsheet has turned into a date
    items = re.findall(r"[-\d.]+", value) if _NUMBERS.fullmatch(value) else unpacked(value)
    return _Cell(items, value) if isinstance(items, list) else items
