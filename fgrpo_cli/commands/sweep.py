from itertools import product
from pathlib import Path
from typing import Annotated, Any

import typer

from fgrpo.errors import InputError
from fgrpo_cli.commands.options import (
    DryRun,
    JobsOption,
    OutputOption,
    SetOption,
    find_workspace,
    overrides_of,
)
from fgrpo_cli.output import Output

REPORT = "artifacts/sweep"


def sweep(
    axes: Annotated[
        list[str],
        typer.Argument(metavar="SETTING=A,B...", help="Training settings, each with its values."),
    ],
    jobs: JobsOption = None,
    report: Annotated[
        Path | None, typer.Option(metavar="DIR", file_okay=False, help=f"By default {REPORT}.")
    ] = None,
    assignments: SetOption = None,
    dry_run: DryRun = False,
    form: OutputOption = Output.TABLE,
) -> None:
    """Add a run for each combination of the values, run them, and compare them with the first."""
    from fgrpo.formats.samples.scores import Scoring
    from fgrpo.jobs.comparisons import compare_now, load_named
    from fgrpo.jobs.listing import define_runs
    from fgrpo_cli.output.comparison import print_comparison

    workspace, given = find_workspace(), overrides_of(assignments, {"runtime.jobs": jobs})
    # As in `train`, training settings belong to the new runs, and leave the defaults alone.
    fixed = {k.removeprefix("train."): v for k, v in given.items() if k.startswith("train.")}
    others = {key: value for key, value in given.items() if not key.startswith("train.")}
    runs, edits = define_runs(workspace, [fixed | point for point in grid(axes)], others)
    study = load_named(runs, False, Scoring(), others, workspace.display, dry_run, edits)
    print_comparison(compare_now(study, report or workspace.root / REPORT, workspace.display), form)


def grid(axes: list[str]) -> list[dict[str, Any]]:
    values: dict[str, list[Any]] = {}
    for axis in axes:
        key, _, listed = axis.partition("=")
        key = key.strip().removeprefix("train.")
        if key in ("seed", "seeds"):
            raise InputError("Every run takes all the seeds. Give them as --set 'seeds=[0,1,2]'.")
        if not key or not listed.strip(", ") or key in values:
            raise InputError(f"Give each setting once, as in gamma=0,0.5,1; not {axis!r}.")
        try:
            values[key] = overrides_of([f"values=[{listed}]"])["values"]
        except InputError:
            raise InputError(f"{axis!r} is not a list of values, as in gamma=0,0.5,1.") from None
    return [dict(zip(values, point, strict=True)) for point in product(*values.values())]
