"""`prepare` and `eval` with no workspace: on a file of problems or responses, or on any model."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import polars as pl
from filelock import FileLock

from fgrpo import layout
from fgrpo.config.base import Settings, Text
from fgrpo.config.catalogue import CATALOGUE, with_known_settings
from fgrpo.config.data import Dataset
from fgrpo.config.grading import Grading
from fgrpo.config.models import Model
from fgrpo.config.names import BASE, job_key
from fgrpo.config.params import Params
from fgrpo.config.rollout import Eval, Rollout
from fgrpo.config.runtime import Runtime, Server
from fgrpo.config.validation import validate
from fgrpo.errors import DryRunEnded, InputError, suggest
from fgrpo.evaluate.responses import Responses, grade_responses
from fgrpo.files import Checksums, atomic, digest, files_under, remove, user_path, write_text
from fgrpo.formats.counts import COUNTS
from fgrpo.formats.problems import GOLDS, read_table
from fgrpo.formats.samples.scores import Scoring
from fgrpo.formats.transcripts import EPISODE_COUNTS, TRANSCRIPT
from fgrpo.grading.grader import Grader
from fgrpo.grading.verdict import DETAILS
from fgrpo.jobs.params_file import Overrides, overridden
from fgrpo.jobs.plan import Plan
from fgrpo.jobs.run.execute import execute, logged
from fgrpo.jobs.store.keys import write_key
from fgrpo.jobs.store.locks import sweep
from fgrpo.model import adapter_folder
from fgrpo.model.source import OWN_TEMPLATE, locate, locate_model, locate_tokenizer
from fgrpo.prepare.stage import convert, preview
from fgrpo.progress import Display
from fgrpo.tasks.code.sandbox import Sandbox

WORK = ".fgrpo-eval"
SAMPLES, SEEDS = 16, 100
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
_PATHS = ("file", "reward", "verifiers", "environment")
_RECORDED = {"temperature", "top_p", "top_k", "max_new_tokens"}


class Options(Settings):
    """What `--set` reaches here: `data` is one entry of that section of params.yaml."""

    data: Dataset
    eval: Eval = Eval()
    grading: Grading = Grading()
    runtime: Runtime = Runtime()

    @classmethod
    def of(cls, overrides: Overrides) -> Self:
        raw = overridden({}, overrides)
        return validate(cls, raw | {"data": with_known_settings("", raw.get("data"))}, "options")


class ModelOptions(Options):
    """`model`, too, is a single entry of params.yaml."""

    model: Model
    base_model: Text | None = None
    server: Server | None = None
    rollout: Rollout


class Outputs(NamedTuple):
    """Where an evaluation's counts and verdicts go, if anywhere."""

    counts: Path | None = None
    verdicts: Path | None = None

    def check(self, *inputs: Path) -> None:
        for out, suffix in ((self.counts, ".csv"), (self.verdicts, ".jsonl")):
            if out and any(out.resolve().is_relative_to(path.resolve()) for path in inputs):
                raise InputError(
                    f"{out} is, or lies in, what is being read. Choose another name for the output."
                )
            if out and out.suffix != suffix:
                raise InputError(f"{out}: this output's name must end in {suffix}.")

    def write(self, counts: pl.DataFrame) -> pl.DataFrame:
        if self.counts:
            write_text(self.counts, counts.write_csv())
        return counts


def convert_file(
    overrides: Overrides,
    tokenizer: str | None,
    out: Path | None,
    show: bool,
    display: Display,
    dry_run: bool = False,
) -> dict[str, Any] | str:
    """Prepares one file. Gives the counts of its rows, or with `show` its first prompt."""
    options = Options.of(overrides)
    settings, runtime = options.data.problem_settings, options.runtime
    if settings.max_prompt_tokens and not tokenizer:
        raise InputError("To count a prompt's tokens, give --tokenizer: a hub id or a folder.")
    if dry_run:
        name = settings.file
        display.say(f"Would convert {name} to {out}." if out else f"Would read {name}.")
        raise DryRunEnded
    model = Model(source=tokenizer) if tokenizer else None
    with display.reporter("prepare") as report:
        result = convert(settings, model, out, runtime, report)
        if show:
            return preview(result.problems[0], model, Path(), runtime.trust_remote_code, report)
    return {"data": settings.file} | result.summary()


def grade_file(
    path: Path,
    overrides: Overrides,
    benchmark: str | None,
    scoring: Scoring,
    outputs: Outputs,
    display: Display,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Grades responses that were made elsewhere, and gives their counts."""
    listed = "data.file" in overrides or "data.source" in overrides
    options = Options.of(overrides if listed else overrides | {"data.file": str(path)})
    settings = options.data.problem_settings
    outputs.check(path, Path(settings.file or path))
    if dry_run:
        display.say(f"Would grade {path}.")
        raise DryRunEnded
    if listed:  # never named after the responses, or two models' counts would not pair
        benchmark = benchmark or Path(settings.file or str(settings.source)).name.split(".")[0]
    else:
        settings = settings.model_copy(update={"file": None})
    source = Responses(path, settings, benchmark, replace(scoring, encoding=settings.encoding))
    judging, grade_cut_off = options.data.judging(options.grading), options.eval.cut_off == "grade"
    grader = Grader(judging, options.runtime, Path(), grade_cut_off)
    with grader, display.reporter("eval") as report:
        return outputs.write(grade_responses(source, grader, outputs.verdicts, report))


class _Evaluation:
    """Runs the four jobs of one model on one data set, in a folder that has no DVC."""

    def __init__(self, params: Params, root: Path, display: Display) -> None:
        # A server may hold other weights by now, so only an unfinished evaluation goes on.
        if params.runtime.servers and any(root.glob(layout.manifest("eval", "*"))):
            remove(earlier := root.with_name(f"{root.name}-earlier"))
            root.rename(earlier)
        try:
            plan = Plan(params, root)
        except InputError as error:
            raise InputError(str(error).removeprefix(f"{layout.PARAMS}: ")) from None
        jobs = plan.with_ancestors(job for job in plan.jobs if job.stage == "eval")
        self._root, self._jobs = root, {job.stage: job for job in jobs}
        for job in jobs:
            if (
                job.stage == "rollout"
                and "code" in read_table(self.output("prepare") / GOLDS)["task"]
            ):
                (data,) = params.data.values()
                assert isinstance(data, Dataset)
                Sandbox.proven(params.grading.sandbox, data.packages).close()  # before sampling
            # The other two are quick, and say what the user should know of the data.
            if job.stage in ("prepare", "eval") or plan.store.why_stale(job):
                write_key(job, plan.store)
                with display.reporter(job.stage) as report, logged(root, job.name):
                    execute(root / job.path, root, params.runtime, report)
                sweep(root, lambda _: True)
                plan.look_again()
        self.sampled = plan.store.manifest(self._jobs["rollout"].manifest)["details"]

    def output(self, stage: str) -> Path:
        return self._root / next(iter(self._jobs[stage].outputs.values()))


def evaluate_model(
    data: str,
    overrides: Overrides,
    benchmark: str | None,
    outputs: Outputs,
    display: Display,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Samples and grades a model in a folder beside the counts, where a second call resumes.

    With a server and no model, it asks for chat completions. With an environment and no data,
    the problems are seeds.
    """
    if "model.source" not in overrides and "server.url" in overrides:
        overrides = {"model.source": model_name(overrides), "server.chat": True} | overrides
    if data:
        problems: Overrides = {_data_setting(data): data}
        benchmark = benchmark or Path(data).name.split(".")[0]
    elif data := overrides.get("data.environment", ""):
        problems = {"data.count": SEEDS, "data.split": "test"}
        benchmark = benchmark or data.rpartition(":")[2]
    else:
        raise InputError("Give --data: a file, a hub id or a name such as math500.")
    options = ModelOptions.of({"rollout.n": SAMPLES} | problems | overrides)
    outputs.check(Path(data))
    source = str(options.model.source)
    if dry_run:
        n = options.rollout.n
        display.say(f"Would sample {source} {n:,} times on each problem of {data}.")
        raise DryRunEnded
    if (server := options.server) and server.chat and not server.model:
        from fgrpo.sampling.server_client import Client

        with display.reporter("eval") as report:  # so that no other model's samples are resumed
            server = server.model_copy(update={"model": Client(server, report).find_model()[0]})
        options = options.model_copy(update={"server": server})
    work = (outputs.counts.parent if outputs.counts else Path()) / WORK
    write_text(work / ".gitignore", "*\n")
    served = server and server.identity
    root = work / f"{_slug(source)}-{_slug(benchmark)}-{digest(f'{source} {data} {served}')[:8]}"
    with FileLock(f"{root}.lock"):
        params = _params(options, _slug(source), _slug(benchmark), work, display)
        evaluation = _Evaluation(params, root, display)
        display.say(f"The samples are in {evaluation.output('rollout')}.")
        if outputs.verdicts:
            _write_verdicts(evaluation, outputs.verdicts)
        return outputs.write(_counts(evaluation, params.rollout, benchmark))


def model_name(overrides: Overrides) -> str | None:
    """What to call the model that `evaluate_model` is asked for."""
    names = map(overrides.get, ("model.source", "server.model", "server.url"))
    return next(filter(None, names), None)


def _data_setting(data: str) -> str:
    path = user_path(data)
    if path.is_file() or (path.is_dir() and data not in CATALOGUE):
        return "data.file"
    if data in CATALOGUE or (_HUB_ID.fullmatch(data) and not path.suffix[1:].isalpha()):
        return "data.source"
    raise InputError(f"--data: {data} is no file, and no known name. {suggest(data, CATALOGUE)}")


def _slug(text: str) -> str:
    """A valid name. A model's is in its samples' seeds, so that two models share no noise."""
    name = "_".join(re.findall("[a-z0-9]+", text.lower()))[-48:]
    return name if name[:1].isalpha() else f"x{name}"


def _params(
    options: ModelOptions, name: str, benchmark: str, work: Path, display: Display
) -> Params:
    chats, rollout = options.server and options.server.chat, options.rollout
    model = options.model if chats else _model(options, work, display)
    if template := options.model.chat_template:
        template = template if template == OWN_TEMPLATE else _absolute(template)
        model = model.model_copy(update={"chat_template": template})
    if not chats and "max_new_tokens" not in rollout.model_fields_set:
        from fgrpo.model.shape import read_shape

        context = read_shape(locate_tokenizer(model, Path())).context
        if context and context // 2 < rollout.max_new_tokens:
            rollout = rollout.model_copy(update={"max_new_tokens": context // 2})
            display.say(f"Responses may have {context // 2:,} tokens, half of the model's context.")
    data: dict[str, Any] = options.data.model_dump(exclude_unset=True)
    data |= {key: _absolute(data[key]) for key in _PATHS if data.get(key)}
    data["tools"] = [_absolute(tool) if ":" in tool else tool for tool in options.data.tools]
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


def _model(options: ModelOptions, work: Path, display: Display) -> Model:
    """A hub id, or the absolute path of a folder that loads."""
    model = options.model
    folder = user_path(str(model.source))
    if adapter_folder.is_adapter(folder):
        base = options.base_model
        model = Model(source=base) if base else adapter_folder.base_of(folder)
        if not options.server:
            return Model(source=_absolute(_merged(folder, model, work, options.runtime, display)))
    elif options.base_model:
        raise InputError(f"--base-model goes with an adapter, and {folder} is no adapter's folder.")
    elif folder.is_dir():
        return model.model_copy(update={"source": _absolute(locate(folder, Path()))})
    if options.server:  # which has the weights
        return Model(source=_absolute(locate_tokenizer(model, Path())))
    return model


def _merged(adapter: Path, base: Model, work: Path, runtime: Runtime, display: Display) -> Path:
    checksum, folder = Checksums(work / "checksums", strict=True), locate_model(base, Path())
    merged = work / f"merged-{digest(checksum(adapter) + checksum(folder))[:16]}"
    with FileLock(f"{merged}.lock"):
        if not merged.exists():
            display.say(f"Merging the adapter with {base.source}, into {merged}.")
            adapter_folder.merge(adapter, folder, merged, runtime)
    return merged


def _absolute(path: str | Path) -> str:
    return str(user_path(path).absolute())


def _counts(evaluation: _Evaluation, rollout: Rollout, benchmark: str) -> pl.DataFrame:
    """The counts say how they were sampled, so that `compare` can warn where two files differ."""
    results, used = evaluation.output("eval"), evaluation.sampled
    columns = rollout.model_dump(include=_RECORDED) | {"top_k": rollout.top_k or 0}
    columns |= {"benchmark": benchmark, "dtype": used["dtype"], "sampler": used["sampler"]}
    text = dict.fromkeys(("problem_id", "text_hash"), pl.String)
    counts = pl.read_csv((results / COUNTS).read_bytes(), schema_overrides=text)
    return counts.with_columns(**{name: pl.lit(value) for name, value in columns.items()})


def _write_verdicts(evaluation: _Evaluation, path: Path) -> None:
    golds = read_table(evaluation.output("prepare") / GOLDS).select("problem_id", gold="answer")
    with atomic(path) as partial, partial.open("wb") as file:
        for shard in files_under(evaluation.output("rollout")):
            told = [TRANSCRIPT] * (TRANSCRIPT in (samples := read_table(shard)))
            said = samples.select("finish_reason", *told, response="text")
            graded = read_table(evaluation.output("eval") / "verdicts" / shard.name).hstack(said)
            graded = graded.join(golds, "problem_id", maintain_order="left")
            for row in graded.iter_rows(named=True):
                if details := row.pop(DETAILS, None):
                    row[DETAILS] = json.loads(details)
                if episode := row.pop(TRANSCRIPT, None):
                    row |= {name: episode[name] for name in EPISODE_COUNTS}
                    row["messages"] = json.loads(episode["messages"])
                file.write(f"{json.dumps(row, ensure_ascii=False)}\n".encode())
