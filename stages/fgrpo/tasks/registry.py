"""The table of tasks. A new task is one file and one entry here."""

from fgrpo.errors import InputError, suggest
from fgrpo.formats.record import Record
from fgrpo.tasks import (
    choice,
    code,
    countdown,
    custom,
    environment,
    gym,
    ifeval,
    math,
    maze,
    synlogic,
)
from fgrpo.tasks.columns import ANSWER_COLUMNS, PROBLEM_COLUMNS, SOLUTION
from fgrpo.tasks.task import Task


class _Tasks(dict[str, Task]):
    def __missing__(self, name: str) -> Task:
        raise InputError(f"There is no task called '{name}'. {suggest(name, self)}")


TASKS = _Tasks(
    math=math.TASK,
    choice=choice.TASK,
    ifeval=ifeval.TASK,
    synlogic=synlogic.TASK,
    code=code.TASK,
    custom=custom.TASK,
    maze=maze.TASK,
    countdown=countdown.TASK,
    reasoning_gym=gym.TASK,
    environment=environment.TASK,
)
_OWN_COLUMNS = (column for task in TASKS.values() for column in task.columns)
KNOWN_COLUMNS = (*PROBLEM_COLUMNS, *ANSWER_COLUMNS, SOLUTION, *_OWN_COLUMNS, "problem_id")


def detect_task(record: Record, answer_column: str | None = None) -> str:
    if isinstance(named := record.get("task"), str) and named in TASKS:
        return named
    golds = map(record.get, [answer_column] if answer_column else ANSWER_COLUMNS)
    other = "choice" if any(map(choice.letter_in, golds)) else "math"
    return next((name for name, task in TASKS.items() if task.recognises(record)), other)


def grader_version(task: str | None) -> int:
    """The version of a task's grader, or the highest of all where rows may be of any task."""
    if task in (None, "custom"):  # beside a reward, a prepared file keeps its rows' own tasks
        return max(known.version for known in TASKS.values())
    return TASKS[task].version
