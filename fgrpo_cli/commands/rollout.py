from typing import Annotated

import typer

from fgrpo_cli.commands import options as shared
from fgrpo_cli.output import Format


def rollout(
    runs: shared.Runs = None,
    data: shared.Data = None,
    n: shared.Samples = None,
    temperature: shared.Temperature = None,
    seed: shared.Seed = None,
    server: Annotated[
        str | None, typer.Option(metavar="URL", help="Sample from a server that holds this run.")
    ] = None,
    served_model: Annotated[str | None, typer.Option(help="The run's name on that server.")] = None,
    assignments: shared.SetOption = None,
    dry_run: shared.DryRun = False,
    form: shared.FormatOption = Format.TABLE,
    spec: shared.SpecOption = None,
) -> None:
    """Sample responses from runs and store them."""
    if spec:
        shared.run_job(spec, "rollout")
        return
    from fgrpo.jobs.targets import select
    from fgrpo_cli.output.tables import print_rows

    overrides = shared.overrides_of(
        assignments, {"rollout.n": n, "rollout.temperature": temperature}
    )
    served = shared.overrides_of(None, {"url": server, "model": served_model})
    driver, jobs, labels = select(
        shared.find_workspace(), "rollout", runs, data, seed, overrides, served
    )
    driver.ensure(jobs, dry_run)
    pairs = zip(labels, jobs, strict=True)
    print_rows([label | {"path": job.outputs["rollouts"]} for label, job in pairs], form)
