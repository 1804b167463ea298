"""A spec is one job: all that decides its result, and nothing else."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from pydantic import Field

from fgrpo import layout
from fgrpo.config.base import Settings
from fgrpo.config.grading import GraderSettings, Grading
from fgrpo.config.names import JobKey
from fgrpo.config.params import Params
from fgrpo.config.train import Train
from fgrpo.files import digest, to_json
from fgrpo.jobs.specs.keys import written
from fgrpo.jobs.specs.sources import Sources

PARENT = "parent/"
"""Before the role of each input of the run whose checkpoint a job reads."""
CHECKPOINT = "checkpoint"
"""Stands for that checkpoint among the job's checksums, since it has no fixed path."""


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


class Checkpoint(Settings):
    """Named by its run's course, so it is the same however far that run goes."""

    policy: str
    course: str
    step: int
    dtype: str = "float32"


class Directions(Settings):
    """What a job is told beside its spec, since a change must not make it run again."""

    grading: Grading | None = None
    steps: list[int] = Field(default_factory=list)
    """The checkpoints that other jobs read."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls.model_validate_json((folder / layout.DIRECTIONS).read_bytes())
        except (FileNotFoundError, ValueError):
            return cls()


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
    extent: ClassVar[tuple[str, ...]] = ()
    """In the section named after the stage, the settings that change nothing on the way."""

    stage: str
    version: int = 1
    """Stands for the code. Raise it when a change alters the stage's results."""
    key: str
    inputs: dict[str, str] = Field(default_factory=dict)
    """Other jobs' artifacts, by role."""
    sources: dict[str, str] = Field(default_factory=dict)
    """The user's own files and folders, with their checksums."""
    outputs: dict[str, str]
    checkpoint: Checkpoint | None = None
    """Of a run, which need not have finished."""
    directions: Directions | None = Field(None, exclude=True)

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

    def by_role(self, checksums: Mapping[str, str]) -> dict[str, str]:
        paths = self.inputs | {CHECKPOINT: CHECKPOINT}
        return {role: checksums[path] for role, path in paths.items() if path in checksums}

    def with_graders(self, change: Callable[[GraderSettings], GraderSettings]) -> Self:
        def changed(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: changed(held) for name, held in value.items()}
            return change(value) if isinstance(value, GraderSettings) else value

        return self.model_copy(update=changed(dict(self)))

    def acting(self) -> Self:
        """With defaults in place of the settings that are no reason to run the job again."""

        def acting(grader: GraderSettings) -> GraderSettings:
            unused = [*Grading.model_fields] if self.samples else []
            unused += ["plain_number", "e_notation", "loose"] if grader.reward else []
            unused += ["threshold"] if grader.threshold == grader.reward_range[1] else []
            return grader.with_defaults(*unused)

        return self.with_graders(acting)

    def essence(self) -> str:
        """Equal for two specs that are one job, spelt in two ways."""
        return to_json(self._acting_with({path: os.path.normpath(path) for path in self.sources}))

    def course(self) -> str:
        """Equal for two jobs that differ only in their names and in how far they go."""
        spec = self._acting_with(self.sources)
        section = {k: v for k, v in spec.get(self.stage, {}).items() if k not in self.extent}
        spec.update(dict.fromkeys(("key", "inputs", "outputs")))
        return digest(to_json(spec | {self.stage: section}))

    def _acting_with(self, names: Mapping[str, str]) -> dict[str, Any]:
        """`names` stand in for the paths of the sources, alone or in `file.py:function`."""
        text = json.dumps(written(self.acting()))
        for path, name in names.items():
            for end in '":':
                text = text.replace(json.dumps(path)[:-1] + end, json.dumps(name)[:-1] + end)
        return dict(json.loads(text))
