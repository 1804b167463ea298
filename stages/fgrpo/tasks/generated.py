"""Rows from a task's generator: distinct, and of one split."""

from collections.abc import Iterator

from fgrpo.config.data import MAX_GENERATED, ProblemSettings
from fgrpo.errors import InputError
from fgrpo.formats.problems import text_hash
from fgrpo.formats.record import Record, make_record
from fgrpo.tasks.registry import TASKS

_TEST_ONE_IN = 8
_PATIENCE = 2000
_TEST_SEEDS = 10**9


def seed_rows(settings: ProblemSettings) -> Iterator[Record]:
    """An environment's rows, which hold only a seed. Those of the two splits never meet."""
    first = settings.seed * MAX_GENERATED % _TEST_SEEDS + _TEST_SEEDS * (settings.split == "test")
    for seed in range(first, first + settings.skip + (settings.count or 0)):
        yield make_record(f"{settings.environment}, seed {seed}", [("seed", seed)])


def generated_rows(settings: ProblemSettings) -> Iterator[Record]:
    """Distinct rows of one split. A problem's hash decides its split, so two never overlap."""
    task = TASKS[str(settings.task)]
    if not task.generate:
        known = ", ".join(name for name, t in TASKS.items() if t.generate or t.make_plain)
        raise InputError(f"`count` is for generated tasks, which are: {known}.")
    seen: set[str] = set()
    misses = 0
    for row in task.generate(settings):
        key = text_hash(row.pop("identity"))
        if (int(key, 16) % _TEST_ONE_IN == 0) == (settings.split == "test") and key not in seen:
            seen.add(key)
            misses = 0
            yield make_record(f"{settings.task}, row {len(seen)}", row.items())
            if len(seen) == settings.skip + (settings.count or 0):
                return
        elif (misses := misses + 1) > _PATIENCE:
            break
    raise InputError(
        f"Found only {len(seen):,} distinct {settings.split} problems of {settings.task}. "
        "Lower count, or widen its options."
    )
