from pathlib import Path
from typing import Annotated, Any

import typer

from fgrpo.errors import InputError
from fgrpo_cli.commands import options as shared
from fgrpo_cli.commands.options import Format


def prepare(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[DATA]...", help="Data sets; by default all.")
    ] = None,
    file: Annotated[Path | None, typer.Option(help="Convert this file, with no workspace.")] = None,
    out: Annotated[
        Path | None, typer.Option(dir_okay=False, help="The JSONL file that --file becomes.")
    ] = None,
    task: shared.Task = None,
    problem_column: shared.ProblemColumn = None,
    answer_column: shared.AnswerColumn = None,
    encoding: Annotated[str | None, typer.Option(help="The file's, such as cp1250.")] = None,
    max_prompt_tokens: Annotated[int | None, typer.Option(help="Drop longer prompts.")] = None,
    tokenizer: Annotated[str | None, typer.Option(help="The hub id or folder that counts.")] = None,
    assignments: shared.SetOption = None,
    dry_run: shared.DryRun = False,
    form: shared.FormatOption = Format.TABLE,
    spec: shared.SpecOption = None,
) -> None:
    """Turn data sets into prompts and gold answers, and report what was left out."""
    from fgrpo_cli.commands.without_workspace import convert_file
    from fgrpo_cli.output.tables import print_prepared
    from fgrpo_cli.workspace.jobs import run_job
    from fgrpo_cli.workspace.params_file import parse_overrides

    flags = {
        "data.file": file and str(file),
        "data.task": task,
        "data.problem_column": problem_column,
        "data.answer_column": answer_column,
        "data.encoding": encoding,
        "data.max_prompt_tokens": max_prompt_tokens,
    }
    rows = []
    if spec:
        run_job(spec, "prepare", "overlap")
    elif file and out and not names:
        row = convert_file(parse_overrides(assignments, flags), tokenizer, out, dry_run)
        rows = [row] if row else []
    elif out or tokenizer or any(value is not None for value in flags.values()):
        raise InputError(
            "These options convert one file: give --file and --out, and no data set's name. "
            "In a workspace, they are settings under `data`."
        )
    else:
        rows = _prepare_named(names, parse_overrides(assignments), dry_run)
    if rows:
        print_prepared(rows, form)


def _prepare_named(
    names: list[str] | None, overrides: dict[str, Any], dry_run: bool
) -> list[dict[str, Any]]:
    from fgrpo.config.params import require
    from fgrpo_cli.workspace.driver import Driver
    from fgrpo_cli.workspace.folder import Workspace

    driver = Driver(Workspace.find(), overrides)
    known = driver.plan.params.data
    for name in names or []:
        require("data set", name, known)
    jobs = [driver.plan.job("prepare", name) for name in dict.fromkeys(names or known)]
    overlap = driver.plan.job("overlap", "overlap")  # it needs every benchmark
    driver.ensure(jobs if names else [*jobs, overlap], dry_run)
    if dry_run:
        return []
    shared_with = {} if names else driver.details(overlap)["in_benchmark"]
    return [
        {"data": job.key} | driver.details(job) | {"in_benchmark": shared_with.get(job.key)}
        for job in jobs
    ]
