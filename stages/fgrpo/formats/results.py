"""A run's results, from a counts table, from another tool's log, or from a folder of them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from fgrpo.errors import InputError
from fgrpo.files import files_under
from fgrpo.formats import harnesses
from fgrpo.formats.counts import COLUMNS, ProblemCounts, checked_counts
from fgrpo.formats.record import Record
from fgrpo.formats.records import read_records
from fgrpo.formats.scores import Scoring

_KNOWN = (*COLUMNS, *harnesses.IDS, *harnesses.ROW_NUMBERS, *harnesses.TEXTS, *harnesses.VERDICTS)
_TABLE = re.compile(r".*\.(jsonl|ndjson|csv|tsv|parquet)(\.gz)?", re.IGNORECASE)
# As lm-eval and lighteval name their files.
_TASK = re.compile(r"(?:samples|details)_(?:\w+\|)?(.+?)(?:\|\d+)*_\d{4}-\d\d-\d\dT.*")
_ONE_A_FILE = ("step", "run", "model")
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
    parts = [_read_folder(p, scoring) if p.is_dir() else _read_file(p, scoring) for p in paths]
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
    for path in files_under(folder):
        if _TABLE.fullmatch(path.name):
            # Qwen2.5-Math gives each benchmark a folder.
            name = path.name.partition(".")[0] if path.parent == folder else path.parent.name
            part = _read_file(path, scoring, name)
            for key in dict.fromkeys((count.benchmark, count.seed) for count in part.counts):
                if sources.setdefault(key, path) != path:
                    raise InputError(f"{sources[key]} and {path} both hold {key[0]}. Name one.")
            results.extend(part)
    if not results.counts:
        raise InputError(f"{folder} holds no JSONL, CSV, TSV or Parquet file.")
    return results


def _read_file(path: Path, scoring: Scoring, benchmark: str = "results") -> Results:
    warnings: list[str] = []
    records = read_records(path, _KNOWN, scoring.encoding, warnings.append)
    if (first := next(records, None)) is None:
        raise InputError(f"{path} holds no counts or samples.")
    records = chain([first], records)
    if first.has("n") and (first.has("correct") or not any(map(first.has, harnesses.VERDICTS))):
        return Results(checked_counts(records), warnings=warnings)
    task = _TASK.fullmatch(path.name)
    results = _tally(first, records, scoring, task[1] if task else benchmark)
    if not results.counts:
        raise InputError(f"{path} has no row for {scoring.metric}.")
    if len({count.seed for count in results.counts}) > 1:
        results.notes.append("`seed` is read as the training seed, not as a sampling seed.")
    results.warnings = warnings
    results.notes = [f"{path}: {note}" for note in results.notes]
    return results


def _tally(first: Record, records: Iterable[Record], scoring: Scoring, guess: str) -> Results:
    from fgrpo.formats.problems import text_hash  # loads polars, which counts tables do without

    read = harnesses.reader_for(first, scoring)
    column = next(filter(first.has, harnesses.BENCHMARKS), None)
    number = next(filter(first.has, harnesses.SAMPLE_NUMBERS), None)
    fixed = {name: first.get(name) for name in _ONE_A_FILE if first.has(name)}
    results, metric = Results(named=column is not None), ""
    counts: dict[tuple[str, ...], ProblemCounts] = {}
    numbered: set[tuple[str, ...]] = set()
    for record in records:
        if (row := read(record)) is None:
            continue
        benchmark, seed = record.text(column) if column else guess, record.text("seed")
        if not benchmark or not (row.problem_id or row.text):
            raise InputError(f"{record.place}: the row does not say which problem it belongs to.")
        for name, value in fixed.items():
            if record.get(name) != value:
                raise InputError(
                    f"{record.place}: {name} is {record.get(name)}, but {value} above. "
                    "A file must hold one model's samples."
                )
        key = (benchmark, row.problem_id, seed, row.text and text_hash(row.text))
        if number and (sample := record.text(number)).isdigit():
            if (*key, sample) in numbered:
                raise InputError(f"{record.place}: sample {sample} of its problem is listed twice.")
            numbered.add((*key, sample))
        if (old := counts.get(key)) is None:
            old = ProblemCounts(*key[:3], 0, 0, key[3], " ".join(row.text.split())[:_EXCERPT])
        counts[key] = old._replace(n=old.n + row.n, correct=old.correct + row.correct)
        for name, value in row.settings.items():
            if value not in (None, ""):
                results.settings[benchmark, name].add(re.sub(r"\.0+$", "", str(value)))
        metric, results.row_numbers = row.metric, row.row_number
    results.counts = list(counts.values())
    if metric != "correct" and not scoring.metric:
        results.notes.append(f"verdicts are read from `{metric}`; --metric chooses another.")
    return results
