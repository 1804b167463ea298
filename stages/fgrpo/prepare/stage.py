"""The prepare stage: a data set's settings in, prompts and golds out."""

from pathlib import Path

from fgrpo.config.data import MazeData, ProblemSettings
from fgrpo.config.models import Model
from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError
from fgrpo.files import remove, write_jsonl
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
from fgrpo.prepare.reading import read_problems_from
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
    result = _prepare(spec.data, spec.tokenizer, job.root, job.runtime, job.report)
    write_problems(out, result.problems)
    _write_rejects(result, out / DROPPED, out / FLAGGED)
    _report(result, published / DROPPED, published / FLAGGED, job.report)
    return dict(result.summary())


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
    rejects = out.with_suffix(f".{DROPPED}"), out.with_suffix(f".{FLAGGED}")
    if settings.file and Path(settings.file).resolve() in (p.resolve() for p in (out, *rejects)):
        raise InputError(f"That would overwrite {settings.file}. Give the output another name.")
    result = _prepare(settings, tokenizer, Path(), runtime, report)
    write_jsonl(out, map(_as_row, result.problems))
    _write_rejects(result, *rejects)
    _report(result, *rejects, report)
    return result


def _as_row(problem: Problem) -> dict[str, object]:
    unused = (("chat", True), ("stop", ()))
    return dict(item for item in vars(problem).items() if item not in unused)


def _prepare(
    settings: ProblemSettings,
    tokenizer: Model | None,
    root: Path,
    runtime: Runtime,
    report: Reporter,
) -> Cleaned:
    source = str(settings.file or settings.source or settings.task)
    warn = warner(report)
    result = clean(read_problems_from(read_rows(settings, root, warn), settings, warn), source)
    if settings.max_prompt_tokens and tokenizer:
        from fgrpo.model.codec import Codec, load_tokenizer
        from fgrpo.model.source import locate_tokenizer

        codec = Codec(load_tokenizer(locate_tokenizer(tokenizer, root), runtime.trust_remote_code))
        encoded = zip(result.kept, codec.encode_prompts(result.problems), strict=True)
        too_long = [row for row, tokens in encoded if len(tokens) > settings.max_prompt_tokens]
        result.drop("too_long", too_long)
        require_problems(result, source)
    with Grader(None, runtime, root) as grader:
        check_golds(result, grader)
    return result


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
