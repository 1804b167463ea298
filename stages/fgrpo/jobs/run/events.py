"""A job's reports and failures, passed between processes as lines of JSON."""

import errno
import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from fgrpo.errors import InputError, JobError, RestartRanks, describe, full_traceback

T = TypeVar("T")
Event = list[Any]
"""A method of `Reporter` and its arguments, or at the end `done` or one of the `FAILURES`."""
FAILURES = {"refusal": InputError, "restart": RestartRanks, "failure": JobError}
ENDINGS = ("done", *FAILURES)

_PASSING = (errno.ESTALE, errno.EIO, errno.EAGAIN, errno.ETIMEDOUT)
RETRY_SECONDS = (0.1, 1, 2, 4, 8, 15, 30)


@dataclass(frozen=True)
class Relay:
    """A `Reporter` whose reader is another process."""

    post: Callable[[Event], object]

    def note(self, text: str) -> None:
        self.post(["note", text])

    def phase(self, text: str) -> None:
        self.post(["phase", text])

    def progress(self, done: int, total: int | None, figures: Mapping[str, float]) -> None:
        self.post(["progress", done, total, dict(figures)])


def failure_event(error: Exception) -> Event:
    kind = next((kind for kind in FAILURES if isinstance(error, FAILURES[kind])), "failure")
    return [kind, describe(error), full_traceback(error)]


def failure_from(kind: str, message: str, trace: str = "") -> Exception:
    error = FAILURES[kind](message)
    error.add_note(trace)
    return error


@dataclass
class EventFile:
    """A file of events. It has one writer, since two machines' appends can collide."""

    path: Path
    _offset: int = 0

    def post(self, event: Event) -> None:
        with patiently(lambda: self.path.open("a")) as file:
            file.write(json.dumps(event) + "\n")

    def news(self) -> list[Event]:
        """What was posted since the last call."""
        try:
            whole, end, _ = patiently(self._unread).rpartition(b"\n")
        except FileNotFoundError:
            return []
        self._offset += len(whole + end)
        return [json.loads(line) for line in whole.splitlines()]

    def _unread(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self._offset)
            return file.read()


def patiently(access: Callable[[], T]) -> T:
    """Shared storage fails now and then, and works again a moment later."""
    for seconds in RETRY_SECONDS:
        try:
            return access()
        except OSError as error:
            if error.errno not in _PASSING:
                raise
            time.sleep(seconds)
    return access()
