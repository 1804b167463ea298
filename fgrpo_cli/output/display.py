"""What a command on a workspace shows: its messages, estimates, and the jobs that run at once."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from statistics import fmean
from typing import Any

import typer
from rich.console import Group
from rich.text import Text

from fgrpo.jobs.check.findings import amount, size
from fgrpo.progress import Display, JobsView
from fgrpo_cli.output import Format, console
from fgrpo_cli.output.console import ProgressLine, clock, is_interactive, live_view, say
from fgrpo_cli.output.tables import print_rows


class Terminal(Display):
    say, failure = staticmethod(say), staticmethod(console.say_error)
    waiting, reporter = staticmethod(console.waiting), staticmethod(console.ConsoleReporter)

    def confirm(self, question: str) -> bool:
        with suppress(typer.Abort):  # Ctrl-C
            return sys.stdin.isatty() and typer.confirm(question, err=True)
        return False

    def estimates(self, rows: Sequence[Any]) -> None:
        with redirect_stdout(sys.stderr):
            print_estimates(rows)

    @contextmanager
    def jobs(self, lengths: Mapping[str, tuple[str, float]]) -> Iterator[JobsView]:
        live = live_view(view := RunningJobs(lengths), transient=True)
        if is_interactive():
            live.start()
        try:
            yield view
        finally:
            live.stop()


def print_estimates(estimates: Sequence[Any]) -> None:
    """Prints a line for each training job, and one for each other stage."""

    def line(label: str, rows: Sequence[Any]) -> dict[str, str]:
        def cell(name: str, join: Callable[[list[int]], int], show: Callable[[float], str]) -> str:
            values = [getattr(row, name) for row in rows]
            total = join([value or 0 for value in values])
            return " + ".join([show(total)] * bool(total) + ["?"] * (None in values))

        return {
            "job": label,
            "samples": cell("samples", sum, amount),
            "tokens": cell("tokens", sum, amount),
            "memory a device": cell("memory", max, size),
            "disk": cell("disk", sum, size),
        }

    groups = defaultdict(list)
    for row in estimates:
        groups[row.job if row.job.startswith("train@") else row.job.partition("@")[0]].append(row)
    lines = [
        line(rows[0].job if len(rows) == 1 else f"{name} × {len(rows)}", rows)
        for name, rows in groups.items()
    ]
    print_rows([*lines, line("all", estimates)], Format.TABLE)
    say("Estimates, with every response at max_new_tokens. Disk includes DVC's copy.")


class RunningJobs:
    """A progress line for each job, under one that says how much is left."""

    def __init__(self, jobs: Mapping[str, tuple[str, float]]) -> None:
        self._jobs, self._left = jobs, dict(jobs)
        self._lines: dict[str, ProgressLine] = {}
        self._seconds: list[tuple[str, float]] = []
        self._done, self._width = 0, 1
        self._aside = ""

    def __call__(self, job: str, event: str, /, *values: Any) -> None:
        if event == "aside":
            (self._aside,) = values
        elif event in ("end", "drop"):
            line, _ = self._lines.pop(job, None), self._left.pop(job)
            if event == "end":
                self._done += 1
                self._seconds += [(job, line.elapsed)] if line else []
                how = f"done in {clock(line.elapsed)}" if line else "from the cache"
                say(f"{job}: {how}. {self._summary()}")
        else:
            getattr(self._lines.setdefault(job, ProgressLine(job)), event)(*values)
            # Not all lines: many finished jobs may be waiting to be stored.
            self._width = max(self._width, sum(bool(line.left) for line in self._lines.values()))

    def seconds_left(self) -> float | None:
        """Jobs to come take as long as their stage's so far, and as many run at once as have."""
        lines, waiting = dict(self._lines), dict(self._left)  # Rich draws from another thread
        going = {job: left for job, line in lines.items() if (left := line.left) is not None}
        timed = [*self._seconds, *((job, lines[job].elapsed + going[job]) for job in going)]
        by_stage = defaultdict(list)
        for job, seconds in timed:
            by_stage[self._jobs[job][0]].append(seconds)
        known = [*waiting.values(), *(self._jobs[job] for job, _ in timed)]
        longest, its_guess = max(known, key=lambda pair: pair[1], default=("", 0))
        if longest not in by_stage:
            return None
        unit = fmean(by_stage[longest]) / its_guess
        work = sum(going.values())
        for (stage, guess), count in Counter(waiting[j] for j in waiting if j not in going).items():
            work += count * (fmean(by_stage[stage]) if stage in by_stage else unit * guess)
        return max([work / self._width, *going.values()])

    def __rich__(self) -> Group:
        lines = list(self._lines.values())
        return Group(Text.assemble((self._summary(), "bold"), " ", self._aside), *lines)

    def _summary(self) -> str:
        text = f"{self._done} of {len(self._jobs)} jobs"
        left = self.seconds_left() if self._left else None
        return f"{text}." if left is None else f"{text}, about {clock(left)} left."
