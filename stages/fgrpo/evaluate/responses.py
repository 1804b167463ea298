"""Grading generations that were made elsewhere. The file streams, so its size does not matter."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import polars as pl

from fgrpo.config.data import ProblemSettings
from fgrpo.errors import InputError
from fgrpo.evaluate.references import ListedGolds, OwnGolds, Reference
from fgrpo.files import atomic
from fgrpo.formats.record import unpacked
from fgrpo.formats.samples import files
from fgrpo.formats.samples.layouts import RESPONSES, Logged
from fgrpo.formats.samples.scores import Scoring
from fgrpo.formats.text import Warn, warner
from fgrpo.grading.grader import Grader, blocks
from fgrpo.grading.tally import Key, added_up, counts_table, report_failures, tally, totals
from fgrpo.grading.verdict import Attempt
from fgrpo.progress import Reporter
from fgrpo.tasks.registry import KNOWN_COLUMNS, TASKS

_CHUNK_ROWS, _CHUNK_CHARACTERS = 8192, 2**25
_KNOWN = (*KNOWN_COLUMNS, "response", "generation", "completion", "input", "output", "task_id")
_FAILED = ("abort", "error")
_GRADED = (*Key._fields, "stopped", "correct", "status")
_Chunk = list[tuple[Key, Attempt]]
_Settings = dict[str, dict[str, set[str]]]
"""The values that the file states, by setting and benchmark."""


class Responses(NamedTuple):
    path: Path
    """A file, or a folder of them."""
    settings: ProblemSettings
    """Names the problems' file or hub id; without one, golds are read from the responses."""
    benchmark: str | None = None
    """For rows that have no `benchmark` column."""
    scoring: Scoring = Scoring()


def grade_responses(
    source: Responses, grader: Grader, verdicts_out: Path | None, report: Reporter
) -> pl.DataFrame:
    """The counts table. A problem with no response is not in it, and never counts as wrong."""
    done, empty, warn = 0, 0, warner(report)
    so_far: list[pl.DataFrame] = []
    stated: _Settings = defaultdict(lambda: defaultdict(set))
    with ExitStack() as stack:
        log = verdicts_out and stack.enter_context(
            stack.enter_context(atomic(verdicts_out)).open("w")
        )
        report.progress(0, None, {})
        attempts = _attempts(source, stated, warn)
        # A problem's samples may lie anywhere in the file, and a block must be graded whole.
        for chunk in [list(attempts)] if grader.takes_groups else _read_ahead(_chunks(attempts)):
            verdicts = grader.grade([a for _, a in chunk], blocks(key for key, _ in chunk))
            graded = []
            for (key, attempt), verdict in zip(chunk, verdicts, strict=True):
                graded.append((*key, attempt.stopped, verdict.correct, verdict.status))
                empty += not attempt.response
                if log:
                    row = {"problem_id": key.problem_id} | verdict._asdict()
                    del row["shaping"]  # only training has it
                    log.write(json.dumps(row) + "\n")
            so_far = [added_up(*so_far, tally(pl.DataFrame(graded, _GRADED, orient="row")))]
            grader.require_health(finished=False)
            report.progress(done := done + len(chunk), None, {})
        if not done:
            raise InputError(f"{source.path} holds no responses.")
        grader.require_health(finished=True)
        counts = counts_table(_pooled(so_far[0], source, warn))
    report.progress(done, done, {})
    report_failures(totals(counts), grader.first_error, report)
    if empty:
        warn(f"{empty:,} responses are empty. They were graded, not left out.")
    for name, found in stated.items():
        values = {benchmark: " ".join(sorted(texts)) for benchmark, texts in found.items()}
        column = pl.col("benchmark").replace_strict(values, default=None)
        counts = counts.with_columns(column.alias(name))
    return counts


def _pooled(counts: pl.DataFrame, source: Responses, warn: Warn) -> pl.DataFrame:
    """Over the values of `seed`, if that only numbers the samples."""
    rows = counts["benchmark", "problem_id", "seed", "n"].iter_rows()
    sizes = [((benchmark, problem), seed, n) for benchmark, problem, seed, n in rows]
    if files.are_training_seeds(sizes, source.scoring, source.path, warn):
        return counts
    return added_up(counts.with_columns(seed=pl.lit("")))


def _attempts(source: Responses, stated: _Settings, warn: Warn) -> Iterator[tuple[Key, Attempt]]:
    path, scoring = source.path, source.scoring
    groups = files.tables_in(path, warn) if path.is_dir() else [(files.task_of(path), [path])]
    problems = _Problems(source, stated, warn)
    for name, paths in groups:
        tables = (files.open_table(path, _KNOWN, scoring, warn) for path in paths)
        last = None
        for row, text in files.read_samples(tables):
            if row.again:
                continue
            fields = row.record.fields.copy()
            fields.pop(row.response_column, None)
            fields.pop("finish_reason", None)
            if last != (last := (row.problem_id, fields)):  # a problem's samples come together
                rest = row._replace(record=row.record._replace(fields=fields))
                key, gold = problems.find(rest, text, name, paths[0])
            for response, stopped in _responses(row, gold.task):
                yield key, Attempt(key.problem_id, *gold[:3], response, stopped)
    problems.golds.finish(warn)


class _Problems:
    """Tells which problem a row is of."""

    def __init__(self, source: Responses, stated: _Settings, warn: Warn) -> None:
        self._source, self._stated, settings = source, stated, source.settings
        self.golds: ListedGolds | OwnGolds = OwnGolds(settings)
        if settings.file or settings.source:
            self.golds = ListedGolds(settings, bool(source.scoring.id_column), warn)
        self._homes: dict[str, Path] = {}
        self._texts: dict[tuple[str, str], str] = {}

    def find(self, row: Logged, text: str, guess: str | None, path: Path) -> tuple[Key, Reference]:
        record, source = row.record, self._source
        # Beside `problem_id`, a column such as `data_source` may name a puzzle's family.
        logged = None if record.has("problem_id") else row.benchmark
        benchmark = record.text("benchmark") or source.benchmark or logged or guess or "responses"
        if (home := self._homes.setdefault(benchmark, path)) != path:
            raise InputError(f"{home} and {path} both hold {benchmark}. Name one.")
        # A row number means nothing outside its file, and one problem may stand in several rows.
        by_text = bool(text) and row.row_number
        problem = text if by_text else row.problem_id
        first = self._texts.setdefault((benchmark, problem), text)
        if first != text and not source.scoring.id_column:
            raise InputError(
                f"{record.place}: two problems have the id {problem}. If they are one problem, "
                "name the ids' column with --id-column."
            )
        for name, value in row.settings.items():
            if name != "grader" and (value := files.setting_text(value)):
                self._stated[name][benchmark].add(value)
        gold = self.golds.find(row, benchmark, problem)
        return Key(benchmark, problem, record.text("seed"), gold.text_hash or text * by_text), gold


def _responses(row: Logged, task: str) -> Iterator[tuple[str, bool]]:
    """Each with whether it ended of itself."""
    record, responses = row.record, row.responses
    if responses is None and row.gold is None:
        record.require(RESPONSES, "Name the right one with --response-column.")
    if record.delimiter and TASKS[task].latex and isinstance(unpacked(responses), list):
        responses = unpacked(responses)
    responses = responses if isinstance(responses, list) and responses else [responses]
    reasons = row.reasons if isinstance(row.reasons, list) else [row.reasons] * len(responses)
    if len(reasons) != len(responses):
        raise InputError(f"{record.place}: response and finish_reason differ in length.")
    for response, reason in zip(responses, map(files.finish_reason, reasons), strict=True):
        if not isinstance(response, str | int | float) or reason in _FAILED:
            raise InputError(
                f"{record.place}: a response is missing or is not text. A missing sample is "
                "not a wrong one: remove it, or generate it again."
            )
        yield str(response), reason != "length"


def _read_ahead(chunks: Iterator[_Chunk]) -> Iterator[_Chunk]:
    """Reads the next chunk while the workers grade this one."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(lambda: next(chunks, []))
        while chunk := coming.result():
            coming = reader.submit(lambda: next(chunks, []))
            yield chunk


def _chunks(items: Iterable[tuple[Key, Attempt]]) -> Iterator[_Chunk]:
    chunk, size = [], 0
    for item in items:
        chunk.append(item)
        size += len(item[1].response) + len(item[1].metadata)
        if len(chunk) >= _CHUNK_ROWS or size >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
