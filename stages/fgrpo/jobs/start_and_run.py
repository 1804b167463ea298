"""A run beside the model that it started from."""

from pathlib import Path
from typing import NamedTuple

from fgrpo import layout
from fgrpo.analysis.inspection import StoredSamples
from fgrpo.config.names import BASE, job_key
from fgrpo.config.params import Params, PolicyId
from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError
from fgrpo.jobs.params_file import Overrides
from fgrpo.jobs.targets import select, with_steps
from fgrpo.jobs.workspace import Workspace


class Sides(NamedTuple):
    by_role: dict[str, StoredSamples]
    """`start`, `run`, and `beside` if there is one."""
    data: str
    root: Path
    runtime: Runtime


def params_with(runs: list[str], overrides: Overrides) -> Params:
    """With the checkpoints that `runs` name, and without k and m, which must not limit --n."""
    workspace = Workspace.find()
    overrides = {"compare.k": None, "compare.m": None} | overrides
    params = workspace.params(with_steps(workspace, runs, overrides))
    if getattr(params.rollout, "stop_after_correct", None):
        raise InputError(
            "This needs n samples of every problem. Add --set rollout.stop_after_correct=null."
        )
    return params


def start_of(params: Params, run: str) -> PolicyId:
    """A start model is its own start."""
    key = job_key(BASE, params.policies_of(run)[0].model)
    return next(policy for policy in params.policies if policy.key == key)


def evaluated_sides(
    run: str,
    beside: str | None,
    data: str | None,
    seed: int | None,
    overrides: Overrides,
    dry_run: bool,
) -> Sides:
    names = {"run": run} | ({"beside": beside} if beside else {})
    params = params_with(list(names.values()), overrides)
    names, data = {"start": start_of(params, run).run} | names, data or params.benchmarks[0]
    if seed is None:
        seeds = [p.seed for name in names.values() for p in params.policies_of(name)]
        seed = next((known for known in seeds if known is not None), None)
    driver, jobs, labels = select("eval", list(names.values()), [data], seed, overrides)
    driver.ensure(jobs, dry_run)
    root = driver.workspace.root
    sides = {
        label["run"]: StoredSamples(
            label["run"],
            label["seed"],
            root / job.inputs["rollouts"],
            root / job.outputs["eval"],
            root / layout.weights(start_of(params, label["run"]).key),
        )
        for label, job in zip(labels, jobs, strict=True)
    }
    return Sides({role: sides[name] for role, name in names.items()}, data, root, params.runtime)
