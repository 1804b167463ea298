"""Grading generations that were made elsewhere. The file streams, so its size does not matter."""

import json
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import polars as pl

from fgrpo.config.data import ProblemSettings
from fgrpo.errors import InputError
from fgrpo.files import atomic
from fgrpo.formats.problems import text_hash
from fgrpo.formats.record import Record, unpacked
from fgrpo.formats.records import read_records
from fgrpo.grading.grader import Grader
from fgrpo.grading.tally import Key, Tally, report_failures, totals
from fgrpo.grading.verdict import Attempt
from fgrpo.prepare.cleaning import lacks_gold
from fgrpo.prepare.reading import read_gold, read_problems_from
from fgrpo.prepare.sources import read_rows
from fgrpo.progress import Reporter
from fgrpo.tasks.registry import KNOWN_COLUMNS

_CHUNK_ROWS, _CHUNK_CHARACTERS = 8192, 2**25
_OTHER_IDS = ("id", "unique_id", "idx", "key")
_CUT_OFF = ("length", "max_tokens")
_FAILED = ("abort", "error")
_Chunk = list[tuple[Key, Attempt]]


class _Reference(NamedTuple):
    task: str
    answer: str
    metadata: str
    text_hash: str = ""


@dataclass(frozen=True)
class Responses:
    file: Path
    settings: ProblemSettings
    """Names the problems' file or hub id; without one, golds are read from the responses."""
    benchmark: str
    """For rows that have no `benchmark` column."""


def grade_responses(
    source: Responses, grader: Grader, verdicts_out: Path | None, report: Reporter
) -> pl.DataFrame:
    """The counts table. A problem with no response is not in it, and never counts as wrong."""
    golds = _Golds(source.settings)
    tally, done, empty = Tally(), 0, 0
    with ExitStack() as stack:
        log = verdicts_out and stack.enter_context(
            stack.enter_context(atomic(verdicts_out)).open("w")
        )
        report.progress(0, None, {})
        for chunk in _read_ahead(_chunks(_attempts(source, golds))):
            verdicts = grader.grade([attempt for _, attempt in chunk])
            for (key, attempt), verdict in zip(chunk, verdicts, strict=True):
                tally.add(key, attempt.stopped, verdict)
                empty += not attempt.response
                if log:
                    row = {"problem_id": key.problem_id} | verdict._asdict()
                    del row["shaping"]  # only training has it
                    log.write(json.dumps(row) + "\n")
            grader.require_health(finished=False)
            report.progress(done := done + len(chunk), None, {})
        if not done:
            raise InputError(f"{source.file} holds no responses.")
        grader.require_health(finished=True)
    report.progress(done, done, {})
    counts = tally.table()
    report_failures(totals(counts), grader.first_error, report)
    if empty:
        report.note(f"Warning: {empty:,} responses are empty. They were graded, not left out.")
    if (unanswered := golds.problems - len(set(map(golds.identity, counts["problem_id"])))) > 0:
        report.note(f"Warning: {unanswered:,} problems have no response, and are left out.")
    return counts


class _Golds:
    def __init__(self, settings: ProblemSettings) -> None:
        self._settings = settings
        self._listed = bool(settings.file or settings.source)
        self._known: dict[tuple[str, str], _Reference] = {}
        self._by_id: dict[str, _Reference | None] = {}
        if self._listed:
            self._read_problems()
        self.problems = len(set(filter(None, self._by_id.values())))

    def identity(self, problem: str) -> _Reference | None:
        return self._by_id.get(problem)

    def find(self, record: Record, benchmark: str, problem: str) -> _Reference:
        where = f"{record.place}: problem {problem}"
        if self._listed:
            if (found := self._by_id.get(problem)) is None:
                cause = (
                    "has two golds, or is two problems' id, in"
                    if problem in self._by_id
                    else "is not in"
                )
                raise InputError(f"{where} {cause} {self._settings.file or self._settings.source}.")
        else:
            task, (answer, metadata) = read_gold(record, self._settings)
            found = _Reference(task, answer, json.dumps(metadata))
            first = self._known.setdefault((benchmark, problem), found)
            if first.answer != answer:
                raise InputError(
                    f"{where} has the answer {answer!r}, but earlier {first.answer!r}."
                )
        if lacks_gold(found.task, found.answer):
            raise InputError(f"{where} has an empty gold.")
        return found

    def _read_problems(self) -> None:
        """A problem is found by the id that `prepare` gives it, or by the file's own."""
        aliases: dict[str, _Reference | None] = {}
        for record, p, _ in read_problems_from(read_rows(self._settings, Path()), self._settings):
            reference = _Reference(p.task, p.answer, json.dumps(p.metadata), text_hash(p.text))
            own = [(aliases, record.text(name)) for name in _OTHER_IDS]
            for ids, key in ((self._by_id, p.problem_id), *own):
                if (
                    key
                    and (first := ids.setdefault(key, reference))
                    and (first.answer, first.text_hash) != (reference.answer, reference.text_hash)
                ):
                    ids[key] = None
        self._by_id = aliases | self._by_id


def _attempts(source: Responses, golds: _Golds) -> Iterator[tuple[Key, Attempt]]:
    last = None
    for record in read_records(source.file, ("response", *KNOWN_COLUMNS)):
        if "response" not in record.fields:
            record.require(["response"])
        responses, reasons = record.fields.pop("response"), record.fields.pop("finish_reason", None)
        if record.fields != last:  # a problem's samples mostly follow each other
            last = record.fields
            record.require(["problem_id"])
            if not (problem := record.text("problem_id")):
                raise InputError(f"{record.place}: problem_id is empty.")
            benchmark = record.text("benchmark") or source.benchmark
            gold = golds.find(record, benchmark, problem)
            key = Key(benchmark, problem, record.text("seed"), gold.text_hash)
        if record.delimiter and gold.task == "math" and isinstance(unpacked(responses), list):
            responses = unpacked(responses)
        responses = responses if isinstance(responses, list) and responses else [responses]
        reasons = reasons if isinstance(reasons, list) else [reasons] * len(responses)
        if len(reasons) != len(responses):
            raise InputError(f"{record.place}: response and finish_reason differ in length.")
        for response, reason in zip(responses, reasons, strict=True):
            reason = str(reason.get("type") if isinstance(reason, dict) else reason).lower()
            if not isinstance(response, str | int | float) or reason in _FAILED:
                raise InputError(
                    f"{record.place}: a response is missing or is not text. A missing sample is "
                    "not a wrong one: remove it, or generate it again."
                )
            yield key, Attempt(problem, *gold[:3], str(response), reason not in _CUT_OFF)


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
