"""A run's results, from a counts table, from another tool's log, or from a folder of them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from fgrpo.errors import InputError
from fgrpo.formats.counts import COLUMNS, COUNTED, ProblemCounts, checked_counts
from fgrpo.formats.record import Record
from fgrpo.formats.samples import files
from fgrpo.formats.samples.layouts import IDS, ROW_NUMBERS, SETTINGS, TEXTS, Logged, listed
from fgrpo.formats.samples.scores import VERDICTS, Scoring, choose_metric, correct_of, from_metric

_KNOWN = (*COLUMNS, *IDS, *ROW_NUMBERS, *TEXTS, *VERDICTS)
_EXCERPT = 80


@dataclass
class Results:
    counts: list[ProblemCounts] = field(default_factory=list)
    named: bool = True
    """False where the benchmark's name is a guess."""
    row_numbers: bool = False
    start_model: bool = False
    """It has no training seed, which differs from having one."""
    settings: dict[tuple[str, str], set[str]] = field(default_factory=lambda: defaultdict(set))
    """How it was sampled and graded, by benchmark and setting, as far as is known."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Reasons to doubt the numbers."""
    averaged: bool = True
    """False where benchmarks share their samples, so that an average would count them twice."""

    @property
    def benchmarks(self) -> list[str]:
        return list(dict.fromkeys(count.benchmark for count in self.counts))

    def note_settings(self, benchmark: str, stated: Mapping[str, Any]) -> None:
        for name, value in stated.items():
            if text := files.setting_text(value):
                self.settings[benchmark, name].add(text)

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
    results, path = Results(), paths[0]
    warn = results.warnings.append
    tables = (files.open_table(path, _KNOWN, scoring, warn) for path in paths)
    first = (table := next(tables)).first
    if first.has("n") and (first.has("correct") or not any(map(first.has, VERDICTS))):
        results.counts = checked_counts(_noting_settings(table.records, results))
        several = len({count.seed for count in results.counts}) > 1
        if several and not scoring.seeds and any(count.n > 1 for count in results.counts):
            results.notes.append(f"{path}: in a counts table, `seed` is the training seed.")
            return results
    else:
        rows = files.read_samples(chain([table], tables))
        metric = _tally(rows, scoring, name or files.task_of(path) or "results", results)
        if not results.counts:
            raise InputError(f"{path} has no row for {scoring.metric or 'any sample'}.")
        if metric not in ("correct", "passed") and not scoring.metric:
            note = f"verdicts are read from `{metric}`; --metric chooses another."
            results.notes.append(f"{path}: {note}")
    sizes = [((c.benchmark, c.problem_id, c.text_hash), c.seed, c.n) for c in results.counts]
    if not files.are_training_seeds(sizes, scoring, path, warn):
        pooled: dict[tuple[str, ...], ProblemCounts] = {}
        for count in results.counts:
            if count.stop_after_correct:
                raise InputError(f"{path}: samples that stopped early cannot be pooled over seeds.")
            _add(pooled, count._replace(seed=""))
        results.counts = list(pooled.values())
    return results


def _noting_settings(records: Iterator[Record], results: Results) -> Iterator[Record]:
    for record in records:
        stated = {name: record.fields.get(name) for name in SETTINGS}
        results.note_settings(record.text("benchmark"), stated)
        yield record


def _tally(
    rows: Iterator[tuple[Logged, str]], scoring: Scoring, guess: str, results: Results
) -> str:
    """Fills in `results`, and gives the metric's name."""
    counts: dict[tuple[str, ...], ProblemCounts] = {}
    metric = label = ""
    for row, text_hash in rows:
        record, benchmark = row.record, guess if row.benchmark is None else row.benchmark
        if not benchmark:
            raise InputError(f"{record.place}: the row does not say which benchmark it is of.")
        if not metric:
            metric = _metric(row, scoring)
            label = f"{metric},{row.filter}" if row.filter else metric
            results.named, results.row_numbers = row.benchmark is not None, row.row_number
        what, settings = f"{record.place}: '{metric}'", row.settings
        if row.metrics is None:
            n, correct = correct_of(record.get(metric), what, scoring.threshold)
        else:
            n, correct = from_metric(
                metric, row.metrics.get(metric), row.size, what, scoring.threshold
            )
            settings = {**settings, "grader": label.partition(":")[0]}
        results.note_settings(benchmark, settings)
        results.averaged &= not row.again
        excerpt = " ".join(row.text[: 10 * _EXCERPT].split())[:_EXCERPT]
        key = (benchmark, row.problem_id, record.text("seed"))
        _add(counts, ProblemCounts(*key, n, correct, text_hash, excerpt, *_failures(row, n)))
    results.counts = list(counts.values())
    return label


def _metric(row: Logged, scoring: Scoring) -> str:
    if row.metrics is None:
        advice = "Name the verdicts' column with --metric, or grade the file with `fgrpo eval`."
        return row.record.require([scoring.metric] if scoring.metric else VERDICTS, advice)[0]
    wanted = scoring.metric
    wanted = wanted if wanted in row.metrics else wanted and wanted.partition(",")[0]
    return choose_metric(list(row.metrics), wanted, row.record.place)


def _failures(row: Logged, n: int) -> tuple[int, int, int]:
    """How many were cut off, timed out and failed, as far as the tool says."""
    reasons = row.reasons if isinstance(row.reasons, list) else [row.reasons] * n
    cut_off = sum(files.finish_reason(reason) == "length" for reason in reasons)
    states = listed(row.record.get("status")) + listed(row.record.get("result"))
    timeouts = sum(state in ("timeout", "timed out") for state in states)
    return min(n, cut_off), min(n, timeouts), min(n, states.count("error"))


def _add(counts: dict[tuple[str, ...], ProblemCounts], new: ProblemCounts) -> None:
    if old := counts.get(key := (*new[:3], new.text_hash)):
        new = old._replace(**{name: getattr(old, name) + getattr(new, name) for name in COUNTED})
    counts[key] = new
