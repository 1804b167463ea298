"""Opening a user's file, and turning its bytes into lines of text."""

import codecs
import gzip
import io
import zlib
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from fgrpo.errors import InputError
from fgrpo.progress import Reporter

MAX_ROW_CHARACTERS = 2**28
MAX_BLANK_LINES = 2_000_000
UNPACKED_BYTES, UNPACKED_RATIO = 2**28, 200
"""A compressed file may unpack to this many bytes, or to this many times its size."""
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "UTF-8",
    codecs.BOM_UTF32_LE: "UTF-32",  # before UTF-16's mark, with which it begins
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
}
_UNDECODED = "\udcff"
"""Stands in for bytes that do not fit, so that their line is known. No valid text holds it."""
codecs.register_error("fgrpo", lambda error: (_UNDECODED, cast(UnicodeDecodeError, error).end))

Warn = Callable[[str], None]


class EncodingError(InputError):
    """A file's bytes are not text in the encoding that it was read with."""


class Reading(NamedTuple):
    """What a reader is told beside the path."""

    known: Set[str]
    """Columns that the caller knows. They tell a header from a title, and a row from a wrapper."""
    encoding: str | None
    warn: Warn
    sheet: str | None
    leave_out: Callable[[InputError], None] | None
    """Takes the error of a line that is not a JSON object, which is otherwise raised."""


def warner(report: Reporter) -> Warn:
    return lambda text: report.note(f"Warning: {text}")


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Unzips a gzipped file, whatever its name."""
    try:
        with path.open("rb") as file:
            if file.peek(2)[:2] != b"\x1f\x8b":
                yield file
                return
            unzipped = gzip.GzipFile(fileobj=file)
            check_unpacked(path, unzipped.seek(_most_unpacked(path) + 1))
            unzipped.seek(0)
            yield cast(BinaryIO, unzipped)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", "") or error
        raise InputError(f"Cannot read {path}: {cause}.") from None


def read_lines(path: Path, encoding: str | None) -> Iterator[str]:
    """A file's lines, decoded as its byte-order mark says, or else as `encoding` or UTF-8."""
    with open_bytes(path) as file:
        start, _ = file.read(4), file.seek(0)
        marked = (name for mark, name in _BYTE_ORDER_MARKS.items() if start.startswith(mark))
        encoding = next(marked, encoding or "UTF-8")
        try:
            for number, line in _limited(io.TextIOWrapper(file, encoding, "fgrpo"), path):
                if _UNDECODED in line or (number == 1 and "\0" in line):
                    raise EncodingError(
                        f"{path}, line {number}: this is not {encoding} text. Set `encoding` "
                        "(--encoding), as in cp1252 for Windows in the West, or save it as UTF-8."
                    )
                yield line.lstrip("\ufeff")  # joined files have a mark each
        except (LookupError, UnicodeError) as error:
            raise InputError(f"Cannot read {path} with --encoding {encoding}: {error}.") from None


def check_unpacked(path: Path, size: int) -> None:
    if size > (limit := _most_unpacked(path)):
        raise InputError(
            f"{path} unpacks to over {limit:,} bytes, the limit for a file of its size. If that "
            "is meant, give it uncompressed."
        )


def _most_unpacked(path: Path) -> int:
    return max(UNPACKED_BYTES, UNPACKED_RATIO * path.stat().st_size)


def _limited(file: io.TextIOBase, path: Path) -> Iterator[tuple[int, str]]:
    """Numbers the lines. Refuses an endless one without holding it, and endless blank ones."""
    filled = 0
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise InputError(f"{path}, line {number}: over {MAX_ROW_CHARACTERS:,} characters.")
        if line[:256].strip(" \t\n,;|"):
            filled = number
        elif number - filled > MAX_BLANK_LINES:
            raise InputError(f"{path}, line {filled + 1}: over {MAX_BLANK_LINES:,} blank lines.")
        yield number, line
