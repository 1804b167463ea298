"""What users' code prints, on its way from a grading process to the job's log and back.

Calls overlap, so each line starts with its call's id. `ID> MARK 'excerpt'` names a response that
the call was given, and `ID| text` is a line that it printed.
"""

import io
import os
import secrets
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from threading import Lock, Thread
from typing import IO

from fgrpo.errors import without_key
from fgrpo.files import digest

LOG_VARIABLE = "FGRPO_JOB_LOG"
"""Names the running job's log. Without it, what is printed goes to stderr."""
_EXCERPT = 60

Said = tuple[str, str]
"""A question, and a response to it."""


@dataclass
class _Call:
    responses: Sequence[Said]
    id: str = ""
    rest: str = ""
    """The line that it has begun."""


_call: ContextVar[_Call | None] = ContextVar("call", default=None)


class LabelledOutput(io.TextIOWrapper):
    """A stdout that says which call each line is from."""

    def __init__(self) -> None:
        super().__init__(sys.stderr.buffer, "utf-8", "backslashreplace", line_buffering=True)
        self._lock = Lock()

    def write(self, text: str) -> int:
        shown = text
        if call := _call.get():
            *lines, call.rest = (call.rest + text).split("\n")
            shown = ""
            if lines and not call.id:
                call.id = secrets.token_hex(4)
                for said in call.responses:
                    shown += f"{call.id}> {_mark(said)} {without_key(said[1])[:_EXCERPT]!r}\n"
            shown += "".join(f"{call.id}| {line}\n" for line in lines)
        with self._lock:
            super().write(shown)
        return len(text)


@contextmanager
def labelled(responses: Sequence[Said]) -> Iterator[None]:
    """What this thread, or a coroutine of it, prints in the block is about these responses."""
    token = _call.set(call := _Call(responses))
    try:
        yield
    finally:
        if call.rest:
            print()
        _call.reset(token)


def pass_on(pipe: IO[bytes]) -> Thread:
    """Copies a process's output to the job's log, without the API key, until the pipe closes."""
    log = os.environ.get(LOG_VARIABLE)

    def copy() -> None:
        with pipe:
            for line in pipe:
                text = without_key(line.decode(errors="replace"))
                with suppress(OSError):  # a full disk must not block the process that prints
                    if log:
                        with Path(log).open("a", encoding="utf-8") as file:
                            file.write(text)
                    else:
                        sys.stderr.write(text)

    (thread := Thread(target=copy, daemon=True)).start()
    return thread


def printed_for(said: Said, log: Path) -> list[str]:
    """The lines of the last call that was given this response."""
    header, call, found = f"> {_mark(said)} ", None, list[str]()
    with log.open(encoding="utf-8", errors="replace", newline="\n") as file:
        for line in file:
            if line.startswith(header, 8):
                call, found = f"{line[:8]}| ", []
            elif call and line.startswith(call):
                found.append(line.removeprefix(call).removesuffix("\n"))
    return found


def _mark(said: Said) -> str:
    return digest(ascii(said))[:12]
