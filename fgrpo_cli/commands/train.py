import json
from typing import Annotated

import typer

from fgrpo_cli.commands.options import (
    DryRun,
    FormatOption,
    SetOption,
    SpecOption,
    find_workspace,
    overrides_of,
    run_job,
)
from fgrpo_cli.output import Format


def train(
    gamma: Annotated[float | None, typer.Option(help="The focal exponent; 0 turns it off.")] = None,
    method: Annotated[str | None, typer.Option(help="Such as grpo, dapo, maxrl or pkpo.")] = None,
    name: Annotated[str | None, typer.Option(help="The run to train, change or add.")] = None,
    steps: Annotated[int | None, typer.Option(help="The training steps.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Train this seed alone.")] = None,
    model: Annotated[str | None, typer.Option(help="A name under `models`.")] = None,
    data: Annotated[str | None, typer.Option(help="A name under `data`.")] = None,
    assignments: SetOption = None,
    dry_run: DryRun = False,
    form: FormatOption = Format.TABLE,
    spec: SpecOption = None,
) -> None:
    """Train the run that the flags describe, or every run if there are none.

    A run that params.yaml does not have yet is added to it.
    """
    if spec:
        run_job(spec, "train")
        return
    from fgrpo.jobs.targets import training_jobs
    from fgrpo_cli.output.tables import print_rows

    flags = {"gamma": gamma, "method": method, "steps": steps, "model": model, "data": data}
    overrides = overrides_of(assignments, {f"train.{key}": v for key, v in flags.items()})
    driver, jobs = training_jobs(find_workspace(), overrides, name, seed)
    driver.ensure(jobs, dry_run)
    rows = []
    for job in jobs:
        metrics = driver.plan.job("train", job.key).outputs["metrics"]
        last = json.loads((driver.root / metrics).read_bytes())
        figures = {key: last[key] for key in ("step", "reward", "entropy")}
        where = {"selected": driver.details(job)["step"], "weights": job.outputs["weights"]}
        rows.append({"run": job.parts.run, "seed": job.parts.seed} | figures | where)
    print_rows(rows, form)
