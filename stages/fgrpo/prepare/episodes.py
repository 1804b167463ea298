"""The rows of a data set that has tools or an environment, each with its episodes' setup."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from fgrpo import layout
from fgrpo.config.data import ProblemSettings
from fgrpo.config.grading import GraderSettings
from fgrpo.episodes.pool import UNREPEATABLE, EnvironmentPool, EpisodeError
from fgrpo.errors import InputError
from fgrpo.files import Checksums, user_path
from fgrpo.formats.problems import ENVIRONMENT, Chat, Problem, Setup, text_hash
from fgrpo.formats.record import Record, plain
from fgrpo.formats.text import Warn
from fgrpo.prepare.reading import Row, read_problems_from, with_system_prompt
from fgrpo.tasks.columns import appended, user_message

_RESET_SECONDS = 120


def read_episodes(
    records: Iterable[Record],
    settings: ProblemSettings,
    root: Path,
    workers: int,
    warn: Warn,
) -> list[Row]:
    checksum = Checksums(root / layout.CHECKSUMS, strict=True)
    with _described(settings, root, workers) as (pool, found):
        code = [checksum(root / user_path(file)) for file in settings.episode_files]
        if found["scores"] and settings.task == "custom":
            raise InputError(
                f"{settings.environment} gives rewards itself, so the data set takes no `reward`. "
                "To add to them in training, use `shaping`."
            )
        if found["tools"] and not settings.chat:
            raise InputError("Tools reach a model through its chat template, so they need chat.")
        if found["scores"] and not settings.task:
            settings = settings.model_copy(update={"task": ENVIRONMENT})
        given = (settings.environment, settings.tools, settings.max_turns)
        setup = Setup(*given, code, found["takes_text"])
        rows = _with_setups(read_problems_from(records, settings, warn), setup, found["tools"])
        return _opened(rows, pool, settings, found["scores"]) if settings.environment else rows


def with_tools(rows: list[Row], settings: ProblemSettings, root: Path) -> list[Row]:
    """Demonstrations, whose prompts then show the data set's tools as its problems' do."""
    with _described(settings, root, 1) as (_, found):
        return [row._replace(problem=_showing(row.problem, found["tools"])) for row in rows]


@contextmanager
def _described(
    settings: ProblemSettings, root: Path, workers: int
) -> Iterator[tuple[EnvironmentPool, dict[str, Any]]]:
    # Nothing runs in the sandbox here, so the jobs that need it prove it with their own settings.
    limits = GraderSettings(timeout=_RESET_SECONDS, sandbox="none")
    with EnvironmentPool(
        Setup(settings.environment, settings.tools), limits, root, workers
    ) as pool:
        try:
            found = pool.describe()
        except EpisodeError as error:
            raise InputError(f"{settings.environment} fails to start: {error}") from None
        yield pool, found


def _showing(problem: Problem, tools: list[Any]) -> Problem:
    """A row's own schemas stand in for those of the same name."""
    schemas = {tool["function"]["name"]: tool for tool in tools + problem.template.get("tools", [])}
    return (
        replace(problem, template=problem.template | {"tools": [*schemas.values()]})
        if tools
        else problem
    )


def _with_setups(rows: list[Row], setup: Setup, tools: list[Any]) -> list[Row]:
    """Rows that are alike are one problem, unless an environment starts each from another seed."""
    copies, made = Counter[str](), []
    for row in rows:
        problem, content, own = row.problem, row.content, setup
        if setup.environment:
            columns = plain(row.record.as_written())
            content = text_hash(f"{content} {sorted(columns.items())}")
            if (seed := row.record.text("seed")).isdecimal():
                own = setup._replace(seed=int(seed), row=columns)
            else:
                copies[content] += 1
                content = text_hash(f"{content} {copies[content]}")
                own = setup._replace(seed=int(content, 16) % 2**31, row=columns)
            named = problem.problem_id != row.content
            problem = replace(problem, problem_id=problem.problem_id if named else content)
        else:
            own = setup._replace(seed=int(content, 16) % 2**31)
        problem = replace(_showing(problem, tools), setup=own)
        made.append(row._replace(problem=problem, content=content))
    return made


def _opened(
    rows: list[Row], pool: EnvironmentPool, settings: ProblemSettings, scores: bool
) -> list[Row]:
    """Adds each row's first observation to its prompt. The first row is reset twice, as a check."""
    setups = [row.problem.setup for row in rows if row.problem.setup]
    openings, made = list(map(pool.opening, setups + setups[:1])), list[Row]()
    for row, setup, future in zip(rows, setups, openings, strict=False):
        try:
            opening = future.result()
            if not made and openings[-1].result() != opening:
                raise EpisodeError(UNREPEATABLE)
        except EpisodeError as error:
            raise InputError(f"{row.record.place}: reset fails: {error}") from None
        problem = row.problem
        if problem.prompt:
            prompt = _with_opening(problem.prompt, opening, setup.takes_text)
        else:
            prompt = with_system_prompt(user_message(opening), settings, None)
        task, setup = ENVIRONMENT if scores else problem.task, setup._replace(opening=opening)
        metadata = problem.metadata | {"text_hash": text_hash(f"{row.content} {opening}")}
        problem = replace(problem, prompt=prompt, task=task, setup=setup, metadata=metadata)
        made.append(row._replace(problem=problem))
    return made


def _with_opening(chat: Chat, opening: str, takes_text: bool) -> Chat:
    """TRL joins the observation to the last message as it stands."""
    if opening and takes_text:
        return appended(chat, opening)
    return [*chat[:-1], chat[-1] | {"content": chat[-1]["content"] + opening}]
