"""Which rollout or eval jobs a command's arguments mean."""

import re
from functools import cache
from typing import Any, NamedTuple

from fgrpo.config.names import job_key
from fgrpo.config.params import require
from fgrpo.errors import InputError
from fgrpo.jobs.check.checks import Checks
from fgrpo.jobs.check.facts import Facts
from fgrpo.jobs.driver import Driver
from fgrpo.jobs.listing import extra_rollout, extra_step
from fgrpo.jobs.params_file import Overrides
from fgrpo.jobs.specs import Spec, TrainSpec
from fgrpo.jobs.store.checkpoints import no_checkpoint
from fgrpo.jobs.workspace import Workspace
from fgrpo_cli.output.console import say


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
    runs = expanded(workspace, runs or [], overrides)
    overrides = with_steps(workspace, runs, overrides)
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


def expanded(workspace: Workspace, runs: list[str], overrides: Overrides) -> list[str]:
    """With `grpo:all` replaced by the names of its checkpoints."""
    names = []
    for name in runs:
        run, _, step = name.partition(":")
        if step != "all":
            names.append(name)
            continue
        stored, to_come = _checkpoints(workspace, run, overrides)
        if not (steps := sorted({step for found in stored.values() for step in found}) or to_come):
            raise InputError(f"{run} has no checkpoints yet. Train it first.")
        names += [f"{run}:{step}" for step in steps]
    return names


def with_steps(workspace: Workspace, runs: list[str], overrides: Overrides) -> Overrides:
    """Lists the checkpoints that names such as `grpo:200` stand for."""
    found = cache(lambda run: _checkpoints(workspace, run, overrides))
    listed: Overrides = {}
    for name in runs:
        run, colon, number = name.partition(":")
        if not colon:
            continue
        stored, to_come = found(run)
        if not re.fullmatch(r"[1-9][0-9]{0,8}", number):
            raise InputError(
                f"{name}: a checkpoint is named as in {run}:200, and all as {run}:all."
            )
        step, kept = int(number), sorted({step for steps in stored.values() for step in steps})
        policies = [policy for policy in stored if step in stored[policy]]
        if 0 < len(policies) < len(stored):
            say(f"Only {', '.join(policies)} has a checkpoint at step {step} so far.")
        # A run that has not begun can still be told to keep any of its steps.
        if not policies and step not in to_come and (kept or step > max(to_come, default=step)):
            raise no_checkpoint(run, step, kept or to_come)
        for policy in policies or stored:
            listed |= extra_step(policy, step)
    return overrides | listed


def _checkpoints(
    workspace: Workspace, run: str, overrides: Overrides
) -> tuple[dict[str, set[int]], list[int]]:
    """The steps that each seed has now, and those that a finished one will have, if known."""
    params = workspace.params(overrides)
    require("run", run, params.all_runs)
    plan = Checks(workspace, params).plan
    stored = {p.key: set(plan.stored_steps(p.key) or ()) for p in params.policies_of(run)}
    for key, kept in params.extra.steps.items():
        if stored.get(kept.policy) and plan.finished(plan.job("select", key)):
            stored[kept.policy].add(kept.step)
    job = plan.job("train", next(iter(stored)))
    assert isinstance(job, TrainSpec)
    return stored, Facts(plan, workspace.root).checkpoints(job.train)
