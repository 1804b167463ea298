from fgrpo_cli.commands.options import Format, FormatOption, SetOption


def status(assignments: SetOption = None, form: FormatOption = Format.TABLE) -> None:
    """Show which jobs are up to date with params.yaml, and why the others are not."""
    from fgrpo_cli.output.tables import print_rows
    from fgrpo_cli.workspace.cache import Cache
    from fgrpo_cli.workspace.driver import Driver
    from fgrpo_cli.workspace.folder import Workspace
    from fgrpo_cli.workspace.params_file import parse_overrides

    driver = Driver(Workspace.find(), parse_overrides(assignments))
    reasons = driver.stale(driver.plan.jobs, Cache(driver.workspace))
    rows = [
        {
            "job": job.name,
            "state": "stale" if job.name in reasons else "done",
            "reason": reasons.get(job.name, ""),
        }
        for job in driver.plan.jobs
    ]
    print_rows(rows, form)
