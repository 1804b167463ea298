"""How the library tells its caller what it is doing."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol

_log = logging.getLogger("fgrpo")


class Reporter(Protocol):
    def note(self, text: str) -> None:
        """Something that the user should read once."""

    def phase(self, text: str) -> None:
        """What is going on, such as "Loading the model", until the next phase or progress."""

    def progress(self, done: int, total: int | None, figures: Mapping[str, float]) -> None:
        """Called once before work starts or resumes, and after each piece of it."""


class JobsView(Protocol):
    def __call__(self, job: str, event: str, /, *values: Any) -> None:
        """Hears of a job: `end`, `drop`, `aside`, or a method of `Reporter`."""


class _Logged:
    def note(self, text: str) -> None:
        _log.info(text)

    phase = note

    def progress(self, done: int, total: int | None, figures: Mapping[str, float]) -> None:
        _log.debug("%s of %s", done, total)


class Display:
    """Where a command on a workspace talks. This one logs; the command line's draws."""

    def say(self, text: str, style: str = "") -> None:
        _log.log(logging.WARNING if style else logging.INFO, text)

    def failure(self, text: str, error: Exception) -> None:
        _log.error(text)

    def confirm(self, question: str) -> bool:
        return False

    def estimates(self, rows: Sequence[Any]) -> None:
        """Shows what the jobs to come will cost."""

    def reporter(self, title: str) -> AbstractContextManager[Reporter]:
        """Follows one job that runs in this process."""
        return nullcontext(_Logged())

    def waiting(self, text: str) -> AbstractContextManager[object]:
        return nullcontext()

    @contextmanager
    def jobs(self, lengths: Mapping[str, tuple[str, float]]) -> Iterator[JobsView]:
        """Follows jobs that run at once. `lengths` has each one's stage and a guess at its time."""
        yield lambda job, event, *values: _log.info("%s: %s", job, values[0] if values else event)
