"""Which rows are kept, and why the others are not."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from fgrpo.errors import InputError
from fgrpo.formats.problems import Problem
from fgrpo.formats.record import plain
from fgrpo.grading.grader import Grader
from fgrpo.grading.verdict import Attempt
from fgrpo.prepare.reading import Row
from fgrpo.tasks.columns import ANSWER_COLUMNS, PROBLEM_COLUMNS
from fgrpo.tasks.math.finding import without_dollars
from fgrpo.tasks.registry import TASKS

REASONS = ("duplicate", "conflicting", "too_long", "empty_gold", "empty_problem")
FLAGS = ("failing_gold", "lost_backslash")
# What is left of \frac, \boxed, \times and the like in JSON that has single backslashes.
_LOST_BACKSLASH = re.compile(r"[\x08\x0c][a-z]{2}|\t(imes|ext\{|heta)|\r(ight|ho)")


@dataclass
class Cleaned:
    kept: list[Row]
    dropped: list[tuple[Row, str]] = field(default_factory=list)
    flagged: list[tuple[Row, str]] = field(default_factory=list)
    """The rows that are kept, but are worth a look."""

    @property
    def problems(self) -> list[Problem]:
        return [row.problem for row in self.kept]

    def summary(self) -> dict[str, int]:
        reasons = Counter(reason for _, reason in self.dropped + self.flagged)
        read = {"rows": len(self.kept) + len(self.dropped), "problems": len(self.kept)}
        return read | {why: reasons[why] for why in (*REASONS, *FLAGS)}

    def drop(self, reason: str, rows: Sequence[Row]) -> None:
        gone = set(map(id, rows))
        self.kept = [row for row in self.kept if id(row) not in gone]
        self.dropped += [(row, reason) for row in rows]


def clean(rows: list[Row], source: str) -> Cleaned:
    result = Cleaned(rows)
    result.drop("empty_problem", [row for row in result.kept if not row.problem.prompt])
    result.drop(
        "empty_gold",
        [row for row in result.kept if lacks_gold(row.problem.task, row.problem.answer)],
    )
    repeats = defaultdict(list)
    for row in result.kept:
        repeats[row.content].append(row)
    conflicts = [g for g in repeats.values() if len({_gold(row.problem) for row in g}) > 1]
    result.drop("conflicting", [row for group in conflicts for row in group])
    if (lost := sum(map(len, conflicts))) > max(4, len(rows) / 10):
        one, *_, other = (row.record.place for row in conflicts[0])
        raise InputError(
            f"{lost:,} of {len(rows):,} rows have the prompt of another, and a different gold; "
            f"see {one} and {other}. If other columns tell them apart, put those in the prompt "
            "with prompt_template (--prompt-template)."
        )
    # The smallest id is kept, so that the order of the rows does not decide it.
    kept = {key: min(g, key=lambda row: row.problem.problem_id) for key, g in repeats.items()}
    result.drop("duplicate", [row for row in result.kept if row is not kept[row.content]])

    places: dict[str, str] = {}
    for record, problem, *_ in result.kept:
        if (first := places.setdefault(problem.problem_id, record.place)) is not record.place:
            raise InputError(f"{record.place}: the id {problem.problem_id} is also at {first}.")
    require_problems(result, source)
    return result


def check_golds(result: Cleaned, grader: Grader) -> None:
    """Answers each problem with its own gold, and looks for damaged LaTeX."""
    rows = [row for row in result.kept if TASKS[row.problem.task].latex]
    attempts = [
        Attempt(p.problem_id, p.task, p.answer, "{}", rf"\boxed{{{without_dollars(p.answer)}}}")
        for p in (row.problem for row in rows)
    ]
    verdicts = zip(rows, grader.grade(attempts), strict=True)
    result.flagged += [(row, "failing_gold") for row, verdict in verdicts if not verdict.correct]
    for row in rows:
        raw = (row.record.get(name) for name in (*PROBLEM_COLUMNS, *ANSWER_COLUMNS))
        if any(_LOST_BACKSLASH.search(t) for t in (row.problem.text, *raw) if isinstance(t, str)):
            result.flagged.append((row, "lost_backslash"))


def require_problems(result: Cleaned, source: str) -> None:
    if not result.kept:
        found = ", ".join(f"{name}: {n}" for name, n in result.summary().items() if n)
        raise InputError(
            f"{source} holds no usable problem ({found or 'it has no rows'}). "
            "problem_column and answer_column name the columns to read."
        )


def describe(row: Row, reason: str) -> dict[str, object]:
    """A row as `dropped.jsonl` and `flagged.jsonl` hold it."""
    where = {"place": row.record.place, "reason": reason, "problem_id": row.problem.problem_id}
    return where | {"row": plain(row.record.fields)}


def lacks_gold(task: str, answer: str) -> bool:
    return TASKS[task].needs_answer and not without_dollars(answer).strip()


def _gold(problem: Problem) -> str:
    gold = " ".join(without_dollars(problem.answer).split())
    return f"{gold} {TASKS[problem.task].gold_details(problem.metadata)}"
