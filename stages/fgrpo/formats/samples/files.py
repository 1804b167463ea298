"""Files of samples, as `compare` and `eval --responses` both find, check and pool them."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from fgrpo.errors import InputError
from fgrpo.files import files_under
from fgrpo.formats.record import unpacked
from fgrpo.formats.samples.layouts import Logged, SampleFile, read_logged
from fgrpo.formats.samples.scores import Scoring, as_float
from fgrpo.formats.tables.read import read_records
from fgrpo.formats.text import Warn

# Of JSON files only evalplus's and inspect_ai's, since other tools write their summaries so.
_TABLE = re.compile(
    r"(.*\.(jsonl|ndjson|csv|tsv|parquet|xlsx|eval)|.*eval_results\.json"
    r"|\d{4}-\d\d-\d\dT[-+\d]+_.+_\w+\.json)(\.gz)?",
    re.IGNORECASE,
)
# As lm-eval and lighteval name their files. lighteval's began with a suite until 0.13.
_TASK = re.compile(r"(?:samples|details)_(?:\w+\|(?!\d+[|_]))?(.+?)(?:\|\d+)*_\d{4}-\d\d-\d\dT.*")
# NeMo-Skills writes a file for each sample of a benchmark's problems.
_ONE_SAMPLE = re.compile(r"output-rs\d+(_chunk_\d+)?\.jsonl(\.gz)?")
_ONE_A_RUN = ("step", "run", "model")
_SAMPLE_NUMBERS = ("sample", "sample_id", "sample_idx", "sample_index")
_GOLDS = (
    *("gts", "gt", "ground_truth", "reward_model.ground_truth", "expected_answer"),
    *("correct_answer", "gold", "target", "answer"),
)


class BadRow(InputError):
    """A row that cannot be used, though the rest of its file can."""


class LeftOut:
    """The rows of a file that cannot be used. A few get a warning, and many refuse the file."""

    def __init__(self) -> None:
        self._first, self._count, self._missing = dict[bool, str](), 0, 0

    def add(self, error: InputError, missing: bool = True) -> None:
        """Only samples that are `missing` can bias a score: long ones are the first to fail."""
        self._first.setdefault(missing, str(error))
        self._count, self._missing = self._count + 1, self._missing + missing

    def finish(self, kept: int, warn: Warn) -> None:
        if not self._count:
            return
        first = self._first.get(True) or self._first[False]
        if not kept:
            raise InputError(first)
        if self._missing > min(kept, max(4, (kept + self._missing) / 10)):
            raise InputError(
                f"{first} With {self._missing:,} such samples to {kept:,} good ones, leaving them "
                "out could bias the scores. Mend them, or remove them yourself."
            )
        warn(f"{first} Left out, and not counted as wrong: {self._count:,} in all.")


def grouped(paths: Sequence[Path]) -> list[list[Path]]:
    """The paths one by one, but NeMo-Skills' files of one benchmark together."""
    groups: dict[object, list[Path]] = defaultdict(list)
    for number, path in enumerate(paths):
        groups[path.parent if _ONE_SAMPLE.fullmatch(path.name) else number].append(path)
    return list(groups.values())


def tables_in(folder: Path, warn: Warn) -> list[tuple[str | None, list[Path]]]:
    """A folder's files by benchmark, with the name that their place suggests."""
    paths = [path for path in files_under(folder) if _TABLE.fullmatch(path.name)]
    sampled = {path.parent for path in paths if _ONE_SAMPLE.fullmatch(path.name)}
    for greedy in sorted({parent / "output.jsonl" for parent in sampled} & set(paths)):
        warn(f"{greedy} is left out, since the output-rs files beside it hold the samples.")
        paths.remove(greedy)
    if not paths:
        raise InputError(f"{folder} holds no JSONL, CSV, TSV, Parquet, Excel or .eval file.")

    def name(path: Path) -> str | None:
        if path.parent != folder:  # Qwen2.5-Math and NeMo-Skills give each benchmark a folder
            return path.parent.name
        return None if _ONE_SAMPLE.fullmatch(path.name) else path.name.partition(".")[0]

    return [(task_of(group[0]) or name(group[0]), group) for group in grouped(paths)]


def task_of(path: Path) -> str | None:
    return task[1] if (task := _TASK.fullmatch(path.name)) else None


def open_table(
    path: Path, known: Sequence[str], scoring: Scoring, warn: Warn, left_out: LeftOut
) -> SampleFile:
    # A document with `eval` is inspect_ai's or evalplus's, and is read as one row.
    named = filter(None, ("eval", scoring.id_column, scoring.response_column))
    records = read_records(path, (*known, *named), scoring.encoding, warn, None, left_out.add)
    if (first := next(records, None)) is None:
        left_out.finish(0, warn)
        raise InputError(f"{path} holds no counts, samples or responses.")
    return SampleFile(path, first, chain([first], records), scoring, warn, left_out.add)


def read_samples(tables: Iterable[SampleFile], left_out: LeftOut) -> Iterator[tuple[Logged, str]]:
    """Each row with the hash of its problem's text. Refuses rows that must not be pooled."""
    from fgrpo.formats.problems import text_hash  # loads polars, which counts tables do without

    hashed = lru_cache(maxsize=1024)(text_hash)
    fixed: dict[str, Any] | None = None
    numbered, first_marks = set[tuple[object, ...]](), dict[tuple[object, ...], str]()
    for row in chain.from_iterable(map(read_logged, tables)):
        record, golds, text = row.record, row.gold or row.record, row.text and hashed(row.text)
        if fixed is None:
            fixed = {name: record.get(name) for name in _ONE_A_RUN if record.has(name)}
            number, gold = record.first_of(_SAMPLE_NUMBERS), golds.first_of(_GOLDS)
            options = golds.first_of(("choices", "options"))
        if not (row.problem_id or text):
            left_out.add(BadRow(f"{record.place}: the row does not say which problem it is of."))
            continue
        for name, value in fixed.items():
            if record.get(name) != value:
                raise InputError(
                    f"{record.place}: {name} is {record.get(name)}, but {value} above. "
                    "A file must hold one model's samples."
                )
        mark = gold_mark(golds.get(gold), options and unpacked(golds.get(options))) if gold else ""
        if gold == "answer" and row.problem_id and not row.row_number:
            # That column may be the model's answer, so an id counts for more.
            mark = first_marks.setdefault((row.benchmark, row.problem_id), mark)
        if number and (sample := record.text(number)).isdigit():
            key = (row.benchmark, row.problem_id, record.text("seed"), text, mark, sample)
            if key in numbered:
                raise InputError(f"{record.place}: sample {sample} of its problem is listed twice.")
            numbered.add(key)
        yield row._replace(stated_mark=mark), text


def gold_mark(gold: Any, options: Any = None) -> str:
    """A short hash that tells problems of one text apart, whatever the order of their options."""
    gold = gold[0] if isinstance(gold, list) and gold else gold
    text = "" if gold is None else "".join(str(gold).rpartition("####")[2].replace("$", "").split())
    if text and isinstance(options, list):
        by_letter = dict(zip(ascii_uppercase, map(str, options), strict=False))
        text = str([by_letter.get(text.strip("()"), text), *sorted(by_letter.values())])
    return text and hashlib.sha256(text.encode()).hexdigest()[:8]


def setting_text(value: Any) -> str:
    """A setting's value in one spelling, or 0,6 and 0.60 would pass for two temperatures."""
    text = "" if value is None else str(value).strip()
    return f"{number:.15g}" if text and math.isfinite(number := as_float(text)) else text
