from typing import Annotated

import typer

from fgrpo_cli.commands.options import DryRun, Format, FormatOption


def clean(
    results: Annotated[
        bool, typer.Option("--results", help="Also results that params.yaml no longer lists.")
    ] = False,
    checkpoints: Annotated[
        bool, typer.Option("--checkpoints", help="Also checkpoints that selection passed over.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    dry_run: DryRun = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """List unfinished work that params.yaml no longer asks for, and remove it."""
    import sys
    from contextlib import ExitStack

    from fgrpo.files import remove
    from fgrpo.jobs.check.checks import Checks
    from fgrpo.jobs.check.findings import size
    from fgrpo.jobs.store.leftovers import abandoned_work, unplanned_results
    from fgrpo.jobs.store.passed_over import PassedOver
    from fgrpo.jobs.workspace import Workspace
    from fgrpo_cli.output.console import say
    from fgrpo_cli.output.tables import print_rows

    workspace = Workspace.find()
    root, jobs = workspace.root, Checks(workspace, workspace.params()).plan.jobs
    with ExitStack() as locks:
        found = [*abandoned_work(root, jobs, locks)]
        found += unplanned_results(root, jobs) if results else []
        passed_over = PassedOver(workspace) if checkpoints else None
        plain = len(found)
        found += passed_over.found if passed_over else []
        rows = [
            {"path": str(one.path.relative_to(root)), "reason": one.reason, "bytes": one.bytes}
            for one in found
        ]
        if rows or form is Format.JSON:
            print_rows(rows, form)
        total = size(sum(one.bytes for one in found))
        if not found:
            say("Nothing to remove.")
        elif dry_run or not (yes or sys.stdin.isatty()):
            say(f"Would remove {total}. `fgrpo clean --yes` does.")
        elif yes or typer.confirm(f"Remove {total}?", err=True):
            for one in found[:plain]:
                remove(one.path)
            if passed_over:
                passed_over.drop()
            say(f"Removed {total}. DVC's cache keeps finished results until `dvc gc --workspace`.")
