from fgrpo_cli.commands.options import DryRun, JobsOption, Output, OutputOption, SetOption


def run(
    jobs: JobsOption = None,
    assignments: SetOption = None,
    dry_run: DryRun = False,
    form: OutputOption = Output.TABLE,
) -> None:
    """Run every job that is not up to date, side by side, and print the comparison."""
    from fgrpo.jobs.driver import Driver
    from fgrpo.jobs.params_file import parse_overrides
    from fgrpo.jobs.workspace import Workspace

    driver = Driver(Workspace.find(), parse_overrides(assignments, {"runtime.jobs": jobs}))
    driver.ensure(driver.plan.jobs, dry_run)
    driver.record_plan()

    from fgrpo_cli.commands.compare_routes import stored_comparison
    from fgrpo_cli.output.comparison import print_comparison

    print_comparison(stored_comparison(driver.workspace.root), form)
