"""Optional logging to Weights & Biases."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fgrpo.errors import InputError, import_extra
from fgrpo.pipeline.job import Job
from fgrpo.pipeline.specs import TrainSpec
from fgrpo.train.log import Metrics


@contextmanager
def tracking(spec: TrainSpec, job: Job) -> Iterator[Callable[[int, Metrics], None]]:
    if not job.runtime.wandb or not job.ranks.first:
        yield lambda step, metrics: None
        return
    wandb = import_extra("wandb", "wandb")
    (folder := job.root / "artifacts/wandb").mkdir(parents=True, exist_ok=True)
    try:
        run = wandb.init(
            project=job.runtime.wandb,
            name=spec.key,
            group=spec.parts.run,
            id=job.work.name,  # the same after a kill, so the curves go on
            resume="allow",
            config=spec.train.model_dump() | {"seed": spec.seed},
            dir=folder,
        )
    except wandb.Error as error:
        raise InputError(f"runtime.wandb: {error}") from None
    with run:
        yield lambda step, metrics: run.log(
            {name: value for name, value in metrics.items() if value is not None}, step=step
        )
