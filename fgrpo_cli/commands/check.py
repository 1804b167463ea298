from typing import Annotated

import typer

from fgrpo.errors import InputError
from fgrpo_cli.commands.options import FormatOption, Given, SetOption, open_driver, overrides_of
from fgrpo_cli.output import Format


def check(
    gpu: Annotated[
        bool,
        typer.Option("--gpu", help="Try bfloat16, vLLM's sleep and wake, memory and speed."),
    ] = False,
    model: Annotated[
        str | None, typer.Option(help="For --gpu: a name under `models`, a hub id or a folder.")
    ] = None,
    assignments: SetOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Check that the remaining jobs can run, and estimate their memory, disk and tokens."""

    overrides = overrides_of(assignments)
    if gpu:
        from fgrpo_cli.commands.check_gpu import check_gpu

        check_gpu(model, overrides, form)
    elif model:
        raise InputError("--model goes with --gpu.")
    else:
        _check_jobs(overrides, form)


def _check_jobs(overrides: Given, form: Format) -> None:
    from fgrpo.jobs.check.findings import report
    from fgrpo_cli.output.display import print_estimates
    from fgrpo_cli.output.tables import print_json

    driver = open_driver(overrides)
    (estimates, findings), display = driver.check(), driver.workspace.display
    if form is Format.JSON:
        fields = ("job", "samples", "tokens", "memory", "disk")
        rows = [{name: getattr(row, name) for name in fields} for row in estimates]
        print_json(rows=rows, findings=[finding._asdict() for finding in findings])
    elif estimates:
        print_estimates(estimates)
    else:
        display.say("Nothing to run: everything is up to date.")
    report(findings, display if estimates and form is Format.TABLE else None)
