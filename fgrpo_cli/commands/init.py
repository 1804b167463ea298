from pathlib import Path
from typing import Annotated

import typer

from fgrpo.jobs.scaffold import create_workspace, preset_names


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if missing.")] = Path(),
    preset: Annotated[str, typer.Option(help=f"One of {', '.join(preset_names())}.")] = "maze",
    force: Annotated[
        bool, typer.Option("--force", help="Switch a workspace; replaced files are backed up.")
    ] = False,
) -> None:
    """Make a workspace in which `fgrpo run` or `dvc repro` runs."""
    import shlex
    import shutil
    import sys

    from fgrpo.jobs.check.checks import Checks
    from fgrpo.jobs.workspace import Workspace
    from fgrpo_cli.output.console import say

    create_workspace(folder.resolve(), preset, force)
    workspace = Workspace(folder.resolve())
    if (folder / "dvc.lock").exists():
        from fgrpo.jobs.store.cache import Cache

        Cache(workspace).update_commands()  # or a newer dvc.yaml would rerun every job
    checks = Checks(workspace, workspace.params())
    fgrpo = "fgrpo" if shutil.which("fgrpo") else f"{shlex.quote(sys.executable)} -m fgrpo_cli"
    command = f"cd {shlex.quote(str(folder))} && {fgrpo} run".removeprefix("cd . && ")
    if not (missing := checks.missing(checks.plan.jobs)):
        say(f"The {preset} preset is ready. Run it with: {command}")
        return
    say(f"The {preset} preset is in place. First fetch what it needs:")
    for finding in missing:
        say(f"  {finding}")
    say(f"`fgrpo check` there says what it costs. Then run it with: {command}")
