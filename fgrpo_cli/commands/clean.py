from typing import Annotated

import typer

from fgrpo_cli.commands.options import DryRun, FormatOption, find_workspace
from fgrpo_cli.output import Format


def clean(
    results: Annotated[
        bool, typer.Option("--results", help="Also results that params.yaml no longer lists.")
    ] = False,
    checkpoints: Annotated[
        bool, typer.Option("--checkpoints", help="Also checkpoints that were not selected.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    dry_run: DryRun = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """List unfinished work that params.yaml no longer asks for, and remove it."""
    import sys

    from fgrpo.jobs.check.findings import size
    from fgrpo.jobs.clean import Cleanup
    from fgrpo_cli.output.console import say
    from fgrpo_cli.output.tables import print_rows

    workspace = find_workspace()
    with Cleanup(workspace, results, checkpoints) as cleanup:
        rows = [
            {"path": str(o.path.relative_to(workspace.root)), "reason": o.reason, "bytes": o.bytes}
            for o in cleanup.found
        ]
        if rows or form is Format.JSON:
            print_rows(rows, form)
        total = size(sum(one.bytes for one in cleanup.found))
        if not rows:
            say("Nothing to remove.")
        elif dry_run or not (yes or sys.stdin.isatty()):
            say(f"Would remove {total}. `fgrpo clean --yes` does.")
        elif yes or workspace.display.confirm(f"Remove {total}?"):
            cleanup.remove()
            say(f"Removed {total}. DVC's cache keeps finished results until `dvc gc --workspace`.")
