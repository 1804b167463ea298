import json
from typing import Annotated, Any

import typer

from fgrpo_cli.commands.options import DryRun, Format, FormatOption, SetOption, SpecOption


def train(
    gamma: Annotated[float | None, typer.Option(help="The focal exponent; 0 turns it off.")] = None,
    method: Annotated[
        str | None, typer.Option(help="grpo, dapo, cispo, dr_grpo, rloo or maxrl.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The run to train, change or add.")] = None,
    steps: Annotated[int | None, typer.Option(help="Batches of rollouts.")] = None,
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
        from fgrpo_cli.workspace.jobs import run_job

        run_job(spec, "start", "train", "validate", "select")
        return
    from fgrpo_cli.workspace.params_file import parse_overrides

    flags = {"gamma": gamma, "method": method, "steps": steps, "model": model, "data": data}
    overrides = parse_overrides(assignments, {f"train.{key}": v for key, v in flags.items()})
    _train(overrides, name, seed, dry_run, form)


def _train(
    overrides: dict[str, Any], name: str | None, seed: int | None, dry_run: bool, form: Format
) -> None:
    from fgrpo.config.names import job_key
    from fgrpo_cli.output.tables import print_rows
    from fgrpo_cli.workspace.driver import Driver
    from fgrpo_cli.workspace.folder import Workspace
    from fgrpo_cli.workspace.listing import extra_seed, find_or_define_run

    workspace = Workspace.find()
    if overrides.get("train.epochs"):
        overrides = {"train.steps": None} | overrides
    # Training settings define the run, and leave the other runs' defaults alone.
    changes = {k.removeprefix("train."): v for k, v in overrides.items() if k.startswith("train.")}
    others = {key: value for key, value in overrides.items() if not key.startswith("train.")}
    defaults = workspace.params(overrides).train
    params = workspace.params(others)
    runs = list(params.all_runs)
    edits: dict[str, Any] = {}
    if changes or name:
        candidates = params.model_copy(update={"train": defaults})
        name, edits = find_or_define_run(candidates, changes, name, own_seeds=seed is not None)
        runs = [name]
    if seed is not None:
        known = {policy.key for policy in workspace.params(others | edits).policies}
        for run in runs:
            others |= {} if job_key(run, seed) in known else extra_seed(run, seed)

    driver = Driver(workspace, others, edits)
    policies = [
        policy
        for run in runs
        for policy in driver.plan.params.policies_of(run)
        if seed in (None, policy.seed)
    ]
    jobs = [driver.plan.job("select", policy.key) for policy in policies]
    driver.ensure(jobs, dry_run)
    if dry_run:
        return
    rows = []
    for policy, job in zip(policies, jobs, strict=True):
        metrics = driver.plan.job("train", policy.key).outputs["metrics"]
        last = json.loads((workspace.root / metrics).read_bytes())
        figures = {key: last[key] for key in ("step", "reward", "entropy")}
        where = {"selected": driver.details(job)["step"], "weights": job.outputs["weights"]}
        rows.append({"run": policy.run, "seed": policy.seed} | figures | where)
    print_rows(rows, form)
