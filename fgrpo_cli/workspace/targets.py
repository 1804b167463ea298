"""Which rollout or eval jobs a command's arguments mean."""

import re
from typing import Any, NamedTuple

from fgrpo.config.names import job_key
from fgrpo.config.params import require
from fgrpo.errors import InputError
from fgrpo.pipeline.specs import Spec
from fgrpo_cli.workspace.driver import Driver
from fgrpo_cli.workspace.folder import Workspace
from fgrpo_cli.workspace.listing import extra_rollout, extra_step
from fgrpo_cli.workspace.params_file import Overrides


class Selection(NamedTuple):
    driver: Driver
    jobs: list[Spec]
    labels: list[dict[str, Any]]
    """Each job's run, seed and benchmark."""


def select(
    stage: str,
    runs: list[str] | None,
    data: list[str] | None,
    seed: int | None,
    overrides: Overrides,
    server: Overrides | None = None,
) -> Selection:
    workspace = Workspace.find()
    # The comparison is no part of these commands, and its k must not limit --n.
    overrides = {"compare.k": None, "compare.m": None} | overrides
    overrides = with_steps(workspace, runs or [], overrides)
    params = workspace.params(overrides)
    policies = []
    for run in dict.fromkeys(runs or params.run_names):
        found = [p for p in params.policies_of(run) if seed is None or p.seed in (None, seed)]
        if runs and not found:
            raise InputError(f"{run} has no seed {seed}. Add it with `fgrpo train --seed {seed}`.")
        policies += found
    if seed is not None and all(policy.seed is None for policy in policies):
        raise InputError(f"None of these runs has the training seed {seed}.")
    pairs = [(p, name) for p in policies for name in dict.fromkeys(data or params.benchmarks)]
    for policy, name in pairs:
        require("data set", name, params.data)
        if name not in params.benchmarks:
            overrides |= extra_rollout(policy.key, name)

    if server:
        if len(policies) > 1:
            raise InputError("A server holds one model: name one run, and its --seed.")
        overrides |= {f"runtime.servers.{policies[0].key}.{k}": v for k, v in server.items()}

    driver = Driver(workspace, overrides)
    return Selection(
        driver,
        [driver.plan.job(stage, job_key(policy.key, name)) for policy, name in pairs],
        [{"run": policy.run, "seed": policy.seed, "benchmark": name} for policy, name in pairs],
    )


def with_steps(workspace: Workspace, runs: list[str], overrides: Overrides) -> Overrides:
    """Lists the checkpoints that names such as `grpo:200` stand for."""
    for name in runs:
        run, colon, step = name.partition(":")
        if colon:
            params = workspace.params(overrides)
            require("run", run, params.all_runs)
            if not re.fullmatch(r"[1-9][0-9]{0,8}", step):
                raise InputError(f"{name}: a checkpoint is named as in {run}:200.")
            for policy in params.policies_of(run):
                overrides = overrides | extra_step(policy.key, int(step))
    return overrides
