"""A run's results, from a counts table, from another tool's log, or from a folder of them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from fgrpo.errors import InputError
from fgrpo.formats.counts import COLUMNS, ProblemCounts, checked_counts
from fgrpo.formats.record import Record
from fgrpo.formats.samples import files
from fgrpo.formats.samples.layouts import IDS, ROW_NUMBERS, SETTINGS, TEXTS, Logged, nested_samples
from fgrpo.formats.samples.messages import listed
from fgrpo.formats.samples.scores import (
    VERDICTS,
    Scoring,
    Skip,
    choose_metric,
    correct_of,
    from_metric,
)

_KNOWN = (*COLUMNS, *IDS, *ROW_NUMBERS, *TEXTS, *VERDICTS)
_EXCERPT = 80
MARK = "\0"
"""While a file is read, this joins a text's hash to the `gold_mark` of its problem."""


@dataclass
class Results:
    counts: list[ProblemCounts] = field(default_factory=list)
    named: bool = True
    """Whether the file names its benchmark, so that the name is no guess."""
    row_numbers: bool = False
    start_model: bool = False
    """Whether this is a start model, which has no training seed and needs none."""
    settings: dict[tuple[str, str], set[str]] = field(default_factory=lambda: defaultdict(set))
    """How it was sampled and graded, by benchmark and setting, as far as is known."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """What a reader of the scores must know."""
    averaged: bool = True
    """Whether its benchmarks may be averaged, which they may not if they share samples."""

    @property
    def benchmarks(self) -> list[str]:
        return list(dict.fromkeys(count.benchmark for count in self.counts))

    def note_settings(self, benchmark: str, stated: Mapping[str, Any]) -> None:
        for name, value in stated.items():
            if text := files.setting_text(value):
                self.settings[benchmark, name].add(text)

    def tell_twins_apart(self) -> dict[tuple[str, str], str]:
        """Keeps a gold's mark only where one text has several. Gives the new names by the old."""
        names = {(c.benchmark, n) for c in self.counts for n in (c.problem_id, c.text_hash)}
        marks = defaultdict[tuple[str, str], set[str]](set)
        for benchmark, name in names:
            text, _, mark = name.partition(MARK)
            marks[benchmark, text] |= {mark} - {""}
        new = {}
        for benchmark, name in names:
            text = name.partition(MARK)[0]
            new[benchmark, name] = (
                name.replace(MARK, "-") if len(marks[benchmark, text]) > 1 else text
            )
        self.counts = _added_up(
            c._replace(
                problem_id=new[c.benchmark, c.problem_id], text_hash=new[c.benchmark, c.text_hash]
            )
            for c in self.counts
        )
        if any(len(found) > 1 for found in marks.values()):
            self.notes.append("rows with one text and different golds are different problems.")
        return new

    def pool_sampling_seeds(self, seeds: str | None, source: Path) -> None:
        """Adds the samples up over `seed`, where that column only numbers them."""
        problems = {(c.benchmark, c.problem_id, c.text_hash) for c in self.counts}
        values = {count.seed for count in self.counts}
        if not seeds and len(values) > 1:
            complete = len(self.counts) == len(problems) * len(values)
            training = complete and all(count.n > 1 for count in self.counts)
            seeds, other = ("training", "sampling") if training else ("sampling", "training")
            self.warnings.append(
                f"{source}: the {len(values):,} values of `seed` are taken for {seeds} seeds"
                f"{'' if training else ', and their samples are pooled'}. If they are not, give "
                f"--seeds {other}."
            )
        if seeds == "sampling":
            if any(count.stop_after_correct for count in self.counts):
                raise InputError(
                    f"{source}: samples that stopped early cannot be pooled over seeds."
                )
            self.counts = _added_up(count._replace(seed="") for count in self.counts)

    def extend(self, other: "Results") -> None:
        self.counts += other.counts
        self.notes += other.notes
        self.warnings += other.warnings
        self.averaged &= other.averaged
        self.named &= other.named
        self.row_numbers |= other.row_numbers
        for key, values in other.settings.items():
            self.settings[key] |= values


def read_results(paths: Sequence[Path], scoring: Scoring) -> Results:
    """Paths that hold the same benchmark are training seeds of the run."""
    distinct: dict[frozenset[ProblemCounts], tuple[Path, Results]] = {}
    for path, *others in files.grouped(paths):
        part = _read_folder(path, scoring) if path.is_dir() else _read([path, *others], scoring)
        content = frozenset(count._replace(seed="") for count in part.counts)
        first, kept = distinct.setdefault(content, (path, part))
        if kept is not part:
            kept.warnings.append(
                f"{path} holds the same results as {first}, so it is not counted as another seed."
            )
    parts = [part for _, part in distinct.values()]
    if len(parts) == 1:
        return parts[0]
    results, met = Results(), defaultdict[str, int](int)
    for part in parts:
        # Numbered by path too, since each file may call its one seed 0.
        part.counts = [
            c._replace(seed=f"{met[c.benchmark] + 1}{c.seed and '/'}{c.seed}") for c in part.counts
        ]
        for benchmark in part.benchmarks:
            met[benchmark] += 1
        results.extend(part)
    return results


def _read_folder(folder: Path, scoring: Scoring) -> Results:
    results, sources = Results(), dict[tuple[str, str], Path]()
    for name, paths in files.tables_in(folder, results.warnings.append):
        part = _read(paths, scoring, name)
        for key in dict.fromkeys((count.benchmark, count.seed) for count in part.counts):
            if sources.setdefault(key, paths[0]) != paths[0]:
                raise InputError(f"{sources[key]} and {paths[0]} both hold {key[0]}. Name one.")
        results.extend(part)
    return results


def _read(paths: Sequence[Path], scoring: Scoring, name: str | None = None) -> Results:
    """A counts table, or the files of one benchmark's samples."""
    results, path, left_out = Results(), paths[0], files.LeftOut()
    warn = results.warnings.append
    tables = (files.open_table(path, _KNOWN, scoring, warn, left_out) for path in paths)
    first = (table := next(tables)).first
    counted = first.has("n") and (first.has("correct") or not any(map(first.has, VERDICTS)))
    if counted and not nested_samples(first):
        results.counts = checked_counts(_noting_settings(table.records, results))
        left_out.finish(len(results.counts), warn)
        several = len({count.seed for count in results.counts}) > 1
        if several and not scoring.seeds and any(count.n > 1 for count in results.counts):
            results.notes.append(f"{path}: in a counts table, `seed` is the training seed.")
            return results
    else:
        rows = files.read_samples(chain([table], tables), left_out)
        guess = name or files.task_of(path) or "results"
        results.counts = _added_up(_counted(rows, scoring, guess, results, left_out.add))
        left_out.finish(sum(count.n for count in results.counts), warn)
        if not results.counts:
            raise InputError(f"{path} has no row for {scoring.metric or 'any sample'}.")
        results.tell_twins_apart()
        results.notes = [f"{path}: {note}" for note in results.notes]
    results.pool_sampling_seeds(scoring.seeds, path)
    return results


def _noting_settings(records: Iterator[Record], results: Results) -> Iterator[Record]:
    for record in records:
        stated = {name: record.fields.get(name) for name in SETTINGS}
        results.note_settings(record.name("benchmark"), stated)
        yield record


def _counted(
    rows: Iterator[tuple[Logged, str]], scoring: Scoring, guess: str, results: Results, skip: Skip
) -> Iterator[ProblemCounts]:
    """Each row's counts by its own verdicts. What else the rows say goes into `results`."""
    metric = label = ""
    for row, text_hash in rows:
        record, benchmark = row.record, guess if row.benchmark is None else row.benchmark
        if not benchmark:
            skip(InputError(f"{record.place}: the row does not say which benchmark it is of."))
            continue
        if not metric:
            metric = _metric(row, scoring)
            label = f"{metric},{row.filter}" if row.filter else metric
            results.named, results.row_numbers = row.benchmark is not None, row.row_number
            if label not in ("correct", "passed") and not scoring.metric:
                results.notes.append(f"verdicts are read from `{label}`; --metric chooses another.")
        how, settings = (f"{record.place}: '{metric}'", scoring.threshold, skip), row.settings
        if row.metrics is None:
            n, correct = correct_of(record.get(metric), *how)
        else:
            n, correct = from_metric(metric, row.metrics.get(metric), row.size, *how)
            settings = {**settings, "grader": label.partition(":")[0]}
        results.note_settings(benchmark, settings)
        results.averaged &= not row.again
        excerpt = " ".join(row.text[: 10 * _EXCERPT].split())[:_EXCERPT]
        key = (benchmark, row.problem_id, record.text("seed"))
        marked = text_hash and text_hash + MARK + row.stated_mark
        if n:
            yield ProblemCounts(*key, n, correct, marked, excerpt, *_failures(row, n))


def _metric(row: Logged, scoring: Scoring) -> str:
    if row.metrics is None:
        advice = "Name the verdicts' column with --metric, or grade the file with `fgrpo eval`."
        return row.record.require([scoring.metric] if scoring.metric else VERDICTS, advice)[0]
    wanted = scoring.metric
    wanted = wanted if wanted in row.metrics else wanted and wanted.partition(",")[0]
    return choose_metric(list(row.metrics), wanted, row.record.place)


def _failures(row: Logged, n: int) -> tuple[int, int, int]:
    """How many were cut off, timed out and failed, as far as the tool says."""
    cut = sum(reason == "length" for _, reason in row.replies)
    cut_off = cut * n if len(row.replies) == 1 else cut
    states = listed(row.record.get("status")) + listed(row.record.get("result"))
    timeouts = sum(state in ("timeout", "timed out") for state in states)
    return min(n, cut_off), min(n, timeouts), min(n, states.count("error"))


def _added_up(counts: Iterable[ProblemCounts]) -> list[ProblemCounts]:
    totals: dict[tuple[str, ...], ProblemCounts] = {}
    for count in counts:
        key = (*count[:3], count.text_hash)
        totals[key] = totals[key].plus(count) if key in totals else count
    return list(totals.values())
