"""Messages and progress, all on stderr. Text is never read as Rich markup."""

import os
import re
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from fgrpo.errors import full_traceback
from fgrpo.progress import PLAIN_LINE_SECONDS, describe_figures

_stderr = Console(stderr=True, highlight=False)


def literal(text: str, style: str = "") -> Text:
    """Control characters in a user's text must not drive the terminal."""
    return Text(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda m: repr(m[0])[1:-1], text), style)


def say(text: str, style: str = "") -> None:
    _stderr.print(literal(text, style), soft_wrap=True)


def say_error(text: str, error: Exception) -> None:
    if os.environ.get("FGRPO_DEBUG", "0") not in ("", "0"):
        say(full_traceback(error))
    say(f"Error: {text}", "red")


def is_interactive() -> bool:
    return _stderr.is_terminal and not _stderr.is_dumb_terminal


def live_view(view: RenderableType, transient: bool = False) -> Live:
    return Live(
        view, console=_stderr, refresh_per_second=4, transient=transient, redirect_stdout=False
    )


def waiting(text: str) -> AbstractContextManager[object]:
    """A spinner on a terminal, which leaves nothing behind."""
    return _stderr.status(literal(text)) if is_interactive() else nullcontext()


class ProgressLine:
    """A job's bar, for a live view. Without a terminal, it prints a line every few seconds."""

    def __init__(self, title: str) -> None:
        self._title, self._plain = title, not is_interactive()
        self._began = self._printed_at = time.monotonic()
        self._first: tuple[float, int] | None = None
        self._last: tuple[float, int, int | None] = (self._began, 0, None)
        self._details, self._phase, self._phase_began = "", "", self._began
        self._said: set[str] = set()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    @property
    def left(self) -> float | None:
        (began, before), (at, done, total) = self._first or (0, 0), self._last
        return (at - began) / (done - before) * (total - done) if total and done > before else None

    def note(self, text: str) -> None:
        say(f"{self._title}: {text}")

    def phase(self, text: str, aloud: bool = True) -> None:
        self._phase, self._phase_began = text, time.monotonic()
        if self._plain and aloud and text not in self._said:
            self._said.add(text)
            self.note(f"{text}.")

    def progress(self, done: int, total: int | None, figures: Mapping[str, float]) -> None:
        now = time.monotonic()
        if self._first is None or (done <= self._last[1] and done != total):  # it begins or resumes
            self._first, self._printed_at = (now, done), now
        self._last, self._phase = (now, done, total), ""
        self._details = describe_figures(figures)
        if self._plain and (done == total or now - self._printed_at >= PLAIN_LINE_SECONDS):
            self.note(f"{self._count()}  {self._details}".rstrip())
            self._printed_at = now

    def __rich__(self) -> Group:
        _, done, total = self._last
        waited = clock(time.monotonic() - self._phase_began)
        state = [self._count()] if self._first else []
        state += [f"{self._phase}, {waited}"] if self._phase else []
        bar = Table.grid(padding=(0, 1))
        bar.add_row(
            literal(self._title, "bold"),
            ProgressBar(total, done, width=20),
            literal("  ".join(state)),
        )
        return Group(bar, literal(f"  {self._details}")) if self._details else Group(bar)

    def _count(self) -> str:
        at, done, total = self._last
        count = f"{done:,}" if total is None else f"{done:,}/{total:,}"
        if done == total and self._first:
            return f"{count} in {clock(at - self._first[0])}"
        return count if (left := self.left) is None else f"{count}, {clock(left)} left"


class ConsoleReporter(ProgressLine):
    """A job that has the terminal to itself, while the `with` block lasts."""

    def __init__(self, title: str) -> None:
        super().__init__(title)
        self._live, self._plain = live_view(self), True

    def __enter__(self) -> Self:
        self._plain = not is_interactive()
        return self

    def __exit__(self, *_: object) -> None:
        self._phase = ""
        self._live.stop()

    def phase(self, text: str, aloud: bool = True) -> None:
        super().phase(text, aloud)
        self._show()

    def progress(self, done: int, total: int | None, figures: Mapping[str, float]) -> None:
        super().progress(done, total, figures)
        self._show()

    def _show(self) -> None:
        if not self._plain:
            self._live.start()


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """vLLM and gloo would print among the results."""
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)
