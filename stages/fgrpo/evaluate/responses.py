"""Grading generations that were made elsewhere. The file streams, so its size does not matter."""

import json
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import polars as pl

from fgrpo.config.data import ProblemSettings
from fgrpo.errors import InputError
from fgrpo.evaluate.references import ListedGolds, OwnGolds, as_shown
from fgrpo.files import atomic
from fgrpo.formats.counts import ProblemCounts
from fgrpo.formats.problems import question_of
from fgrpo.formats.record import Record, unpacked
from fgrpo.formats.results import MARK, Results
from fgrpo.formats.samples import files
from fgrpo.formats.samples.layouts import Logged
from fgrpo.formats.samples.messages import RESPONSES, Reply, replies_in
from fgrpo.formats.samples.scores import Scoring
from fgrpo.formats.text import Warn, warner
from fgrpo.grading.grader import Grader, blocks
from fgrpo.grading.tally import Key, added_up, counts_table, report_failures, tally, totals
from fgrpo.grading.verdict import DETAILS, FIELDS, Attempt, Verdict
from fgrpo.prepare.cleaning import lacks_gold
from fgrpo.prepare.reading import by_own_tasks
from fgrpo.progress import Reporter
from fgrpo.tasks.registry import KNOWN_COLUMNS, TASKS
from fgrpo.tasks.thinking import UNOPENED

_CHUNK_ROWS, _CHUNK_CHARACTERS = 8192, 2**25
_KNOWN = (*KNOWN_COLUMNS, "response", "generation", "completion", "input", "output", "task_id")
_FAILED = ("abort", "error")
_GRADED = (*Key._fields, "stopped", "correct", "status")
_ENCODER = json.JSONEncoder(ensure_ascii=False)
_Chunk = list[tuple[Key, Attempt]]


class Responses(NamedTuple):
    path: Path
    """A file, or a folder of them."""
    settings: ProblemSettings
    """Names the problems' file or hub id; without one, golds are read from the responses."""
    benchmark: str | None = None
    """The name for rows that have no `benchmark` column."""
    scoring: Scoring = Scoring()


def grade_responses(
    source: Responses, grader: Grader, verdicts_out: Path | None, report: Reporter
) -> pl.DataFrame:
    """The counts table. A problem with no response is not in it, and never counts as wrong."""
    done, empty, warn, results = 0, 0, warner(report), Results()
    so_far: list[pl.DataFrame] = []
    # Verdicts wait here, since a later row may show that two problems share a text.
    with TemporaryFile("w+", encoding="utf-8") as waiting:
        report.progress(0, None, {})
        attempts = _Reader(source, results, warn).attempts()
        # A problem's samples may lie anywhere in the file, and a block must be graded whole.
        for chunk in [list(attempts)] if grader.takes_groups else _read_ahead(_chunks(attempts)):
            verdicts = grader.grade([a for _, a in chunk], blocks(key for key, _ in chunk))
            graded = []
            for (key, attempt), verdict in zip(chunk, verdicts, strict=True):
                graded.append((*key, attempt.stopped, verdict.correct, verdict.status))
                empty += not attempt.response
                if verdicts_out:
                    row = _ENCODER.encode(_verdict_row(attempt, verdict))
                    waiting.write(f"{json.dumps(key[:2])}\t{row}\n")
            so_far = [added_up(*so_far, tally(pl.DataFrame(graded, _GRADED, orient="row")))]
            grader.require_health(finished=False)
            report.progress(done := done + len(chunk), None, {})
        grader.require_health(finished=True)
        results.counts = [ProblemCounts(**row) for row in so_far[0].iter_rows(named=True)]
        ids = results.tell_twins_apart()
        results.pool_sampling_seeds(source.scoring.seeds, source.path)
        if verdicts_out:
            waiting.seek(0)
            _write_verdicts(verdicts_out, waiting, ids)
    report.progress(done, done, {})
    counts = counts_table(pl.DataFrame(results.counts, ProblemCounts._fields, orient="row"))
    report_failures(totals(counts), grader.first_error, report)
    for text in results.notes + results.warnings:
        warn(text)
    if empty:
        warn(f"{empty:,} responses are empty. They were graded, not left out.")
    for name in dict.fromkeys(name for _, name in results.settings if name != "grader"):
        values = {b: " ".join(sorted(of)) for (b, n), of in results.settings.items() if n == name}
        column = pl.col("benchmark").replace_strict(values, default=None)
        counts = counts.with_columns(column.alias(name))
    return counts


def _write_verdicts(path: Path, waiting: Iterable[str], ids: dict[tuple[str, str], str]) -> None:
    """Puts each row's final id first. Parsing the responses again would cost as much as grading."""
    named = {json.dumps(key): _ENCODER.encode(name) for key, name in ids.items()}
    with atomic(path) as partial, partial.open("w", encoding="utf-8") as file:
        for key, _, row in (line.partition("\t") for line in waiting):
            file.write(f'{{"problem_id": {named[key]}, {row[1:]}')


def _verdict_row(attempt: Attempt, verdict: Verdict) -> dict[str, Any]:
    row = {name: getattr(verdict, name) for name in FIELDS}
    row |= {DETAILS: json.loads(verdict.details)} if verdict.details else {}
    reason = "stop" if attempt.stopped else "length"
    return row | {"finish_reason": reason, "response": attempt.response, "gold": attempt.answer}


class _Reader:
    """Turns rows into attempts, each with its problem as the model saw it."""

    def __init__(self, source: Responses, results: Results, warn: Warn) -> None:
        self._source, self._results, self._warn = source, results, warn
        settings = source.settings
        self._golds = (
            ListedGolds(settings, bool(source.scoring.id_column), warn)
            if settings.file or settings.source
            else OwnGolds(by_own_tasks(self._records(), settings))
        )
        self._left_out, self._homes = files.LeftOut(), dict[str, Path]()
        self._seen: dict[tuple[str, str], tuple[str, str, str]] = {}

    def _records(self) -> Iterator[Record]:
        """A first look at a file's rows, which reports nothing."""
        if (path := self._source.path).is_file():
            ignored = files.LeftOut()
            table = files.open_table(path, _KNOWN, self._source.scoring, lambda _: None, ignored)
            yield from (row.record for row, _ in files.read_samples([table], ignored))

    def attempts(self) -> Iterator[tuple[Key, Attempt]]:
        path, scoring, warn, kept = self._source.path, self._source.scoring, self._warn, 0
        groups = files.tables_in(path, warn) if path.is_dir() else [(files.task_of(path), [path])]
        for name, paths in groups:
            tables = (files.open_table(p, _KNOWN, scoring, warn, self._left_out) for p in paths)
            last = None
            for row, text in files.read_samples(tables, self._left_out):
                if row.again:
                    continue
                own = (row.response_column, "finish_reason")
                fields = {key: v for key, v in row.record.fields.items() if key not in own}
                try:
                    if last != (row.problem_id, fields):  # a problem's samples come together
                        rest = row._replace(record=row.record._replace(fields=fields))
                        key, asked = self._problem(rest, text, name, paths[0])
                        last = row.problem_id, fields
                except files.BadRow as error:
                    self._left_out.add(error)
                    continue
                for response, reason in self._replies(row, asked):
                    kept += 1
                    yield key, asked.answered(str(response), reason != "length")
        self._left_out.finish(kept, warn)
        if not kept:
            raise InputError(f"{path} holds no responses.")
        self._golds.finish(warn)

    def _problem(
        self, row: Logged, text: str, guess: str | None, path: Path
    ) -> tuple[Key, Attempt]:
        record, source = row.record, self._source
        # Beside `problem_id`, a column such as `data_source` may name a puzzle's family.
        logged = None if record.has("problem_id") else row.benchmark
        benchmark = record.name("benchmark") or source.benchmark or logged or guess or "responses"
        if (home := self._homes.setdefault(benchmark, path)) != path:
            raise InputError(f"{home} and {path} both hold {benchmark}. Name one.")
        self._results.note_settings(benchmark, row.settings)
        mark = (found := self._golds.find(row)).mark
        # A row number means nothing outside its file, and one problem may stand in several rows.
        by_text = bool(text) and not found.task_id and (row.row_number or not row.problem_id)
        name = text if by_text else found.task_id or row.problem_id
        if not by_text and not lacks_gold(found.task, found.gold.answer):
            self._require_one_problem(row, (benchmark, name), (text, mark, found.gold.answer))
        hashed = found.text_hash or text * by_text
        problem = name + (MARK + mark) * by_text
        key = Key(benchmark, problem, record.text("seed"), hashed and hashed + MARK + mark)
        gold, seen = as_shown(found, row), row.prompt or found.prompt
        # A prompt of one text may begin with worked examples.
        question = row.question or (question_of(seen) if len(seen) > 1 else row.text)
        return key, Attempt(
            name,
            found.task,
            gold.answer,
            json.dumps(gold.metadata),
            response="",
            question=question or question_of(seen),
            thinking=UNOPENED.after(seen or [{"role": "user", "content": row.text}]),
        )

    def _require_one_problem(
        self, row: Logged, name: tuple[str, str], problem: tuple[str, str, str]
    ) -> None:
        """`problem` is the hash of its text, the mark of its gold, and the gold."""
        text, mark, answer = self._seen.setdefault(name, problem)
        if text != problem[0] and not self._source.scoring.id_column:
            raise InputError(
                f"{row.record.place}: two problems have the id {name[1]}. If they are one problem, "
                "name the ids' column with --id-column."
            )
        if mark != problem[1]:
            raise InputError(
                f"{row.record.place}: problem {name[1]} has the answer {problem[2]!r}, but earlier "
                f"{answer!r}."
            )

    def _replies(self, row: Logged, asked: Attempt) -> Iterator[Reply]:
        """Those of the row's responses that can be graded."""
        record, replies = row.record, row.replies
        if not row.response_column and not row.gold and replies[0][0] is None:
            record.require(RESPONSES, "Name the right one with --response-column.")
        if lacks_gold(asked.task, asked.answer):
            error = files.BadRow(f"{record.place}: problem {asked.problem_id} has an empty gold.")
            self._left_out.add(error, missing=False)
            return
        if record.delimiter and TASKS[asked.task].latex and len(replies) == 1:
            cell, reason = replies[0]
            replies = (
                replies_in(unpacked(cell), reason) if isinstance(unpacked(cell), list) else replies
            )
        for response, reason in replies:
            if isinstance(response, str | int | float) and reason not in _FAILED:
                yield response, reason
            else:
                self._left_out.add(files.BadRow(f"{record.place}: a response is missing."))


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
