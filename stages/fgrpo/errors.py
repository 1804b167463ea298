"""Failures whose message is written for the user."""

import errno
import os
import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from typing import Any
from urllib.parse import quote

API_KEY_VARIABLE = "FGRPO_API_KEY"


class InputError(ValueError):
    """A setting, name or file that the user has to correct."""


class JobError(RuntimeError):
    """A job could not finish."""


class DryRunEnded(Exception):
    """A dry run has said what it would do, and the command is to end there."""


class RestartRanks(JobError):
    """A rank has noted how to do better, and all must start again from the last checkpoint."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or all of them if none is near."""
    names = list(valid)
    qualified = [known for known in names if known.endswith(f".{name}")]
    if near := qualified or get_close_matches(name.lower(), names, n=1):
        return f"Did you mean '{near[0]}'?"
    return f"Valid names: {', '.join(names) or 'none'}."


def import_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}. In fgrpo's checkout, run: pip install '.[{extra}]'"
        ) from None


def without_key(text: str) -> str:
    """The text with `[key]` in place of the API key, also where that is escaped."""
    if key := os.environ.get(API_KEY_VARIABLE, "").strip():
        forms = sorted({key, repr(key)[1:-1], quote(key), quote(key, safe="")}, reverse=True)
        return re.sub("|".join(map(re.escape, forms)), "[key]", text)
    return text


def describe(error: Exception) -> str:
    known = isinstance(error, InputError | JobError | OSError)
    return without_key(str(error) if known else f"Unexpected {type(error).__name__}: {error}")


def full_traceback(error: BaseException) -> str:
    """An error's traceback, with the causes that `raise ... from None` keeps from users."""
    link: BaseException | None = error
    while link:
        link.__suppress_context__, link = False, link.__context__
    return without_key("".join(traceback.format_exception(error)))


@contextmanager
def explained(memory_advice: str = "Use a machine with more.") -> Iterator[None]:
    """Gives a next step for the failures that libraries raise as errors of their own."""
    try:
        yield
    except (InputError, JobError):
        raise
    except Exception as error:
        on_device = getattr(sys.modules.get("torch"), "OutOfMemoryError", MemoryError)
        if isinstance(error, (MemoryError, on_device)) or _errno(error) == errno.ENOMEM:
            raise JobError(f"Out of memory. {memory_advice}") from error
        if _errno(error) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise JobError("The disk is full. Free some space; `fgrpo clean` may help.") from error
        raise


def _errno(error: Exception) -> int | None:
    """Rust libraries and torch's CPU allocator have no type for it, and end on the number."""
    if isinstance(error, OSError) and error.errno:
        return error.errno
    library = type(error).__module__.partition(".")[0]
    native = type(error) in (OSError, RuntimeError) or library in ("polars", "safetensors")
    found = re.search(r"(?:\(os error |CPUAllocator: .* Error code )(\d+)", str(error))
    return int(found[1]) if native and found else None
