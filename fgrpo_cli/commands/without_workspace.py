"""`prepare --file` and `eval --responses`: the routes that need no workspace."""

import sys
from pathlib import Path
from typing import Any, Self

import polars as pl
import typer

from fgrpo.config.base import Settings
from fgrpo.config.catalogue import with_known_settings
from fgrpo.config.data import Dataset
from fgrpo.config.grading import Grading
from fgrpo.config.models import Model
from fgrpo.config.rollout import Eval
from fgrpo.config.runtime import Runtime
from fgrpo.config.validation import validate
from fgrpo.errors import InputError
from fgrpo.files import atomic
from fgrpo.formats.samples.scores import Scoring
from fgrpo.jobs.params_file import Overrides, overridden
from fgrpo_cli.output.console import ConsoleReporter, literal, say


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


def convert_file(
    overrides: Overrides, tokenizer: str | None, out: Path | None, show: bool, dry_run: bool
) -> dict[str, Any] | None:
    """The row for the report, unless a prompt is shown in its place."""
    from fgrpo.prepare.stage import convert, preview

    options = Options.of(overrides)
    settings, runtime = options.data.problem_settings, options.runtime
    if settings.max_prompt_tokens and not tokenizer:
        raise InputError("To count a prompt's tokens, give --tokenizer: a hub id or a folder.")
    if dry_run:
        say(f"Would convert {settings.file} to {out}." if out else f"Would read {settings.file}.")
        raise typer.Exit
    model, report = Model(source=tokenizer) if tokenizer else None, ConsoleReporter("prepare")
    result = convert(settings, model, out, runtime, report)
    if show:
        print_prompt(preview(result.problems[0], model, Path(), runtime.trust_remote_code, report))
        return None
    return {"data": settings.file} | result.summary()


def print_prompt(text: str) -> None:
    """A pipe gets the exact text. A terminal gets no control characters, and a mark at the end."""
    print(f"{literal(text)}▌\n" if sys.stdout.isatty() else text, end="")


def grade_file(
    responses: Path,
    overrides: Overrides,
    benchmark: str | None,
    scoring: Scoring,
    outs: list[Path | None],
    dry_run: bool,
) -> pl.DataFrame:
    """`outs` are where the counts and the verdicts go, if anywhere."""
    from fgrpo.evaluate.responses import Responses, grade_responses
    from fgrpo.grading.grader import Grader

    listed = "data.file" in overrides or "data.source" in overrides
    options = Options.of(overrides if listed else overrides | {"data.file": str(responses)})
    settings = options.data.problem_settings
    check_outputs(outs, [responses, Path(settings.file or responses)])
    if dry_run:
        say(f"Would grade {responses}.")
        raise typer.Exit
    # The default must not come from the responses' name, or two models' counts would not pair.
    named = Path(settings.file or str(settings.source)).name.split(".")[0] if listed else None
    source = Responses(
        responses,
        settings if listed else settings.model_copy(update={"file": None}),
        benchmark or named,
        scoring._replace(encoding=settings.encoding),
    )
    judging, grade_cut_off = options.data.judging(options.grading), options.eval.cut_off == "grade"
    with (
        Grader(judging, options.runtime, Path(), grade_cut_off) as grader,
        ConsoleReporter("eval") as reporter,
    ):
        counts = grade_responses(source, grader, outs[1], reporter)
    if outs[0]:
        with atomic(outs[0]) as partial:
            counts.write_csv(partial)
    return counts


def check_outputs(outs: list[Path | None], inputs: list[Path]) -> None:
    for out, suffix in zip(outs, (".csv", ".jsonl"), strict=True):
        if out and any(out.resolve().is_relative_to(path.resolve()) for path in inputs):
            raise InputError(
                f"{out} is, or lies in, what is being read. Choose another name for the output."
            )
        if out and out.suffix != suffix:
            raise InputError(f"{out}: this output's name must end in {suffix}.")
