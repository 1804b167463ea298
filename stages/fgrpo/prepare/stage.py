"""The prepare stage: a data set's settings in, prompts and golds out."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fgrpo import layout
from fgrpo.config.data import MazeData, ProblemSettings
from fgrpo.config.models import Model
from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError
from fgrpo.files import remove, write_jsonl
from fgrpo.formats.demonstrations import Demonstration, write_demonstrations
from fgrpo.formats.problems import Problem, Prompt, write_plain_problems, write_problems
from fgrpo.formats.text import warner
from fgrpo.grading.grader import Grader
from fgrpo.jobs.specs import PrepareSpec
from fgrpo.jobs.specs.job import Details, Job
from fgrpo.prepare.cleaning import (
    FLAGS,
    REASONS,
    Cleaned,
    check_golds,
    clean,
    describe,
    require_problems,
)
from fgrpo.prepare.demonstrations import ADVICE, demonstrated
from fgrpo.prepare.episodes import read_episodes, with_tools
from fgrpo.prepare.reading import Row, read_problems_from
from fgrpo.prepare.sources import read_rows
from fgrpo.progress import Reporter
from fgrpo.tasks.registry import TASKS

DROPPED, FLAGGED = "dropped.jsonl", "flagged.jsonl"


def run(spec: PrepareSpec, job: Job) -> Details:
    out, published = job.output("problems"), Path(spec.outputs["problems"])
    remove(out)
    if isinstance(spec.data, MazeData):
        make = TASKS[spec.data.task].make_plain
        assert make
        write_plain_problems(out, spec.data.task, *make(spec.data))
        job.report.note(f"{spec.data.count:,} problems.")
        return Cleaned([]).summary() | {"rows": spec.data.count, "problems": spec.data.count}
    asked = [row for column in spec.demonstrations for row in _demonstrate(spec, column, job)]
    if spec.ungraded:  # its prompts are still shown, and compared with the benchmarks'
        distinct = {row.content: replace(row.problem, metadata={}) for row in asked}
        write_problems(out, list(distinct.values()))
        return Cleaned([]).summary() | {"rows": len(asked), "problems": len(distinct)}
    result = _prepare(spec.data, spec.tokenizer, job.root, job.runtime, job.report)
    write_problems(out, result.problems)
    _write_rejects(result, out / DROPPED, out / FLAGGED)
    _report(result, published / DROPPED, published / FLAGGED, job.report)
    return dict(result.summary())


def _demonstrate(spec: PrepareSpec, column: str, job: Job) -> list[Row]:
    """Writes the demonstrations in one column, and gives their rows."""
    settings = spec.data
    assert isinstance(settings, ProblemSettings)
    records = list(read_rows(settings, job.root, warner(job.report)))
    found = demonstrated(records, settings, column)
    if settings.many_turns:
        rows = with_tools([row for row, _ in found], settings, job.root)
        found = [(row, turns) for row, (_, turns) in zip(rows, found, strict=True)]
    long = _too_long([row for row, _ in found], settings, spec.tokenizer, job.root, job.runtime)
    gone = set(map(id, long))
    found = [(row, turns) for row, turns in found if id(row) not in gone]
    lost = f"{len(records) - len(found):,} of {len(records):,} rows lack a prompt or a reply"
    lost += ", or exceed max_prompt_tokens" * bool(long)
    if not found:
        raise InputError(f"data.{spec.key} holds no demonstrations: {lost}. {ADVICE}")
    job.report.note(f"{len(found):,} demonstrations.")
    if len(found) < len(records):
        job.report.note(f"Warning: {lost}, and are left out of the warm start.")
    path = job.output("problems") / Path(layout.demonstrations(spec.key, column)).name
    write_demonstrations(path, (Demonstration(row.problem, turns) for row, turns in found))
    return [row for row, _ in found]


def convert(
    settings: ProblemSettings,
    tokenizer: Model | None,
    out: Path | None,
    runtime: Runtime,
    report: Reporter,
) -> Cleaned:
    """Converts one data set to JSONL, outside any workspace."""
    if out is None:
        return _prepare(settings, tokenizer, Path(), runtime, report)
    if out.suffix != ".jsonl":
        raise InputError(f"{out}: the output is JSONL, so its name must end in .jsonl.")
    if settings.environment:
        raise InputError(
            "An environment makes its prompts as it starts, so they cannot be written to a file. "
            "Give the original rows along with the environment. To see a prompt, use --show."
        )
    rejects = out.with_suffix(f".{DROPPED}"), out.with_suffix(f".{FLAGGED}")
    if settings.file and Path(settings.file).resolve() in (p.resolve() for p in (out, *rejects)):
        raise InputError(f"That would overwrite {settings.file}. Give the output another name.")
    result = _prepare(settings, tokenizer, Path(), runtime, report)
    write_jsonl(out, map(_as_row, result.problems))
    _write_rejects(result, *rejects)
    _report(result, *rejects, report)
    return result


def _as_row(problem: Problem) -> dict[str, object]:
    unused = (("chat", True), ("stop", ()), ("setup", problem.setup))
    return dict(item for item in vars(problem).items() if item not in unused)


def _prepare(
    settings: ProblemSettings,
    tokenizer: Model | None,
    root: Path,
    runtime: Runtime,
    report: Reporter,
) -> Cleaned:
    source = str(settings.file or settings.source or settings.task or settings.environment)
    warn = warner(report)
    records = read_rows(settings, root, warn)
    if settings.many_turns:
        rows = read_episodes(records, settings, root, runtime.environment_workers, warn)
    else:
        rows = read_problems_from(records, settings, warn)
    result = clean(rows, source)
    result.drop("too_long", _too_long(result.kept, settings, tokenizer, root, runtime))
    require_problems(result, source)
    with Grader(None, runtime, root) as grader:
        check_golds(result, grader)
    return result


def _too_long(
    rows: Sequence[Row],
    settings: ProblemSettings,
    model: Model | None,
    root: Path,
    runtime: Runtime,
) -> list[Row]:
    if not (settings.max_prompt_tokens and model):
        return []
    from fgrpo.model.codec import Codec, load_tokenizer
    from fgrpo.model.source import locate_tokenizer

    codec = Codec(load_tokenizer(locate_tokenizer(model, root), runtime.trust_remote_code))
    encoded = zip(rows, codec.encode_prompts([row.problem for row in rows]), strict=True)
    return [row for row, tokens in encoded if len(tokens) > settings.max_prompt_tokens]


def _write_rejects(result: Cleaned, dropped: Path, flagged: Path) -> None:
    for path, rows in ((dropped, result.dropped), (flagged, result.flagged)):
        if rows:
            write_jsonl(path, (describe(*row) for row in rows))
        else:
            remove(path)


def _report(result: Cleaned, dropped: Path, flagged: Path, report: Reporter) -> None:
    counts = result.summary()
    tasks = " and ".join(dict.fromkeys(problem.task for problem in result.problems))
    report.note(f"{counts['problems']:,} problems from {counts['rows']:,} rows. Task: {tasks}.")
    for what, names, path in (("left out", REASONS, dropped), ("kept but suspect", FLAGS, flagged)):
        if found := ", ".join(f"{counts[n]:,} {n.replace('_', ' ')}" for n in names if counts[n]):
            report.note(f"Warning: rows {what}: {found}. See {path}.")


def preview(
    prompt: Prompt, model: Model | None, root: Path, trusted: bool, report: Reporter
) -> str:
    """A prompt as its model will see it: the very tokens, special ones too, as text."""
    if prompt.stop:
        report.note(f"Responses stop at {', '.join(map(repr, prompt.stop))}.")
    if model is None or not model.source:
        report.note("No tokenizer is at hand, so no chat template or special token is shown.")
        turns = (f"[{message['role']}]\n{message['content']}" for message in prompt.prompt)
        return "\n".join(turns) if prompt.chat else prompt.raw_text
    from fgrpo.model.codec import Codec, load_tokenizer
    from fgrpo.model.source import locate_tokenizer

    codec = Codec(load_tokenizer(locate_tokenizer(model, root), trusted))
    (tokens,) = codec.encode_prompts([prompt])
    report.note(f"Problem {prompt.problem_id} is {len(tokens):,} tokens for {model.source}.")
    return str(codec.tokenizer.decode(tokens.tolist(), clean_up_tokenization_spaces=False))
