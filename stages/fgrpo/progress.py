"""How the library tells its caller what it is doing."""

import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Protocol

PLAIN_LINE_SECONDS = 10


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


@dataclass
class _Printed:
    """Follows a job in plain lines."""

    title: str
    _printed_at: float = field(default_factory=time.monotonic)

    def note(self, text: str) -> None:
        print(f"{self.title}: {text}", file=sys.stderr)

    def phase(self, text: str, aloud: bool = True) -> None:
        if aloud:
            self.note(text)

    def progress(self, done: int, total: int | None, figures: Mapping[str, float]) -> None:
        if time.monotonic() - self._printed_at >= PLAIN_LINE_SECONDS:
            self._printed_at = time.monotonic()
            count = f"{done:,}/{total:,}" if total else f"{done:,}"
            self.note(f"{count}  {describe_figures(figures)}".rstrip())


def describe_figures(figures: Mapping[str, float]) -> str:
    return "  ".join(
        f"{name.replace('_', ' ')} {value:,.{0 if name == 'tokens/s' else 3}f}"
        for name, value in figures.items()
    )


class Display:
    """Where a command talks. This one prints to stderr; the command line's draws."""

    def say(self, text: str, style: str = "") -> None:
        print(text, file=sys.stderr)

    def failure(self, text: str, error: Exception) -> None:
        self.say(f"Error: {text}")

    def confirm(self, question: str) -> bool:
        return False

    def estimates(self, rows: Sequence[Any]) -> None:
        """Shows what the jobs to come will cost."""

    def reporter(self, title: str) -> AbstractContextManager[Reporter]:
        """Follows one job that runs in this process."""
        return nullcontext(_Printed(title))

    def waiting(self, text: str) -> AbstractContextManager[object]:
        return nullcontext()

    @contextmanager
    def jobs(self, lengths: Mapping[str, tuple[str, float]]) -> Iterator[JobsView]:
        """Follows jobs that run at once. `lengths` has each one's stage and a guess at its time."""
        lines = {job: _Printed(job) for job in lengths}

        def hear(job: str, event: str, /, *values: Any) -> None:
            if event == "end":
                lines[job].note("done.")
            elif event not in ("drop", "aside"):
                getattr(lines[job], event)(*values)

        yield hear
