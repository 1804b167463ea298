"""Files of samples, as `compare` and `eval --responses` both find, check and pool them."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from fgrpo.errors import InputError
from fgrpo.files import files_under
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
_CUT_OFF = ("length", "max_tokens", "model_length", "max_output_tokens")


def grouped(paths: Sequence[Path]) -> list[list[Path]]:
    """Each path alone, but for files that hold samples of the same problems."""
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


def open_table(path: Path, known: Sequence[str], scoring: Scoring, warn: Warn) -> SampleFile:
    # A document with `eval` is inspect_ai's or evalplus's, and is read as one row.
    named = filter(None, ("eval", scoring.id_column, scoring.response_column))
    records = read_records(path, (*known, *named), scoring.encoding, warn)
    if (first := next(records, None)) is None:
        raise InputError(f"{path} holds no counts, samples or responses.")
    return SampleFile(path, first, chain([first], records), scoring, warn)


def read_samples(tables: Iterable[SampleFile]) -> Iterator[tuple[Logged, str]]:
    """Each row with the hash of its problem's text. Refuses rows that must not be pooled."""
    from fgrpo.formats.problems import text_hash  # loads polars, which counts tables do without

    hashed = lru_cache(maxsize=1024)(text_hash)
    fixed: dict[str, Any] | None = None
    numbered: set[tuple[object, ...]] = set()
    for row in chain.from_iterable(map(read_logged, tables)):
        record, text = row.record, row.text and hashed(row.text)
        if fixed is None:
            fixed = {name: record.get(name) for name in _ONE_A_RUN if record.has(name)}
            number = record.first_of(_SAMPLE_NUMBERS)
        if not (row.problem_id or text):
            raise InputError(f"{record.place}: the row does not say which problem it belongs to.")
        for name, value in fixed.items():
            if record.get(name) != value:
                raise InputError(
                    f"{record.place}: {name} is {record.get(name)}, but {value} above. "
                    "A file must hold one model's samples."
                )
        if number and (sample := record.text(number)).isdigit():
            key = (row.benchmark, row.problem_id, record.text("seed"), text, sample)
            if key in numbered:
                raise InputError(f"{record.place}: sample {sample} of its problem is listed twice.")
            numbered.add(key)
        yield row, text


def finish_reason(value: Any) -> str:
    """`length` for every spelling of a response that was cut off."""
    reason = str(value.get("type") if isinstance(value, dict) else value).lower()
    return "length" if reason in _CUT_OFF else reason


def are_training_seeds(
    sizes: Collection[tuple[object, str, int]], scoring: Scoring, source: object, warn: Warn
) -> bool:
    """`sizes` has a problem, a seed and its number of samples. If not, seeds are to be pooled."""
    problems, seeds, samples = map(set, zip(*sizes, strict=True))
    if scoring.seeds or len(seeds) == 1:
        return scoring.seeds != "sampling"
    training = min(samples) > 1 and len(sizes) == len(problems) * len(seeds)
    taken, other = ("training", "sampling") if training else ("sampling", "training")
    warn(
        f"{source}: the {len(seeds):,} values of `seed` are taken for {taken} seeds"
        f"{'' if training else ', and their samples are pooled'}. If they are not, give "
        f"--seeds {other}."
    )
    return training


def setting_text(value: Any) -> str:
    """One spelling for each number, or 0,6 and 0.60 would pass for two temperatures."""
    text = "" if value is None else str(value).strip()
    return f"{number:.15g}" if text and math.isfinite(number := as_float(text)) else text
