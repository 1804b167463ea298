import os
from typing import Annotated

import typer

from fgrpo.errors import InputError


def plan(
    inputs: Annotated[
        str | None,
        typer.Option(metavar="STAGE", help="Record the checksums of what this stage's jobs read."),
    ] = None,
) -> None:
    """Validate params.yaml and write one spec a job. `dvc repro` begins with this."""
    from fgrpo.jobs.check.checks import Checks, say_findings
    from fgrpo.jobs.run.repro import sweep_recorded
    from fgrpo.jobs.specs import Spec
    from fgrpo.jobs.workspace import INDIRECT_STAGES, Workspace

    if inputs not in (None, *INDIRECT_STAGES):
        raise InputError(f"--inputs takes {' or '.join(INDIRECT_STAGES)}.")
    workspace = Workspace.find()
    workspace.check_lock_file()

    def pending() -> list[Spec]:
        from fgrpo.jobs.driver import Driver

        return Driver(workspace, {}).pending()

    if inputs == "train":  # the last stage before training, with the data and models at hand
        checks = Checks(workspace, workspace.params())
        checks.before_long_work(checks.plan.jobs, pending)
    with workspace.lock():
        if inputs:
            workspace.write_stage_inputs(inputs)
            return
        params = workspace.params()
        workspace.stand_in()
        checks = Checks(workspace, params)
        jobs = checks.plan.jobs
        workspace.write_plan(jobs)
    sweep_recorded(workspace.root)
    if "DVC_STAGE" in os.environ:  # the jobs come next
        checks.before_anything(jobs, pending)
    else:
        say_findings(found._replace(level="warning") for found in checks.missing(jobs))
