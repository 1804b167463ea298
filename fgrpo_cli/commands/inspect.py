from typing import Annotated

import typer

from fgrpo.errors import InputError
from fgrpo_cli.commands.options import (
    DryRun,
    FormatOption,
    Samples,
    SetOption,
    find_workspace,
    overrides_of,
)
from fgrpo_cli.output import Format


def inspect(
    run: Annotated[str, typer.Argument(help="A run, `base`, or a checkpoint as run:step.")],
    problem: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Show its responses. The id's beginning is enough."),
    ] = None,
    beside: Annotated[str | None, typer.Option(metavar="RUN", help="Show this run too.")] = None,
    forgotten: Annotated[
        bool, typer.Option("--forgotten", help="List what the start model solved and RUN does not.")
    ] = False,
    data: Annotated[str | None, typer.Option(help="By default the first benchmark.")] = None,
    seed: Annotated[int | None, typer.Option(help="By default the run's first.")] = None,
    limit: Annotated[
        int, typer.Option(min=1, help="Correct responses to show for a run, and as many others.")
    ] = 3,
    rarest: Annotated[
        bool, typer.Option("--rarest", help="Show the rarest correct ones, not the most frequent.")
    ] = False,
    score: Annotated[
        bool, typer.Option(help="Load the start model, to say how rare correct responses are.")
    ] = True,
    n: Samples = None,
    assignments: SetOption = None,
    dry_run: DryRun = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """List a run's problems beside its start model's, or show one problem's responses."""
    from fgrpo.jobs.targets import evaluated_sides
    from fgrpo_cli.output import inspection as inspecting

    if forgotten and problem is not None:
        raise InputError("--forgotten lists problems and --problem shows one. Give one of them.")
    if rarest and (problem is None or not score):
        raise InputError("--rarest needs --problem, and does not go with --no-score.")
    if beside == run:
        raise InputError("--beside takes another run.")
    overrides = overrides_of(assignments, {"rollout.n": n})
    found = evaluated_sides(find_workspace(), run, beside, data, seed, overrides, dry_run)
    if problem is None:
        inspecting.print_problems(found, forgotten, form)
    else:
        inspecting.print_problem(
            found, problem, inspecting.ShownResponses(limit, rarest, score), form
        )
