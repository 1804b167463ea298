"""The jobs that read data sets."""

from collections.abc import Iterator
from typing import Self

from pydantic import Field

from fgrpo import layout
from fgrpo.config.data import MazeData, ProblemSettings
from fgrpo.config.models import Model
from fgrpo.config.params import Params, require
from fgrpo.jobs.specs.base import Spec
from fgrpo.jobs.specs.sources import UserFiles
from fgrpo.tasks.registry import TASKS


class PrepareSpec(Spec):
    module, command, key_form = "fgrpo.prepare.stage", "prepare", "{data}"
    listed_under, preparing = "data", True

    stage: str = "prepare"
    data: MazeData | ProblemSettings
    tokenizer: Model | None = None
    prefill: bool = False
    """Set by the migration, so that the job runs again."""
    demonstrations: list[str] = Field(default_factory=list)
    """The columns that warm starts learn. An empty name stands for the usual ones."""
    ungraded: bool = False
    """Only warm starts read the data, so it needs no golds."""

    @classmethod
    def planned(cls, params: Params, sources: UserFiles) -> Iterator[Self]:
        starts = [model.warm_start for model in params.models.values() if model.warm_start]
        for name, data in params.data.items():
            outputs = {"problems": layout.problems(name)}
            if isinstance(data, MazeData):
                yield cls(key=name, data=data.problem_settings, outputs=outputs)
                continue
            if data.task:
                require("task", data.task, TASKS, f"{layout.PARAMS}: data.{name}.task")
            read, tokenizer = sources.checksum(f"data.{name}.file", data.file), None
            for file in data.episode_files:
                read = read | sources.checksum(f"data.{name}: tools or environment", file)
            if data.max_prompt_tokens:
                model = data.tokenizer or params.default_model
                read |= sources.model_folder(model)
                tokenizer = params.models[model].origin.with_defaults("warm_start")
            learnt = sorted({start.column or "" for start in starts if start.data == name})
            yield cls(
                key=name,
                data=data.problem_settings,
                tokenizer=tokenizer,
                prefill=f"prepare@{name}" in sources.upgrade.corrected,
                demonstrations=learnt,
                ungraded=bool(learnt) and name not in params.graded,
                sources=read,
                outputs=outputs,
            )


class OverlapSpec(Spec):
    module, command, key_form = "fgrpo.prepare.overlap", "prepare", "overlap"
    preparing = True

    stage: str = "overlap"
    training: list[str]
    benchmarks: list[str]
    """Both hold keys of `inputs`."""

    @classmethod
    def planned(cls, params: Params, sources: UserFiles) -> Iterator[Self]:
        shown = {m.warm_start.data for m in params.models.values() if m.warm_start}
        names = {name for run in params.all_runs.values() for name in run.shares}
        # A maze's content decides its split, so a warm start on mazes needs no check.
        names |= {name for name in shown if not isinstance(params.data[name], MazeData)}
        training = sorted(names)
        benchmarks = sorted(params.benchmarks)
        yield cls(
            key="overlap",
            training=training,
            benchmarks=benchmarks,
            inputs={name: layout.problem_files(name)["prompts"] for name in training + benchmarks},
            outputs={"overlap": layout.OVERLAP},
        )
