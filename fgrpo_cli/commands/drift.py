import json
from typing import Annotated

import typer

from fgrpo.errors import InputError
from fgrpo_cli.commands.options import (
    DryRun,
    FormatOption,
    Seed,
    SetOption,
    SpecOption,
    open_driver,
    overrides_of,
    run_job,
)
from fgrpo_cli.output import Format


def drift(
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="By default all.")
    ] = None,
    seed: Seed = None,
    assignments: SetOption = None,
    dry_run: DryRun = False,
    form: FormatOption = Format.TABLE,
    spec: SpecOption = None,
) -> None:
    """Print how much less likely runs have made the start model's rarest correct solutions."""
    if spec:
        run_job(spec, "drift")
        return
    from fgrpo.config.params import require
    from fgrpo_cli.output.tables import print_rows

    driver = open_driver(overrides_of(assignments))
    params, listed = driver.plan.params, driver.workspace.params().drift
    if not params.drift or not params.drift.keys() <= listed.keys():
        default = next(iter(params.train.shares)) if params.train else params.benchmarks[0]
        name = next((name for name in params.drift if name not in listed), default)
        raise InputError(
            f"Name the prompts to sample in params.yaml first: `drift: {{{name}: {{}}}}`."
        )
    jobs = []
    for run in dict.fromkeys(runs or params.all_runs):
        require("trained run", run, params.all_runs)
        jobs += [job for job in driver.plan.drift_jobs(run) if seed in (None, job.parts.seed)]
    if not jobs:
        raise InputError(f"None of these runs has the training seed {seed}.")
    driver.ensure(jobs, dry_run)
    rows = []
    for job in jobs:
        measured = json.loads((driver.root / job.outputs["metrics"]).read_bytes())
        rows.append({"run": job.parts.run, "seed": job.parts.seed} | measured)
    print_rows(rows, form)
