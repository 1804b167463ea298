from typing import Annotated

import typer

from fgrpo.errors import InputError
from fgrpo_cli.commands.options import Format, FormatOption, SetOption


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
    """Check what the jobs still to do need, and estimate their memory, disk and tokens."""
    from fgrpo.jobs.driver import Driver
    from fgrpo.jobs.params_file import parse_overrides
    from fgrpo.jobs.workspace import Workspace

    overrides = parse_overrides(assignments)
    if gpu:
        from fgrpo_cli.commands.check_gpu import check_gpu

        check_gpu(model, overrides, form)
    elif model:
        raise InputError("--model goes with --gpu.")
    else:
        driver = Driver(Workspace.find(), overrides)
        driver.checks.report(driver.pending(), form)
