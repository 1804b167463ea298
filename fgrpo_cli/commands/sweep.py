from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fgrpo.errors import InputError
from fgrpo_cli.commands.options import DryRun, JobsOption, Output, OutputOption, SetOption

if TYPE_CHECKING:
    from fgrpo.jobs.workspace import Workspace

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
    from fgrpo.jobs.params_file import parse_overrides
    from fgrpo.jobs.workspace import Workspace
    from fgrpo_cli.commands.compare_routes import compare_now, load_named
    from fgrpo_cli.output.comparison import print_comparison

    workspace, given = Workspace.find(), parse_overrides(assignments, {"runtime.jobs": jobs})
    # As in `train`, training settings belong to the new runs, and leave the defaults alone.
    fixed = {k.removeprefix("train."): v for k, v in given.items() if k.startswith("train.")}
    others = {key: value for key, value in given.items() if not key.startswith("train.")}
    runs, edits = define_runs(workspace, [fixed | point for point in grid(axes)], others)
    study = load_named(runs, False, Scoring(), others, dry_run, edits)
    print_comparison(compare_now(study, report or workspace.root / REPORT), form)


def grid(axes: list[str]) -> list[dict[str, Any]]:
    from fgrpo.jobs.params_file import parse_overrides

    values: dict[str, list[Any]] = {}
    for axis in axes:
        key, _, listed = axis.partition("=")
        key = key.strip().removeprefix("train.")
        if key in ("seed", "seeds"):
            raise InputError("Every run takes all the seeds. Give them as --set 'seeds=[0,1,2]'.")
        if not key or not listed.strip(", ") or key in values:
            raise InputError(f"Give each setting once, as in gamma=0,0.5,1; not {axis!r}.")
        try:
            values[key] = parse_overrides([f"values=[{listed}]"])["values"]
        except InputError:
            raise InputError(f"{axis!r} is not a list of values, as in gamma=0,0.5,1.") from None
    return [dict(zip(values, point, strict=True)) for point in product(*values.values())]


def define_runs(
    workspace: "Workspace", points: list[dict[str, Any]], overrides: dict[str, Any]
) -> tuple[list[str], dict[str, Any]]:
    """The points' runs, and the edits that add those which params.yaml lacks."""
    from fgrpo.jobs.listing import find_or_define_run

    if not workspace.params(overrides).train:
        raise InputError("A sweep varies the `train` section, and params.yaml has none.")
    runs, edits = list[str](), dict[str, Any]()
    for point in points:
        train = workspace.params(overrides | {f"train.{k}": v for k, v in point.items()}).train
        known = workspace.params(overrides | edits).model_copy(update={"train": train})
        name, new = find_or_define_run(known, point, None, own_seeds=False)
        runs, edits = [*runs, name], edits | new
    if len(runs := list(dict.fromkeys(runs))) < 2:
        raise InputError("A sweep needs two runs that differ. For one, use `fgrpo train`.")
    return runs, edits
