from pathlib import Path
from typing import Annotated

import typer

from fgrpo.layout import preset_names


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if missing.")] = Path(),
    preset: Annotated[str, typer.Option(help=f"One of {', '.join(preset_names())}.")] = "maze",
    force: Annotated[
        bool, typer.Option("--force", help="Switch presets; replaced files are backed up.")
    ] = False,
) -> None:
    """Make a workspace in which `fgrpo run` or `dvc repro` runs."""
    import shlex
    import shutil
    import sys

    from fgrpo.jobs.check.needs import missing
    from fgrpo.jobs.workspace import Workspace, create_workspace
    from fgrpo_cli.output.console import say
    from fgrpo_cli.output.display import Terminal

    create_workspace(workspace := Workspace(folder.resolve(), Terminal()), preset, force)
    plan = workspace.plan()
    fgrpo = "fgrpo" if shutil.which("fgrpo") else f"{shlex.quote(sys.executable)} -m fgrpo_cli"
    command = f"cd {shlex.quote(str(folder))} && {fgrpo} run".removeprefix("cd . && ")
    if not (lacking := missing(plan.params, plan.jobs, plan.root)):
        say(f"The {preset} preset is ready. Run it with: {command}")
        return
    say(f"The {preset} preset is in place. First fetch what it needs:")
    for finding in lacking:
        say(f"  {finding}")
    say(f"`fgrpo check` there says what it costs. Then run it with: {command}")
