"""Opening text files as editors and spreadsheets save them."""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple, TextIO, cast

from charset_normalizer import from_bytes

from fgrpo.errors import InputError
from fgrpo.progress import Reporter

MAX_ROW_CHARACTERS = 2**28
MAX_BLANK_LINES = 2_000_000
UNPACKED_BYTES, UNPACKED_RATIO = 2**28, 200
"""A compressed file may unpack to this many bytes, or to this many times its size."""
# In order of preference. Left to choose, the library misreads one short Western file in five.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "utf_16_le", "utf_16_be"]
# UTF-8 or another script, which must not pass for Windows-1252.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{5}|([\xc2\xc3\xce-\xd1]|\xe2[\x80-\x8b])[\x80-\xbf]")
_SETTING = "set `encoding` (--encoding), as in cp1250, or save it as UTF-8"

Warn = Callable[[str], None]


class Reading(NamedTuple):
    """What a reader is told beside the path."""

    known: Set[str]
    """Columns that the caller knows. They tell a header from a title, and a row from a wrapper."""
    encoding: str | None
    warn: Warn
    sheet: str | None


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


@contextmanager
def open_text(path: Path, reading: Reading) -> Iterator[TextIO]:
    """Line ends become `\\n`."""
    with open_bytes(path) as file:
        encoding = reading.encoding or _detect(file)
        if encoding == "CP1252" and not reading.encoding:
            reading.warn(f"{path} is not UTF-8, and is read as Windows-1252. If wrong, {_SETTING}.")
        file.seek(0)
        try:
            text = io.TextIOWrapper(file, encoding)
        except LookupError:
            raise InputError(f"{encoding!r} is not an encoding, such as cp1250 or gbk.") from None
        try:
            yield text
        except UnicodeError:
            raise InputError(f"{path} is not {encoding} throughout: {_SETTING}.") from None


def check_unpacked(path: Path, size: int) -> None:
    if size > (limit := _most_unpacked(path)):
        raise InputError(
            f"{path} unpacks to over {limit:,} bytes, the limit for a file of its size. If that "
            "is meant, give it uncompressed."
        )


def _most_unpacked(path: Path) -> int:
    return max(UNPACKED_BYTES, UNPACKED_RATIO * path.stat().st_size)


def lines(file: TextIO, path: Path) -> Iterator[str]:
    """Refuses an endless line without holding all of it, and endless blank ones."""
    filled = 0
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise InputError(f"{path}, line {number}: over {MAX_ROW_CHARACTERS:,} characters.")
        if line[:256].strip(" \t\n,;|"):
            filled = number
        elif number - filled > MAX_BLANK_LINES:
            raise InputError(f"{path}, line {filled + 1}: over {MAX_BLANK_LINES:,} blank lines.")
        yield line.lstrip("\ufeff")


def _detect(file: BinaryIO) -> str:
    """From the first block that is not plain ASCII."""
    blocks = iter(lambda: file.read(2**20), b"")
    sample = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
    if b"\0" not in sample and _NOT_WESTERN.search(sample := sample + file.readline(2**20)):
        return "UTF-8"
    matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=2, preemptive_behaviour=False)
    fitting = {name for match in matches for name in match.could_be_from_charset}
    return min(fitting, key=_ENCODINGS.index, default="utf_8").replace("_", "-").upper()
