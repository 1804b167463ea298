from pathlib import Path
from typing import Annotated, Any

import typer

from fgrpo.errors import DryRunEnded, InputError
from fgrpo_cli.commands.options import (
    DryRun,
    FormatOption,
    Gammas,
    GroupSizes,
    SetOption,
    SpecOption,
    make_folder,
    overrides_of,
    run_job,
    search_workspace,
    settings_from,
)
from fgrpo_cli.output import Format


def simulate(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SWEEP]...", help="Names under `simulate`; by default all."),
    ] = None,
    group_size: GroupSizes = None,
    gamma: Gammas = None,
    seeds: Annotated[int | None, typer.Option(help="Seeds to average over.")] = None,
    objective: Annotated[str | None, typer.Option(help="log_prob, or the paper's prob.")] = None,
    optimizer: Annotated[str | None, typer.Option(help="adam or sgd.")] = None,
    steps: Annotated[int | None, typer.Option(help="Updates, each from one group.")] = None,
    lr: Annotated[float | None, typer.Option(help="The learning rate.")] = None,
    actions: Annotated[int | None, typer.Option(help="The number of actions.")] = None,
    correct: Annotated[int | None, typer.Option(help="How many of them are correct.")] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for the tables and figure.")] = None,
    assignments: SetOption = None,
    dry_run: DryRun = False,
    form: FormatOption = Format.TABLE,
    spec: SpecOption = None,
) -> None:
    """Train one softmax over many actions, and print the correct mass gained and retained.

    Flags describe a sweep that runs on the spot. Without them, those in params.yaml are run.
    """
    if spec:
        run_job(spec, "simulate")
        return
    from fgrpo_cli.output.tables import print_rows

    flags = {"group_size": group_size, "gamma": gamma, "seeds": seeds, "objective": objective}
    flags |= {"optimizer": optimizer, "steps": steps, "actions": actions, "correct": correct}
    if all(value is None for value in (*flags.values(), lr, out)):
        rows = _planned(names, overrides_of(assignments), dry_run)
    elif names or assignments:
        raise InputError(
            "Flags describe a sweep of their own. To change one in params.yaml, give --set alone, "
            "as in --set simulate.NAME.seeds=2."
        )
    else:
        rows = _on_the_spot(flags | {"lr": lr}, out, dry_run)
    print_rows(rows, form)


def _on_the_spot(flags: dict[str, Any], out: Path | None, dry_run: bool) -> list[dict[str, Any]]:
    from fgrpo.analysis.simulate import summary, sweep, write_results
    from fgrpo.config.theory import Simulation
    from fgrpo_cli.output.console import ConsoleReporter, say

    settings = settings_from(Simulation, flags)
    if dry_run:
        count = len(settings.group_size) * len(settings.gamma) * settings.seeds
        say(f"Would run {count:,} configurations of {settings.steps:,} steps.")
        raise DryRunEnded
    if out:
        make_folder(out, "--out")
    with ConsoleReporter("simulate") as reporter:
        curves = sweep(settings, reporter)
    if out:
        write_results(curves, out)
        say(f"The tables and the figure are in {out}.")
    return summary(curves).to_dicts()


def _planned(
    names: list[str] | None, overrides: dict[str, Any], dry_run: bool
) -> list[dict[str, Any]]:
    from fgrpo.analysis.simulate import CURVES, summary
    from fgrpo.config.params import require
    from fgrpo.formats.problems import read_table
    from fgrpo.jobs.driver import Driver
    from fgrpo_cli.output.console import say

    workspace = search_workspace()
    if workspace is None or not (listed := workspace.params().simulate):
        raise InputError(
            "There is no params.yaml with a `simulate` section here. Describe a sweep with flags, "
            "as in --group-size 2,256 --gamma 0,1 --seeds 1."
        )
    driver = Driver(workspace, overrides)
    planned = driver.plan.params.simulate
    if planned.keys() != listed.keys():
        raise InputError("--set can change a sweep. To add or remove one, edit params.yaml.")
    for name in names or []:
        require("sweep", name, planned)
    jobs = [driver.plan.job("simulate", name) for name in dict.fromkeys(names or planned)]
    driver.ensure(jobs, dry_run)
    rows = []
    for job in jobs:
        say(f"The tables and the figure are in {job.outputs['simulation']}.")
        curves = read_table(workspace.root / job.outputs["simulation"] / CURVES)
        rows += [{"sweep": job.key} | row for row in summary(curves).to_dicts()]
    return rows
