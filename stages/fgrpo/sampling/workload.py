"""All that decides which sampler suits a job, and that a sampler needs to start."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path

from fgrpo.config.rollout import Sampling
from fgrpo.config.runtime import Runtime, Server
from fgrpo.errors import JobError
from fgrpo.model.devices import choose_device
from fgrpo.model.language_model import LanguageModel
from fgrpo.model.shape import Shape, read_shape
from fgrpo.progress import Reporter
from fgrpo.ranks import ALONE, Ranks


class SamplerError(JobError):
    """This sampler cannot do the work, and another may."""


class Fit(IntEnum):
    """How well a sampler suits a workload. `auto` tries the best first."""

    NONE, FALLBACK, FAIR, GOOD, BEST = range(5)


@dataclass(frozen=True)
class Demand:
    """What decides which sampler suits a job. The checks know it before the job starts."""

    shape: Shape
    folder: Path | None
    """The model's, if it has been downloaded."""
    runtime: Runtime
    on_gpu: bool
    max_new_tokens: int
    samples: int
    """For one rank, in the whole job."""
    reloading: bool = False
    adapters: bool = False


@dataclass(frozen=True)
class Workload:
    folder: Path
    """The model's."""
    runtime: Runtime
    report: Reporter
    sampling: Sampling
    samples: int
    """In the whole job."""
    root: Path = Path()
    """The workspace, which takes any log."""
    ranks: Ranks = ALONE
    reloading: bool = False
    """Whether it will be given other weights."""
    adapters: bool = False
    """Whether those differ only by LoRA adapters."""
    server: Server | None = None
    trained: LanguageModel | None = None
    """A model in training, which a sampler may use in place of a copy."""

    @cached_property
    def shape(self) -> Shape:
        return read_shape(self.folder)

    @property
    def on_gpu(self) -> bool:
        return choose_device(self.runtime).type != "cpu"

    @property
    def demand(self) -> Demand:
        sizes = self.sampling.max_new_tokens, self.samples // self.ranks.size
        where = self.shape, self.folder, self.runtime, self.on_gpu
        return Demand(*where, *sizes, self.reloading, self.adapters)
