import os
from typing import Annotated

import typer

from fgrpo_cli.commands.options import open_driver


def plan(
    inputs: Annotated[
        str | None,
        typer.Option(metavar="STAGE", help="Record the checksums of what this stage's jobs read."),
    ] = None,
) -> None:
    """Validate params.yaml and write each job's spec. `dvc repro` begins with this."""
    if inputs is None:
        open_driver({}).write_plan(for_dvc="DVC_STAGE" in os.environ)
    else:
        open_driver({}).write_inputs(inputs)
