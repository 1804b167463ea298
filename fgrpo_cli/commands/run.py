from fgrpo_cli.commands.options import (
    DryRun,
    JobsOption,
    OutputOption,
    SetOption,
    open_driver,
    overrides_of,
)
from fgrpo_cli.output import Output


def run(
    jobs: JobsOption = None,
    assignments: SetOption = None,
    dry_run: DryRun = False,
    form: OutputOption = Output.TABLE,
) -> None:
    """Run every job that is not up to date, side by side, and print the comparison."""
    driver = open_driver(overrides_of(assignments, {"runtime.jobs": jobs}))
    driver.run_all(dry_run)

    from fgrpo.jobs.comparisons import stored_comparison
    from fgrpo_cli.output.comparison import print_comparison

    print_comparison(stored_comparison(driver.root, None, driver.workspace.display), form)
