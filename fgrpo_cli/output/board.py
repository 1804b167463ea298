"""One view of all the jobs that run at once."""

from collections import Counter, defaultdict
from statistics import fmean
from typing import Self

from rich.console import Group
from rich.text import Text

from fgrpo_cli.output.console import ProgressLine, clock, is_interactive, live_view, say


class Board:
    def __init__(self, jobs: dict[str, tuple[str, float]]) -> None:
        """By name, each job's stage and a guess at its length, in any unit."""
        self._jobs, self._left = jobs, dict(jobs)
        self._lines: dict[str, ProgressLine] = {}
        self._seconds: list[tuple[str, float]] = []
        self._done, self._width = 0, 1
        self.aside = ""
        self._live = live_view(self, transient=True)

    def __enter__(self) -> Self:
        if is_interactive():
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def begin(self, job: str) -> None:
        self.line(job).phase("Starting")

    def line(self, job: str) -> ProgressLine:
        return self._lines.get(job) or self._lines.setdefault(job, ProgressLine(job))

    def end(self, job: str) -> None:
        self._done += 1
        how = "from the cache"
        if line := self._lines.get(job):
            self._seconds.append((job, line.elapsed))
            how = f"done in {clock(line.elapsed)}"
        self.drop(job)
        say(f"{job}: {how}. {self._summary()}")

    def drop(self, job: str) -> None:
        self._lines.pop(job, None)
        del self._left[job]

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
        self._width = max(self._width, len(lines))
        return max([work / self._width, *going.values()])

    def __rich__(self) -> Group:
        lines = list(self._lines.values())
        return Group(Text.assemble((self._summary(), "bold"), " ", self.aside), *lines)

    def _summary(self) -> str:
        text = f"{self._done} of {len(self._jobs)} jobs"
        left = self.seconds_left() if self._left else None
        return f"{text}." if left is None else f"{text}, about {clock(left)} left."
