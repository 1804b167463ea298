"""What this machine already knows of a plan's models and data. Nothing is downloaded."""

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from fgrpo import layout
from fgrpo.config.catalogue import CATALOGUE
from fgrpo.config.data import Dataset, ProblemSettings
from fgrpo.config.names import BASE, job_key
from fgrpo.config.train import Train
from fgrpo.errors import InputError
from fgrpo.files import user_path
from fgrpo.formats.problems import PROMPTS, Prompt, read_prompts
from fgrpo.jobs.check.findings import Finding
from fgrpo.jobs.plan import Plan
from fgrpo.jobs.specs import Spec
from fgrpo.jobs.specs.base import PARENT
from fgrpo.jobs.store.results import Store
from fgrpo.model.shape import QUANTIZED, Shape, read_shape
from fgrpo.model.source import POINTER
from fgrpo.tasks import maze
from fgrpo.tasks.registry import TASKS
from fgrpo.train.schedule import kept_checkpoints

# The presets' models and data sets, for estimates made before any download.
SHAPES = {
    "Qwen/Qwen2.5-7B": Shape(28, 3584, 18_944, 28, 4, 128, 152_064, False, 131_072),
    "Qwen/Qwen2.5-1.5B": Shape(28, 1536, 8960, 12, 2, 128, 151_936, True, 131_072),
    "Qwen/Qwen3-4B-Base": Shape(36, 2560, 9728, 32, 8, 128, 151_936, True, 32_768),
    "meta-llama/Llama-3.2-3B-Instruct": Shape(28, 3072, 8192, 24, 8, 128, 128_256, True, 131_072),
    "HuggingFaceTB/SmolLM2-135M": Shape(30, 576, 1536, 9, 3, 64, 49_152, True, 8192),
    "HuggingFaceTB/SmolLM2-135M-Instruct": Shape(30, 576, 1536, 9, 3, 64, 49_152, True, 8192),
}
GATED = ("meta-llama/", "Idavidrein/gpqa")
"""The beginnings of the hub ids that need a login."""
_PROBLEMS = {
    "deepscaler": 39_202,  # what the paper kept
    "math500": 500,
    "aime24": 30,
    "aime25": 30,
    "amc23": 40,
    "minerva": 272,
    "olympiadbench": 674,
    "gpqa_diamond": 198,
    "ifeval": 541,
    "synlogic": 270,  # a guess: ten for each family of the easy subset
    "gsm8k": 1319,
    "humaneval": 164,
    "mbpp": 500,
}


def problem_count(origin: ProblemSettings) -> int | None:
    """The number of problems in a known data set, or else its `limit`."""
    for name, count in _PROBLEMS.items():
        if all(getattr(origin, k) == CATALOGUE[name].get(k) for k in ("source", "subset", "split")):
            return min(max(1, count - origin.skip), origin.limit or count)
    return origin.limit


LONG = 1e14
"""The `effort` that takes about an hour of a processor core."""
_USUAL_PROMPT_TOKENS = 1024


class Facts:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.params, self.root = plan, plan.params, plan.root
        self._store = Store(plan.root, plan.params.runtime)  # jobs may have run since planning
        self.faults: list[Finding] = []
        """What was wrong with the files read so far."""
        self.shape, self.prompts = cache(self._shape), cache(self._prompts)
        self._models = {policy.key: policy.model for policy in self.params.policies}

    def model_of(self, job: Spec) -> str | None:
        """The model whose files a job needs."""
        chats = job.stage == "rollout" and self.params.runtime.chat_server(job.parts.policy)
        if chats or getattr(job, "served", False):
            return None
        return job.parts.model or self._models.get(job.parts.policy) if job.uses_model else None

    def effort(self, jobs: Iterable[Spec]) -> int:
        """Parameters times tokens, summed over the jobs."""
        return sum(
            shape.parameters * (job.sample_count(self).tokens or 0)
            for job in jobs
            if (model := self.model_of(job)) and (shape := self.shape(model))
        )

    def untrainable(self, jobs: Iterable[Spec]) -> list[Finding]:
        warm = {f"start@{name}" for name, model in self.params.models.items() if model.warm_start}
        trained = {self.model_of(job) for job in jobs if job.stage == "train" or job.name in warm}
        return [
            Finding("error", f"models.{name}", QUANTIZED)
            for name in self.params.models
            if name in trained and (shape := self.shape(name)) and shape.quantized
        ]

    def checkpoints(self, train: Train) -> list[int]:
        if all(counts := [self.count(name) or 0 for name in train.shares]):
            return kept_checkpoints(train, sum(counts))
        return [train.steps] if train.steps else []

    def finished(self, stage: str, key: str) -> dict[str, Any] | None:
        """The manifest's details, if the job has run as it is planned now."""
        job = self.plan.job(stage, key)
        if any(map(self._store.why_stale, self.plan.with_ancestors([job]))):
            return None
        return dict(self._store.manifest(job.manifest)["details"])

    def folder(self, name: str) -> Path | None:
        """Where the model's files are. One from the hub may have no weights there yet."""
        model, weights = self.params.models[name], self.root / layout.weights(job_key(BASE, name))
        started = self.finished("start", name) is not None
        if model.warm_start and started:
            return weights
        if not model.source:
            return None
        if self.is_local(name):
            return self.root / user_path(model.source)
        pinned = json.loads((weights / POINTER).read_bytes())["commit"] if started else None
        return cached_snapshot(model.source, pinned or model.revision)

    def is_local(self, name: str) -> bool:
        return self.params.models[name].source in self.plan.job("start", name).sources

    def prompt_tokens(self, name: str) -> int:
        """The longest prompt, for estimates of memory."""
        if isinstance(data := self.params.data[name], Dataset):
            return data.max_prompt_tokens or _USUAL_PROMPT_TOKENS
        # A plain prompt has a token a sign, and one that opens the reply.
        return max(len("".join(prompt.text.split())) for prompt in self.prompts(name) or ()) + 1

    def _shape(self, name: str) -> Shape | None:
        model = self.params.models[name]
        if (new := model.warm_start) and not model.source:
            sizes = (new.layers, new.width, new.mlp, new.heads, new.heads, new.width // new.heads)
            return Shape(*sizes, vocabulary=len(maze.MOVES) + 4)
        try:
            folder = self.folder(name)
            return read_shape(folder) if folder else SHAPES.get(str(model.source))
        except InputError as error:
            self.faults.append(Finding("error", f"models.{name}", str(error)))
            return None

    def count(self, name: str) -> int | None:
        if (data := self.params.data[name]).count or not isinstance(data, Dataset):
            return data.count
        if details := self.finished("prepare", name):
            return int(details["problems"])
        if not data.file:
            return problem_count(data.problem_settings)
        return len(self.prompts(name) or ()) or None

    def _prompts(self, name: str) -> list[Prompt] | None:
        """A data set's prompts. Until it is prepared, those that are too long are included."""
        if not isinstance(data := self.params.data[name], Dataset):  # all are equally long
            make = TASKS[data.task].make_plain
            assert make
            (key,), (text,), _ = make(data.model_copy(update={"count": 1, "skip": 0}))
            return [Prompt(key, [{"role": "user", "content": text}])]
        if self.finished("prepare", name):
            return read_prompts(self.root / layout.problems(name) / PROMPTS)
        ungraded = getattr(self.plan.job("prepare", name), "ungraded", False)
        if not data.file or data.environment or ungraded:  # an environment words its own prompts
            return None
        from fgrpo.prepare.cleaning import clean
        from fgrpo.prepare.reading import read_problems_from
        from fgrpo.prepare.sources import read_rows

        try:
            rows = read_problems_from(
                read_rows(data.problem_settings, self.root), data.problem_settings
            )
            return list(clean(rows, data.file).problems)
        except InputError as error:
            self.faults.append(Finding("error", f"data.{name}", str(error)))
            return None


def data_of(job: Spec) -> list[str]:
    """The data sets whose prompts or golds a job reads."""
    folder = layout.problems("")
    paths = [p for role, p in job.inputs.items() if p.startswith(folder) and PARENT not in role]
    return list(dict.fromkeys(path.removeprefix(folder).partition("/")[0] for path in paths))


def cached_snapshot(hub_id: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(hub_id, "config.json", revision=revision)
    except ValueError:  # no valid hub id
        return None
    return Path(config).parent if isinstance(config, str) else None
