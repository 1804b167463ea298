"""Which jobs a command's arguments mean."""

import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from fgrpo import layout
from fgrpo.analysis.inspection import StoredSamples
from fgrpo.config.names import job_key
from fgrpo.config.params import Params, PolicyId, require
from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError
from fgrpo.jobs.check.facts import Facts
from fgrpo.jobs.driver import Driver
from fgrpo.jobs.listing import extra_rollout, extra_seed, extra_step, find_or_define_run
from fgrpo.jobs.params_file import Overrides
from fgrpo.jobs.plan import Plan
from fgrpo.jobs.run.records import log_of
from fgrpo.jobs.specs import Spec, TrainSpec
from fgrpo.jobs.store.results import no_checkpoint
from fgrpo.jobs.workspace import Workspace


class Selection(NamedTuple):
    driver: Driver
    jobs: list[Spec]
    labels: list[dict[str, Any]]
    """Each job's run, seed and benchmark."""


def select(
    workspace: Workspace,
    stage: str,
    runs: list[str] | None,
    data: list[str] | None,
    seed: int | None,
    overrides: Overrides,
    server: Overrides | None = None,
) -> Selection:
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


def training_jobs(
    workspace: Workspace, overrides: Overrides, name: str | None = None, seed: int | None = None
) -> tuple[Driver, list[Spec]]:
    """The select jobs of the run that `name` and the `train` overrides mean, or of all runs."""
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
        name, edits = find_or_define_run(known, changes, name, seed is not None, workspace.display)
        runs = [name]
    elif name or not runs:
        raise InputError("There is no run to train. Add one with --name, --model and --data.")
    if seed is not None:
        listed = {policy.key for policy in workspace.params(others | edits).policies}
        for run in runs:
            others |= {} if job_key(run, seed) in listed else extra_seed(run, seed)

    driver = Driver(workspace, others, edits)
    policies = (p for run in runs for p in driver.plan.params.policies_of(run))
    return driver, [driver.plan.job("select", p.key) for p in policies if seed in (None, p.seed)]


def expanded(workspace: Workspace, runs: list[str], overrides: Overrides) -> list[str]:
    """The names, with `grpo:all` replaced by the names of its checkpoints."""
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
            workspace.display.say(
                f"Only {', '.join(policies)} has a checkpoint at step {step} so far."
            )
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
    plan = Plan(params, workspace.root)
    stored = {p.key: set(plan.stored_steps(p.key) or ()) for p in params.policies_of(run)}
    for key, kept in params.extra.steps.items():
        if stored.get(kept.policy) and not plan.store.why_stale(plan.job("select", key)):
            stored[kept.policy].add(kept.step)
    job = plan.job("train", next(iter(stored)))
    assert isinstance(job, TrainSpec)
    return stored, Facts(plan).checkpoints(job.train)


class Sides(NamedTuple):
    """A run's samples beside those of the model that it started from."""

    by_role: dict[str, StoredSamples]
    """`start`, `run`, and `beside` if there is one."""
    data: str
    root: Path
    runtime: Runtime


def params_with(workspace: Workspace, runs: list[str], overrides: Overrides) -> Params:
    """The settings with the checkpoints that `runs` name. compare's k and m must not limit --n."""
    overrides = {"compare.k": None, "compare.m": None} | overrides
    params = workspace.params(with_steps(workspace, runs, overrides))
    if getattr(params.rollout, "stop_after_correct", None):
        raise InputError(
            "This needs n samples of every problem. Add --set rollout.stop_after_correct=null."
        )
    return params


def start_of(params: Params, run: str, seed: int | None = None) -> PolicyId:
    """The model that a run started from, by default with its first seed."""
    policies = params.policies_of(run)
    model = next((policy for policy in policies if policy.seed == seed), policies[0]).model
    return next(start for start in params.starts if start.model == model)


def evaluated_sides(
    workspace: Workspace,
    run: str,
    beside: str | None,
    data: str | None,
    seed: int | None,
    overrides: Overrides,
    dry_run: bool,
) -> Sides:
    names = {"run": run} | ({"beside": beside} if beside else {})
    params = params_with(workspace, list(names.values()), overrides)
    if seed is None:
        seeds = [p.seed for name in names.values() for p in params.policies_of(name)]
        seed = next((known for known in seeds if known is not None), None)
    start = start_of(params, run, seed)
    if start.seed not in (None, seed) and seed in (p.seed for p in params.policies_of(run)):
        raise InputError(f"{run} starts from {start.run}'s seed {start.seed}. Give that --seed.")
    names, data = {"start": start.run} | names, data or params.benchmarks[0]
    driver, jobs, labels = select(workspace, "eval", list(names.values()), [data], seed, overrides)
    driver.ensure(jobs, dry_run)
    root = driver.workspace.root
    sides = {
        label["run"]: StoredSamples(
            label["run"],
            label["seed"],
            root / job.inputs["rollouts"],
            root / job.outputs["eval"],
            root / layout.weights(start_of(params, label["run"], seed).key),
            log_of(job, root),
        )
        for label, job in zip(labels, jobs, strict=True)
    }
    return Sides({role: sides[name] for role, name in names.items()}, data, root, params.runtime)
