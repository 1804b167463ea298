"""For notebooks: a workspace's stored results as polars frames, and comparisons of them.

Nothing here runs a job, so it shows what was last made, whatever params.yaml says now.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count
from os import PathLike, fspath
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import polars as pl

from fgrpo import layout
from fgrpo.compare.load.arguments import Arguments
from fgrpo.compare.load.study import RunRecord, study_of
from fgrpo.compare.record import ComparisonRecord
from fgrpo.compare.report import render
from fgrpo.compare.testing.build import compare
from fgrpo.config.compare import Compare
from fgrpo.config.names import BASE, JobKey
from fgrpo.config.params import require
from fgrpo.config.validation import validate
from fgrpo.errors import InputError
from fgrpo.files import user_path
from fgrpo.formats.counts import COUNTS, read_counts
from fgrpo.formats.graded import scan_graded
from fgrpo.formats.results import Results
from fgrpo.formats.samples.scores import Scoring
from fgrpo.jobs.store.runs import load_runs, start_seed

AnyPath = str | PathLike[str]
Compared = AnyPath | pl.DataFrame
Names = str | Sequence[str] | None


class _Stored(NamedTuple):
    run: str
    key: str
    parts: JobKey


class Comparison:
    """What `fgrpo compare` finds. A notebook shows it as tables."""

    def __init__(self, record: ComparisonRecord, write: Callable[[Path], object]) -> None:
        self._record, self._write = record, write
        self.json = self._record.as_dict()
        """All that `--format json` prints."""
        self.warnings = self._record.warnings
        self.rows = pl.DataFrame(render.flat_rows(self._record), infer_schema_length=None)
        """The columns of `--format csv`."""

    def write_report(self, folder: AnyPath) -> Path:
        """Writes the page, figures and tables, and returns the page's path."""
        self._write(Path(folder))
        return Path(folder) / "report.html"

    def _repr_markdown_(self) -> str:
        return render.markdown(self._record)

    __str__ = _repr_markdown_


def load_counts(
    workspace: AnyPath = ".", runs: Names = None, benchmarks: Names = None
) -> pl.DataFrame:
    """A row for each run, seed and problem, with its `n` and `correct`."""
    root = workspace_root(workspace)
    return pl.concat(
        _labelled(read_counts(root / layout.evaluation(found.key) / COUNTS).drop("seed"), found)
        for found in _stored(root, "eval", runs, benchmarks)
    )


def load_samples(
    workspace: AnyPath = ".", runs: Names = None, benchmarks: Names = None
) -> pl.DataFrame:
    """A row for each graded response, with its `text` and verdict. Token ids are left out."""
    root, tables = workspace_root(workspace), []
    for found in _stored(root, "eval", runs, benchmarks):
        if not (rollouts := root / layout.rollouts(found.key)).exists():
            raise InputError(f"{rollouts} is missing. `dvc pull` or `fgrpo eval` brings it back.")
        joined = scan_graded(rollouts, root / layout.evaluation(found.key)).drop("token_ids")
        table = joined.select(pl.lit(found.parts.data).alias("benchmark"), pl.all()).collect()
        tables.append(_labelled(table, found))
    return pl.concat(tables, how="diagonal_relaxed")


def load_metrics(workspace: AnyPath = ".", runs: Names = None) -> pl.DataFrame:
    """A row for each run, seed and training step, with its reward, entropy and the rest."""
    root, tables = workspace_root(workspace), []
    for found in _stored(root, "train", runs):
        table = pl.read_csv(root / layout.steps(found.key), glob=False, infer_schema=False)
        numbers = table.select(pl.col("step").cast(pl.Int64), pl.exclude("step").cast(pl.Float64))
        tables.append(_labelled(numbers, found))
    return pl.concat(tables, how="diagonal")


def compare_runs(
    *runs: Compared | Mapping[str, Compared],
    workspace: AnyPath = ".",
    k: int | Sequence[int] | None = None,
    pairs: bool = False,
    scoring: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Comparison:
    """As `fgrpo compare`: the first is the baseline, and each is a run, a path or `NAME=PATH`.

    A frame of counts stands for each run in its `run` column. A dict names frames or paths.
    `settings` are those under `compare` in params.yaml, such as `alpha`. `scoring` may hold the
    files' `metric`, `threshold`, `encoding` and `seeds`.
    """
    if chosen := settings.keys() & {"baseline", "runs"}:
        raise InputError(f"Name the runs in order, baseline first, and leave out {min(chosen)}.")
    for name in scoring or {}:
        require("scoring option", name, vars(Scoring()))
    ks = None if k is None else [k] if isinstance(k, int) else list(k)
    options = validate(Compare, settings | {"k": ks}, "compare_runs")
    with TemporaryDirectory() as folder:
        named = Arguments(_arguments(runs, Path(folder)))
        paired, files = named.pairs(pairs), named.read_files(Scoring(**scoring or {}))
    stored, records = _load_runs(workspace_root(workspace), named.runs) if named.runs else ({}, {})
    record = compare(study := study_of(files | stored, paired, options, records))

    def write(folder: Path) -> None:
        from fgrpo.compare.report.page import write_report

        write_report(study, record, folder)

    return Comparison(record, write)


def _arguments(
    runs: Iterable[Compared | Mapping[str, Compared]], folder: Path
) -> Iterator[str | tuple[str, Path]]:
    """Frames are written to `folder`, and so are read and checked as files are."""
    taken = {run for run in runs if isinstance(run, str)}
    for run in runs:
        for label, given in run.items() if isinstance(run, Mapping) else [(None, run)]:
            if not isinstance(given, pl.DataFrame):
                path = given if isinstance(given, str) else _as_path(given)
                yield (label, Path(path)) if label else path
                continue
            parts = given.partition_by("run") if "run" in given else [given]
            if label and len(parts) > 1:
                raise InputError(
                    f"The frame called {label} holds several runs. Filter it by `run`."
                )
            for part in parts or [given]:
                name = label or str(part["run"].first() if "run" in part else "responses")
                names = (f"{name} ({n})" if n > 1 else name for n in count(1))
                taken.add(name := next(one for one in names if one not in taken))
                path = str(folder / f"frame-{len(taken)}.parquet")
                part.drop("run", strict=False).write_parquet(path)
                yield name, Path(path)


def _load_runs(root: Path, runs: list[str]) -> tuple[dict[str, Results], dict[str, RunRecord]]:
    """The runs' stored results, on the data sets that all of them have."""
    stored = {run: _stored(root, "eval", run) for run in runs}
    shared = set.intersection(*({found.parts.data for found in own} for own in stored.values()))
    if not shared:
        raise InputError(f"No data set has been evaluated for all of {', '.join(stored)}.")
    keys = {run: [f.key for f in own if f.parts.data in shared] for run, own in stored.items()}
    return load_runs(root, keys, runs, sorted(root.glob(layout.metrics("drift", "*"))))


def _as_path(path: PathLike[str]) -> str:
    """A folder's bare name would be taken for a run's."""
    text = fspath(path)
    return text if "." in text or "/" in text else f"{text}/"


def workspace_root(workspace: AnyPath) -> Path:
    start = user_path(workspace).absolute()
    for folder in (start, *start.parents) if start.is_dir() else ():
        if (folder / layout.PARAMS).is_file():
            return folder
    raise InputError(f"{start} is not in a workspace: there is no {layout.PARAMS} there or above.")


def _stored(root: Path, stage: str, runs: Names, benchmarks: Names = None) -> list[_Stored]:
    """The finished jobs of a stage, for these runs and data sets."""
    keys = sorted(path.stem for path in root.glob(layout.manifest(stage, "*")))
    if not keys:
        raise InputError(f"{root} has no finished {stage} job. Run `fgrpo {stage}` there.")
    form = "{policy}-{data}" if stage == "eval" else "{policy}"
    parsed = {key: JobKey.parse(key, form) for key in keys}
    parsed |= {k: p._replace(seed=start_seed(root, k)) for k, p in parsed.items() if p.model}
    several = len({parts.model for parts in parsed.values() if parts.model and not parts.seed}) > 1
    firsts = {parts.model for parts in parsed.values() if parts.model and parts.seed == 0}
    wanted, data = ([names] if isinstance(names, str) else names for names in (runs, benchmarks))
    found = []
    for key, parts in parsed.items():
        # The start models of a list are one run, which is named after the first.
        model = min(firsts) if parts.seed and len(firsts) == 1 else parts.model
        run = f"{parts.run}:{parts.step}" if parts.step else parts.run or f"{BASE}_{model}"
        found.append(
            _Stored(run if parts.run or several or run in (wanted or ()) else BASE, key, parts)
        )
    for name in wanted or ():
        require("stored run", name, dict.fromkeys(f.run for f in found))
    found = [f for f in found if not wanted or f.run in wanted]
    for name in data or ():
        require("evaluated data set", name, dict.fromkeys(f.parts.data for f in found))
    return [f for f in found if not data or f.parts.data in data]


def _labelled(table: pl.DataFrame, found: _Stored) -> pl.DataFrame:
    seed = pl.lit(found.parts.seed, pl.Int64)
    return table.select(pl.lit(found.run).alias("run"), seed.alias("seed"), pl.all())
