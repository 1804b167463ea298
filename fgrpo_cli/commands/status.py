from typing import TYPE_CHECKING, Any

from fgrpo_cli.commands.options import Format, FormatOption, SetOption

if TYPE_CHECKING:
    from fgrpo.jobs.driver import Driver
    from fgrpo.jobs.specs import Spec


def status(assignments: SetOption = None, form: FormatOption = Format.TABLE) -> None:
    """Show which jobs are up to date, why the others are not, and how far they have got."""
    from fgrpo.jobs.driver import Driver
    from fgrpo.jobs.params_file import parse_overrides
    from fgrpo.jobs.store.cache import Cache
    from fgrpo.jobs.workspace import Workspace
    from fgrpo_cli.output.console import waiting
    from fgrpo_cli.output.tables import print_status

    driver = Driver(Workspace.find(), parse_overrides(assignments))
    with waiting("Finding what is up to date"):
        reasons, submitted = driver.stale(driver.plan.jobs, Cache(driver.workspace)), _slurm(driver)
    rows = [_row(job, driver, reasons.get(job.name), submitted) for job in driver.plan.jobs]
    print_status(rows, form)


def _row(
    job: "Spec", driver: "Driver", reason: str | None, submitted: dict[str, str]
) -> dict[str, Any]:
    from fgrpo.jobs.store.graders import earlier_grader
    from fgrpo.jobs.store.unfinished import progress_of

    root = driver.workspace.root
    progress = progress_of(job, root) if reason else None
    activity = progress and ("running" if progress.running else "interrupted")
    return {
        "job": job.name,
        "state": "stale" if reason else "done",
        "reason": reason or "",
        "activity": submitted.get(job.name, activity),
        "step": progress and progress.done,
        "total": progress and progress.total,
        "figures": progress.figures if progress else {},
        "note": earlier_grader(root, job.key) if job.stage == "train" and not reason else None,
    }


def _slurm(driver: "Driver") -> dict[str, str]:
    """A workspace for a cluster can be looked at away from it."""
    from fgrpo.errors import InputError, JobError
    from fgrpo.jobs.scheduler.slurm import in_flight

    try:
        found = in_flight(driver.workspace.root) if driver.plan.params.runtime.slurm else {}
    except (InputError, JobError):
        return {}
    return {name: "queued" if row.state == "PENDING" else "running" for name, row in found.items()}
