from typing import Annotated

import typer

from fgrpo_cli.commands.options import find_workspace


def join(
    node: Annotated[int, typer.Option(min=1, help="This machine's number; the first is 0.")],
) -> None:
    """Lend this machine to the jobs that the first node runs in this workspace, until Ctrl-C."""
    from fgrpo.jobs.run.launch import join as join_jobs
    from fgrpo_cli.output.console import ConsoleReporter

    root = find_workspace().root
    with ConsoleReporter(f"node {node}") as reporter:
        reporter.note("Waiting for jobs.")
        join_jobs(root, node, reporter)
