"""Messages and progress, all on stderr. Text is never read as Rich markup."""

import os
import re
import time
from collections.abc import Mapping
from datetime import timedelta
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from fgrpo.errors import full_traceback

PLAIN_LINE_SECONDS = 10

_stderr = Console(stderr=True, highlight=False)


def literal(text: str, style: str = "") -> Text:
    """Control characters in a user's text must not drive the terminal."""
    return Text(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda m: repr(m[0])[1:-1], text), style)


def say(text: str, style: str = "") -> None:
    _stderr.print(literal(text, style), soft_wrap=True)


def say_error(message: str, error: Exception) -> None:
    if os.environ.get("FGRPO_DEBUG", "0") not in ("", "0"):
        say(full_traceback(error))
    say(f"Error: {message}", "red")


class ConsoleReporter:
    """A live bar on a terminal, and a plain line every few seconds anywhere else."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._live = Live(console=_stderr, refresh_per_second=4, redirect_stdout=False)
        self._first: tuple[float, int] | None = None
        self._printed_at = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def note(self, text: str) -> None:
        say(f"{self._title}: {text}")

    def phase(self, text: str) -> None:
        self.note(f"{text}.")

    def progress(self, done: int, total: int | None, figures: Mapping[str, float]) -> None:
        now = time.monotonic()
        if self._first is None:
            self._first, self._printed_at = (now, done), now
        began, done_before = self._first
        count = f"{done:,}" if total is None else f"{done:,}/{total:,}"
        if done == total:
            count += f" in {_clock(now - began)}"
        elif total and done > done_before:
            count += f", {_clock((now - began) / (done - done_before) * (total - done))} left"
        details = "  ".join(_figure(name, value) for name, value in figures.items())
        if _stderr.is_terminal and not _stderr.is_dumb_terminal:
            bar = Table.grid(padding=(0, 1))
            bar.add_row(literal(self._title, "bold"), ProgressBar(total, done, width=20), count)
            self._live.update(Group(bar, Text(f"  {details}")) if details else bar)
            self._live.start()
        elif done == total or now - self._printed_at >= PLAIN_LINE_SECONDS:
            self.note(f"{count}  {details}".rstrip())
            self._printed_at = now


def _figure(name: str, value: float) -> str:
    return f"{name.replace('_', ' ')} {value:,.{0 if name == 'tokens/s' else 3}f}"


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
