import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fgrpo.errors import InputError
from fgrpo_cli.commands.options import (
    Data,
    DryRun,
    FormatOption,
    Gammas,
    GroupSizes,
    Samples,
    SetOption,
    find_workspace,
    overrides_of,
    settings_from,
)
from fgrpo_cli.output import Format

if TYPE_CHECKING:
    import polars as pl

    from fgrpo.config.theory import Advice

CAVEAT = "This describes the regime in which training starts. It predicts no score."


def advise(
    run: Annotated[str, typer.Argument(help="A run, `base`, or a counts file.")],
    group_size: GroupSizes = None,
    gamma: Gammas = None,
    rare_share: Annotated[
        float | None, typer.Option(help="The rare part of the correct mass; by default 0.05.")
    ] = None,
    easy_from: Annotated[
        float | None, typer.Option(help="The lowest easy success rate; by default 0.5.")
    ] = None,
    data: Data = None,
    n: Samples = None,
    assignments: SetOption = None,
    dry_run: DryRun = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show what each group size and gamma would do, from the start model's success rates."""
    from fgrpo.config.theory import Advice
    from fgrpo.formats.counts import COUNTS, read_counts
    from fgrpo_cli.output.console import say

    flags = {"group_size": group_size, "gamma": gamma}
    settings = settings_from(Advice, flags | {"rare_share": rare_share, "easy_from": easy_from})
    if "." in run or os.sep in run:
        if data or assignments or n is not None:
            raise InputError("A counts file takes no --data, --n or --set.")
        counts = read_counts(Path(run))
        if counts["stop_after_correct"].sum():
            raise InputError(f"{run}: advice needs counts made without stop_after_correct.")
        if dry_run:
            say("Nothing to run: only a file is read.")
        else:
            _print(counts.partition_by("benchmark", maintain_order=True), settings, form)
        return
    from fgrpo.jobs.targets import params_with, select, start_of

    overrides = overrides_of(assignments, {"rollout.n": n})
    params = params_with(find_workspace(), [run], overrides)
    start = start_of(params, run)
    driver, jobs, _ = select(find_workspace(), "eval", [start.run], data, start.seed, overrides)
    driver.ensure(jobs, dry_run)
    if train := params.all_runs.get(run.partition(":")[0]):  # its own values join the defaults
        keys = (key for key in flags if flags[key] is None)
        lists = {key: sorted({*getattr(settings, key), getattr(train, key)}) for key in keys}
        settings = settings.model_copy(update=lists)
    folders = (driver.root / job.outputs["eval"] for job in jobs)
    _print([read_counts(folder / COUNTS) for folder in folders], settings, form)


def _print(benchmarks: list["pl.DataFrame"], settings: "Advice", form: Format) -> None:
    from fgrpo.theory.advice import advise
    from fgrpo_cli.output.console import literal, say
    from fgrpo_cli.output.tables import print_json, print_rows

    every = []
    for counts in benchmarks:
        name, fewest = counts["benchmark"][0], int(counts["n"].to_numpy().min())
        rates = (counts["correct"] / counts["n"]).to_numpy()
        if 4 * max(settings.group_size) > fewest:
            say(
                f"Warning: {name} has n = {fewest:,} samples a problem. For N over n / 4, that "
                "understates the active groups."
            )
        rows = list(advise(rates, settings))
        every += [{"benchmark": name} | row for row in rows]
        if form is Format.TABLE:
            title = (
                f"{name}: {counts['problem_id'].n_unique():,} problems, {rates.mean():.1%} of "
                f"samples correct, {(rates >= settings.easy_from).mean():.1%} easy, "
                f"{(rates == 0).mean():.1%} never solved"
            )
            print(literal(title))
            print_rows(rows, form)
    if form is Format.JSON:
        print_json(rows=every, note=CAVEAT)
        return
    print(
        "active: groups that have both rewards.\n"
        f"tail_miss: groups that are active and miss a rare {100 * settings.rare_share:g}% of the "
        "correct mass.\n"
        f"easy_weight: the share of |advantage| on problems solved {100 * settings.easy_from:g}% "
        "of the time or more.\n"
        f"update_size: the total |advantage|, against gamma 0.\n{CAVEAT}"
    )
