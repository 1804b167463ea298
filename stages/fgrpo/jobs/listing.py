"""Which edits to params.yaml make it list the runs and jobs that a command asks for."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

from fgrpo.config.names import check_name, job_key, step_key
from fgrpo.config.params import Params
from fgrpo.config.train import Train
from fgrpo.errors import InputError
from fgrpo.files import digest, to_json
from fgrpo.jobs.params_file import Overrides, overridden
from fgrpo.jobs.specs import RolloutSpec, SelectSpec, Spec, TrainSpec
from fgrpo.jobs.specs.base import written
from fgrpo.jobs.workspace import Workspace
from fgrpo.progress import Display


def find_or_define_run(
    params: Params, changes: Overrides, name: str | None, own_seeds: bool, display: Display
) -> tuple[str, Overrides]:
    """The run that `changes` to the training settings mean, and the edits that define it.

    `params.train` must already have the changes applied.
    """
    train = params.train
    assert train
    # A run replaces a whole setting, so a change to one weight of a mixture brings the others.
    whole = {key.partition(".")[0] for key in changes if "." in key}
    changes = {k: v for k, v in changes.items() if "." not in k} | train.model_dump(include=whole)
    wanted = train.effective()
    twin = next(
        (known for known, run in params.all_runs.items() if run.effective() == wanted), None
    )
    if name is None:
        if twin:
            return twin, {}
        name = _unused_name(params, train, changes)
    try:
        check_name(name)
    except ValueError as error:
        raise InputError(f"--name: {error}") from None
    if name not in params.all_runs:
        if not changes and (near := get_close_matches(name, params.all_runs, n=1, cutoff=0.7)):
            raise InputError(
                f"There is no run called '{name}'. Did you mean '{near[0]}'? To add it, give a "
                "setting such as --gamma."
            )
        if twin:
            display.say(f"'{name}' has the settings of '{twin}'. It becomes a run of its own.")
        return name, {f"{'extra.' if own_seeds else ''}runs.{name}": changes}
    section, current = "runs" if name in params.runs else "extra.runs", params.all_runs[name]
    return name, {
        f"{section}.{name}.{key}": value
        for key, value in changes.items()
        if getattr(current, key) != value
    }


def define_runs(
    workspace: Workspace, points: list[Overrides], overrides: Overrides
) -> tuple[list[str], Overrides]:
    """The runs of a sweep's points, and the edits that add those which params.yaml lacks."""
    if not workspace.params(overrides).train:
        raise InputError("A sweep varies the `train` section, and params.yaml has none.")
    runs, edits = list[str](), dict[str, Any]()
    for point in points:
        train = workspace.params(overrides | {f"train.{k}": v for k, v in point.items()}).train
        known = workspace.params(overrides | edits).model_copy(update={"train": train})
        name, new = find_or_define_run(known, point, None, False, workspace.display)
        runs, edits = [*runs, name], edits | new
    if len(runs := list(dict.fromkeys(runs))) < 2:
        raise InputError("A sweep needs two runs that differ. For one, use `fgrpo train`.")
    return runs, edits


def listing_edits(
    workspace: Workspace, edits: Overrides, overrides: Overrides, jobs: Sequence[Spec]
) -> Overrides:
    """`edits`, and all else that the file needs to list `jobs`, which `overrides` gave rise to."""
    raw = workspace.raw()
    wanted = overridden(raw, overrides)
    edits = dict(edits)
    for job in jobs:
        section, name = job.listed_under, job.parts.data or job.parts.model or job.parts.name
        if section and name not in (_at(raw, section) or {}):
            edits[f"{section}.{name}"] = _at(wanted, section)[name] or {}
    saved = workspace.params(edits)
    policies = {policy.key for policy in saved.policies}
    evaluated = {(policy.key, data) for policy, data in saved.evaluated}
    for job in jobs:
        run, data = job.parts.run, job.parts.data
        if isinstance(job, TrainSpec) and job.key not in policies:
            if run not in saved.all_runs:
                own = wanted["runs"] if run in wanted["runs"] else wanted["extra"]["runs"]
                edits[f"extra.runs.{run}"] = own[run] or {}
            edits |= extra_seed(run, job.seed)
        elif isinstance(job, SelectSpec) and job.step and job.key not in policies:
            edits |= extra_step(job_key(run, str(job.parts.seed)), job.step)
        elif isinstance(job, RolloutSpec) and (job.policy, data) not in evaluated:
            edits |= {} if data in saved.benchmarks else extra_rollout(job.policy, data)
    workspace.params(edits)  # never save a file that would not validate
    return edits


def extra_seed(run: str, seed: int) -> Overrides:
    return {f"extra.seeds.{job_key(run, seed)}": {"run": run, "seed": seed}}


def extra_step(policy: str, step: int) -> Overrides:
    return {f"extra.steps.{step_key(policy, step)}": {"policy": policy, "step": step}}


def extra_rollout(policy: str, data: str) -> Overrides:
    return {f"extra.rollouts.{job_key(policy, data)}": {"policy": policy, "data": data}}


def _at(raw: Any, section: str) -> Any:
    for key in section.split("."):
        raw = (raw or {}).get(key)
    return raw


def _unused_name(params: Params, train: Train, changes: Overrides) -> str:
    """A name for a new run, such as `fdapo_g0p5_steps50`."""
    parts = [f"f{train.method}_g{train.gamma:g}" if train.gamma else train.method]
    named = ("gamma", "method", *(["steps"] if train.steps is None else []))
    parts += [f"{key}{value}" for key, value in changes.items() if key not in named]
    name = re.sub(r"[^a-z0-9_]", "", "_".join(parts).lower().replace(".", "p").replace("-", "m"))
    if len(name) > 40 or name in params.all_runs:
        name = f"{name[:40]}_{digest(to_json(written(train, 'train')))[:6]}"
    return name
