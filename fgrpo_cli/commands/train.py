import json
from typing import Annotated, Any

import typer

from fgrpo.errors import InputError
from fgrpo_cli.commands.options import DryRun, Format, FormatOption, SetOption, SpecOption


def train(
    gamma: Annotated[float | None, typer.Option(help="The focal exponent; 0 turns it off.")] = None,
    method: Annotated[str | None, typer.Option(help="Such as grpo, dapo, maxrl or pkpo.")] = None,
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
        from fgrpo.jobs.run.repro import run_job

        run_job(spec, "start", "train", "validate", "select")
        return
    from fgrpo.config.names import job_key
    from fgrpo.jobs.driver import Driver
    from fgrpo.jobs.listing import extra_seed, find_or_define_run
    from fgrpo.jobs.params_file import parse_overrides
    from fgrpo.jobs.workspace import Workspace
    from fgrpo_cli.output.tables import print_rows

    flags = {"gamma": gamma, "method": method, "steps": steps, "model": model, "data": data}
    overrides = parse_overrides(assignments, {f"train.{key}": v for key, v in flags.items()})
    workspace = Workspace.find()
    if overrides.get("train.epochs"):
        overrides = {"train.steps": None} | overrides
    # Training settings define the run, and leave the other runs' defaults alone.
    changes = {k.removeprefix("train."): v for k, v in overrides.items() if k.startswith("train.")}
    others = {key: value for key, value in overrides.items() if not key.startswith("train.")}
    params = workspace.params(others)
    runs, own = list(params.all_runs), params.all_runs.get(name or "")
    # With no `train` section, the run that is named gives the defaults.
    given = {"train": own.model_dump(exclude_unset=True)} if own and not params.train else {}
    # Every run inherits these, and none can start from itself.
    inherited = {key: value for key, value in overrides.items() if key != "train.start_from"}
    defaults = workspace.params(given | inherited).train
    edits: dict[str, Any] = {}
    if defaults and (changes or name):
        start = {"start_from": changes.get("start_from", defaults.start_from)}
        known = params.model_copy(update={"train": defaults.model_copy(update=start)})
        name, edits = find_or_define_run(known, changes, name, own_seeds=seed is not None)
        runs = [name]
    elif name or not runs:
        raise InputError("There is no run to train. Add one with --name, --model and --data.")
    if seed is not None:
        listed = {policy.key for policy in workspace.params(others | edits).policies}
        for run in runs:
            others |= {} if job_key(run, seed) in listed else extra_seed(run, seed)

    driver = Driver(workspace, others, edits)
    policies = [
        policy
        for run in runs
        for policy in driver.plan.params.policies_of(run)
        if seed in (None, policy.seed)
    ]
    jobs = [driver.plan.job("select", policy.key) for policy in policies]
    driver.ensure(jobs, dry_run)
    rows = []
    for policy, job in zip(policies, jobs, strict=True):
        metrics = driver.plan.job("train", policy.key).outputs["metrics"]
        last = json.loads((workspace.root / metrics).read_bytes())
        figures = {key: last[key] for key in ("step", "reward", "entropy")}
        where = {"selected": driver.details(job)["step"], "weights": job.outputs["weights"]}
        rows.append({"run": policy.run, "seed": policy.seed} | figures | where)
    print_rows(rows, form)
