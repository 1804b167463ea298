"""Tables on stdout, and progress on stderr."""

from enum import StrEnum


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


class Output(StrEnum):
    """The formats of a comparison."""

    TABLE = "table"
    MARKDOWN = "markdown"
    LATEX = "latex"
    CSV = "csv"
    JSON = "json"
