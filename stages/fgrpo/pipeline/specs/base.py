"""A spec is one job: all that decides its result, and nothing else."""

from collections.abc import Iterator
from typing import ClassVar, NamedTuple, Protocol, Self

from pydantic import Field

from fgrpo.config.base import Settings
from fgrpo.config.names import JobKey
from fgrpo.config.params import Params
from fgrpo.config.train import Train
from fgrpo.files import to_json
from fgrpo.pipeline import layout
from fgrpo.pipeline.keys import written
from fgrpo.pipeline.sources import Sources


class Sizes(Protocol):
    params: Params

    def count(self, data: str, /) -> int | None:
        """Its problems, if they are known."""

    def checkpoints(self, train: Train, /) -> list[int]:
        """Empty if they are unknown."""


class Workload(NamedTuple):
    samples: int | None = 0
    """None where the size of a data set is unknown."""
    max_new_tokens: int = 0

    @property
    def tokens(self) -> int | None:
        """Counted at the limit, which few responses reach."""
        return self.samples and self.samples * self.max_new_tokens


class Spec(Settings):
    module: ClassVar[str]
    """Its `run(spec, job)` does the job."""
    command: ClassVar[str]
    """Takes this spec as `--spec`."""
    key_form: ClassVar[str] = "{name}"
    listed_under: ClassVar[str | None] = None
    """The section of params.yaml that must list the last part of the key."""
    preparing: ClassVar[bool] = False
    """It brings in data or a model, so the check before long work comes after it."""
    indirect: ClassVar[bool] = False
    """dvc.yaml cannot name its inputs, so it depends on a file of their checksums."""
    uses_model: ClassVar[bool] = False
    distributed: ClassVar[bool] = False
    samples: ClassVar[bool] = False
    grades: ClassVar[bool] = False

    stage: str
    version: int = 1
    """Stands for the code. Raise it when a change alters the stage's results."""
    key: str
    inputs: dict[str, str] = Field(default_factory=dict)
    """Other jobs' artifacts, by role."""
    sources: dict[str, str] = Field(default_factory=dict)
    """The user's own files and folders, with their checksums."""
    outputs: dict[str, str]

    @classmethod
    def planned(cls, params: Params, sources: Sources) -> Iterator[Self]:
        """The jobs of this kind that the settings ask for."""
        raise NotImplementedError

    def workload(self, sizes: Sizes) -> Workload:
        return Workload()

    @property
    def parts(self) -> JobKey:
        return JobKey.parse(self.key, self.key_form)

    @property
    def name(self) -> str:
        return f"{self.stage}@{self.key}" if "{" in self.key_form else self.stage

    @property
    def path(self) -> str:
        return layout.spec(self.stage, self.key)

    @property
    def manifest(self) -> str:
        return layout.manifest(self.stage, self.key)

    def text(self) -> str:
        return to_json(written(self))
