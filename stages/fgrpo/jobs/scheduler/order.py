"""Which jobs wait for which, and which should go first."""

from collections.abc import Callable, Iterable, Sequence

from fgrpo.jobs.plan import Plan
from fgrpo.jobs.specs import Spec, StartSpec

_LONG = {"train": 10.0, "start": 8.0, "simulate": 8.0}
_SHORT = 0.3


def weight(job: Spec) -> float:
    """A guess at its length, until a job of its stage has been timed."""
    if isinstance(job, StartSpec) and not job.model.warm_start:
        return _SHORT
    return _LONG.get(job.stage, 3.0 if job.samples else _SHORT)


def predecessors(
    jobs: Sequence[Spec], plan: Plan, recorded_inputs: Callable[[Spec], Iterable[str]]
) -> dict[str, set[str]]:
    """Beside its inputs, a job waits for all that DVC records as one, and for the check."""
    writers: dict[str, set[str]] = {}
    for job in jobs:
        for path in (job.manifest, *job.outputs.values()):
            writers.setdefault(path.rpartition("/")[0], set()).add(job.name)
    names, preparing = {job.name for job in jobs}, {job.name for job in jobs if job.preparing}
    found = {}
    for job in jobs:
        before = {up.name for up in plan.upstream(job)} & names
        if job.checkpoint:  # a run that is to be made again may replace it
            before |= {plan.job("train", job.checkpoint.policy).name} & names
        before = before.union(*(writers.get(folder, ()) for folder in recorded_inputs(job)))
        found[job.name] = before | preparing if is_checked(job) else before
    return found


def is_checked(job: Spec) -> bool:
    """The check before long work comes first, once the data and the models are there."""
    return job.uses_model and not job.preparing


def urgency(jobs: Sequence[Spec], before: dict[str, set[str]]) -> dict[str, float]:
    """The longest chain of work that each job begins. `jobs` lists each after its inputs."""
    after = dict.fromkeys(before, 0.0)
    for job in reversed(jobs):
        after[job.name] += weight(job)
        for name in before[job.name]:
            after[name] = max(after[name], after[job.name])
    return after
