import os
from typing import Annotated

import typer

from fgrpo_cli.commands.compare import Output
from fgrpo_cli.commands.options import DryRun, JobsOption, SetOption


def run(
    jobs: JobsOption = None,
    assignments: SetOption = None,
    dry_run: DryRun = False,
    form: Annotated[
        Output, typer.Option("--format", help="Of the comparison. CSV and JSON give fractions.")
    ] = Output.TABLE,
) -> None:
    """Run every job that is not up to date, side by side, and print the comparison."""
    from fgrpo_cli.workspace.driver import Driver
    from fgrpo_cli.workspace.folder import Workspace
    from fgrpo_cli.workspace.params_file import parse_overrides

    driver = Driver(Workspace.find(), parse_overrides(assignments, {"runtime.jobs": jobs}))
    driver.ensure(driver.plan.jobs, dry_run)
    if dry_run:
        return
    driver.record_plan()

    from fgrpo.compare.stage import read_comparison
    from fgrpo.pipeline import layout
    from fgrpo_cli.output.comparison import print_comparison
    from fgrpo_cli.output.console import say

    root = driver.workspace.root
    print_comparison(read_comparison(root), form, False)
    say(f"The report is {os.path.relpath(root / layout.COMPARISON / 'report.html')}.")
