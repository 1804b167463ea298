"""The commands as functions, for scripts and notebooks. They print their progress to stderr."""

import json
import shutil
from collections.abc import Iterable, Mapping
from os import PathLike, fspath
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from fgrpo import layout
from fgrpo.api.results import AnyPath, Comparison, workspace_root
from fgrpo.config.data import Dataset
from fgrpo.config.params import require
from fgrpo.config.rollout import Rollout
from fgrpo.errors import InputError, explained
from fgrpo.files import user_path
from fgrpo.formats.samples.scores import Scoring
from fgrpo.jobs import standalone
from fgrpo.jobs.comparisons import stored_comparison
from fgrpo.jobs.driver import Driver
from fgrpo.jobs.params_file import Overrides
from fgrpo.jobs.workspace import Workspace
from fgrpo.progress import Display

_DATA = {name: f"data.{name}" for name in Dataset.model_fields}
_GRADING = _DATA | {"problems": "data.file"}
_SAMPLING = _DATA | {name: f"rollout.{name}" for name in Rollout.model_fields}
_SAMPLING |= {"server": "server.url", "served_model": "server.model", "base_model": "base_model"}
_SAMPLING |= {"chat_template": "model.chat_template"}
"""The setting that each keyword stands for."""
_COLUMNS = ("id_column", "response_column", "seeds")


def run(
    workspace: AnyPath = ".", *, jobs: int | None = None, settings: Mapping[str, Any] | None = None
) -> Comparison:
    """As `fgrpo run`: does every job that is not up to date, and gives the comparison.

    `settings` are what `--set` takes, as in `{"rollout.n": 64}`.
    """
    root, display = workspace_root(workspace), Display()
    overrides = dict(settings or {}) | ({} if jobs is None else {"runtime.jobs": jobs})
    driver = Driver(Workspace(root, display), overrides)
    try:
        with explained():
            driver.run_all()
        record = stored_comparison(root, None, display)
    finally:
        driver.release()

    def write(folder: Path) -> None:
        if stored_comparison(root, None, display).as_dict() != record.as_dict():
            raise InputError("The workspace holds another comparison by now. Run it again.")
        if folder.resolve() != (stored := root / layout.COMPARISON).resolve():
            shutil.copytree(stored, folder, dirs_exist_ok=True)

    return Comparison(record, write)


def evaluate_model(
    model: AnyPath | None,
    data: AnyPath = "",
    *,
    benchmark: str | None = None,
    out: AnyPath | None = None,
    verdicts: AnyPath | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> pl.DataFrame:
    """As `fgrpo eval --model`: samples and grades, and gives a row of counts for each problem.

    `options` are `server`, `served_model`, `base_model`, `chat_template`, and the settings of
    `rollout` and of a data set, such as `n` and `reward`. For a chat `server`, `model` is None.
    """
    overrides = _overrides(options, _SAMPLING, settings)
    overrides |= {} if model is None else {"model.source": fspath(model)}
    if not (name := standalone.model_name(overrides)):
        raise InputError("Give a model, or a chat server's address as `server`.")
    with explained():
        wanted = (fspath(data), overrides, benchmark, _outputs(out, verdicts), Display())
        return standalone.evaluate_model(*wanted).select(pl.lit(name).alias("run"), pl.all())


def grade(
    responses: AnyPath | pl.DataFrame | Iterable[Mapping[str, Any]],
    *,
    benchmark: str | None = None,
    out: AnyPath | None = None,
    verdicts: AnyPath | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> pl.DataFrame:
    """As `fgrpo eval --responses`: grades a file, a frame or rows, and gives the counts.

    `options` are `problems`, `id_column`, `response_column`, `seeds`, and a data set's settings,
    such as `task` and `reward`. `problems`, too, may be a file, a frame or rows.
    """
    columns = {name: options.pop(name) for name in _COLUMNS if name in options}
    with explained(), TemporaryDirectory() as folder:
        if not isinstance(options.get("problems"), str | PathLike | None):
            options["problems"] = _as_file(options["problems"], Path(folder) / "problems")
        overrides, outputs = _overrides(options, _GRADING, settings), _outputs(out, verdicts)
        wanted = (overrides, benchmark, Scoring(**columns), outputs, Display())
        if isinstance(responses, str | PathLike):
            counts = standalone.grade_file(user_path(responses), *wanted)
            return counts.select(pl.lit(fspath(responses)).alias("run"), pl.all())
        return standalone.grade_file(_as_file(responses, Path(folder) / "responses"), *wanted)


def _as_file(rows: Any, stem: Path) -> Path:
    """Rows in memory are read and checked as a file is. Frames may be polars' or pandas'."""
    if write := getattr(rows, "write_parquet", None) or getattr(rows, "to_parquet", None):
        write(path := stem.with_suffix(".parquet"))
        return path
    rows = list(rows)
    if not all(isinstance(row, Mapping) for row in rows):
        raise InputError("Each row must be a dict, as of `problem`, `response` and `answer`.")
    # NumPy's numbers and arrays have `tolist`.
    encoder = json.JSONEncoder(default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))
    (path := stem.with_suffix(".jsonl")).write_text(
        "\n".join(encoder.encode(dict(r)) for r in rows)
    )
    return path


def _overrides(
    options: Mapping[str, Any], known: Mapping[str, str], settings: Mapping[str, Any] | None
) -> Overrides:
    overrides = dict(settings or {})
    for name, value in options.items():
        require("option", name, known)
        if callable(value):
            raise InputError(
                f"{name} runs in another process, so name it as 'my_file.py:function'."
            )
        overrides[known[name]] = fspath(value) if isinstance(value, PathLike) else value
    return overrides


def _outputs(*paths: AnyPath | None) -> standalone.Outputs:
    return standalone.Outputs(*(None if path is None else user_path(path) for path in paths))
