"""`eval --model`: sampling and grading any model, with no workspace."""

import os
import re
import sys
from pathlib import Path
from typing import Any

import polars as pl
import typer
from filelock import FileLock

from fgrpo.config.base import Text
from fgrpo.config.catalogue import CATALOGUE
from fgrpo.config.models import Model
from fgrpo.config.names import BASE, job_key
from fgrpo.config.params import Params
from fgrpo.config.rollout import Rollout
from fgrpo.config.runtime import Runtime, Server
from fgrpo.config.validation import validate
from fgrpo.errors import InputError, suggest
from fgrpo.files import Checksums, atomic, digest, files_under, user_path, write_text
from fgrpo.formats.counts import COUNTS
from fgrpo.formats.problems import GOLDS, read_table
from fgrpo.jobs.params_file import Overrides
from fgrpo.jobs.run.one_evaluation import OneEvaluation
from fgrpo.model import adapter_folder
from fgrpo.model.source import locate, locate_model, locate_tokenizer
from fgrpo_cli.commands.without_workspace import Options, check_outputs
from fgrpo_cli.output.console import ConsoleReporter, say
from fgrpo_cli.output.streams import stdout_to_stderr

WORK = ".fgrpo-eval"
SAMPLES = 16
_RECORDED = {"temperature", "top_p", "top_k", "max_new_tokens"}


class _Options(Options):
    """`model`, too, is a single entry of params.yaml."""

    model: Model
    base_model: Text | None = None
    server: Server | None = None
    rollout: Rollout


def evaluate_model(
    data: str, overrides: Overrides, benchmark: str | None, outs: list[Path | None], dry_run: bool
) -> pl.DataFrame:
    """`outs` are where the counts and the verdicts go, if anywhere."""
    options = _Options.of({"rollout.n": SAMPLES} | _named(data) | overrides)
    check_outputs(outs, [Path(data)])
    source, benchmark = str(options.model.source), benchmark or Path(data).name.split(".")[0]
    if dry_run:
        say(f"Would sample {source} {options.rollout.n:,} times on each problem of {data}.")
        raise typer.Exit
    work = (outs[0].parent if outs[0] else Path()) / WORK
    write_text(work / ".gitignore", "*\n")
    served = options.server and f"{options.server.url} {options.server.model}"
    root = work / f"{_slug(source)}-{_slug(benchmark)}-{digest(f'{source} {data} {served}')[:8]}"
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    with FileLock(f"{root}.lock"), stdout_to_stderr():
        params = _params(options, _slug(source), _slug(benchmark), work)
        evaluation = OneEvaluation(params, root)
        evaluation.run(ConsoleReporter)
        say(f"The samples are in {evaluation.output('rollout')}.")
        return _write(evaluation, params.rollout, benchmark, *outs)


def _named(data: str) -> Overrides:
    path = user_path(data)
    if path.is_file() or (path.is_dir() and data not in CATALOGUE):
        return {"data.file": data}
    on_hub = re.fullmatch(r"\w[\w.-]*/[\w.-]+", data) and not path.suffix[1:].isalpha()
    if data in CATALOGUE or on_hub:
        return {"data.source": data}
    raise InputError(f"--data: {data} is no file, and no known name. {suggest(data, CATALOGUE)}")


def _slug(text: str) -> str:
    """A valid name. A model's is in its samples' seeds, so that two models share no noise."""
    name = "_".join(re.findall("[a-z0-9]+", text.lower()))[-48:]
    return name if name[:1].isalpha() else f"x{name}"


def _params(options: _Options, name: str, benchmark: str, work: Path) -> Params:
    model, rollout = _model(options, work), options.rollout
    if "max_new_tokens" not in rollout.model_fields_set:
        from fgrpo.model.shape import read_shape

        context = read_shape(locate_tokenizer(model, Path())).context
        if context and context // 2 < rollout.max_new_tokens:
            rollout = rollout.model_copy(update={"max_new_tokens": context // 2})
            say(f"Responses may have {context // 2:,} tokens, half of the model's context.")
    data: dict[str, Any] = options.data.model_dump(exclude_unset=True)
    data |= {key: _absolute(data[key]) for key in ("file", "reward", "verifiers") if data.get(key)}
    servers = {job_key(BASE, name): options.server} if options.server else {}
    sections = {
        "data": {benchmark: data | {"shaping": {}}},
        "models": {name: model},
        "benchmarks": [benchmark],
        "rollout": rollout,
        "eval": options.eval,
        "grading": options.grading,
        "runtime": options.runtime.model_copy(update={"servers": servers}),
    }
    return validate(Params, sections, "options")


def _model(options: _Options, work: Path) -> Model:
    """A hub id, or the absolute path of a folder that loads."""
    model = options.model
    folder = user_path(str(model.source))
    if adapter_folder.is_adapter(folder):
        base = options.base_model
        model = Model(source=base) if base else adapter_folder.base_of(folder)
        if not options.server:
            return Model(source=_absolute(_merged(folder, model, work, options.runtime)))
    elif options.base_model:
        raise InputError(f"--base-model goes with an adapter, and {folder} is no adapter's folder.")
    elif folder.is_dir():
        return model.model_copy(update={"source": _absolute(locate(folder, Path()))})
    if options.server:  # which has the weights
        return Model(source=_absolute(locate_tokenizer(model, Path())))
    return model


def _merged(adapter: Path, base: Model, work: Path, runtime: Runtime) -> Path:
    checksum, folder = Checksums(work / "checksums", strict=True), locate_model(base, Path())
    merged = work / f"merged-{digest(checksum(adapter) + checksum(folder))[:16]}"
    with FileLock(f"{merged}.lock"):
        if not merged.exists():
            say(f"Merging the adapter with {base.source}, into {merged}.")
            adapter_folder.merge(adapter, folder, merged, runtime)
    return merged


def _absolute(path: str | Path) -> str:
    return str(user_path(path).absolute())


def _write(
    evaluation: OneEvaluation,
    rollout: Rollout,
    benchmark: str,
    out: Path | None,
    verdicts: Path | None,
) -> pl.DataFrame:
    """The counts say how they were sampled, so that `compare` can warn where two files differ."""
    results, used = evaluation.output("eval"), evaluation.details("rollout")
    columns = rollout.model_dump(include=_RECORDED) | {"top_k": rollout.top_k or 0}
    columns |= {"benchmark": benchmark, "dtype": used["dtype"], "sampler": used["sampler"]}
    text = dict.fromkeys(("problem_id", "text_hash"), pl.String)
    counts = pl.read_csv((results / COUNTS).read_bytes(), schema_overrides=text)
    counts = counts.with_columns(**{name: pl.lit(value) for name, value in columns.items()})
    if out:
        with atomic(out) as partial:
            counts.write_csv(partial)
    if verdicts:
        golds = read_table(evaluation.output("prepare") / GOLDS).select("problem_id", gold="answer")
        with atomic(verdicts) as partial, partial.open("wb") as file:
            for shard in files_under(evaluation.output("rollout")):
                said = read_table(shard).select("finish_reason", response="text")
                graded = read_table(results / "verdicts" / shard.name).hstack(said)
                graded.join(golds, "problem_id", maintain_order="left").write_ndjson(file)
    return counts
