"""What jobs need from outside the workspace: extras, a checkout, a login. All quick to check."""

import os
import shlex
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

from fgrpo.config.data import Dataset, ProblemSettings
from fgrpo.config.grading import Grading
from fgrpo.config.params import Params
from fgrpo.errors import InputError
from fgrpo.files import user_path
from fgrpo.formats.problems import PYTHON_TOOL
from fgrpo.jobs.check.facts import GATED, data_of
from fgrpo.jobs.check.findings import Finding
from fgrpo.jobs.specs import PrepareSpec, Spec, StartSpec, TrainSpec
from fgrpo.tasks.code.sandbox import Sandbox
from fgrpo.tasks.registry import TASKS

_SYNLOGIC = "https://github.com/MiniMax-AI/SynLogic"
_EXTRAS = {
    "ifeval": ("lm_eval", "langdetect", "immutabledict", "nltk"),
    "synlogic": ("markdown", "pandas"),
    "reasoning-gym": ("reasoning_gym",),
    "lora": ("peft",),
    "vllm": ("vllm",),
    "wandb": ("wandb",),
}


def missing(params: Params, jobs: Sequence[Spec], root: Path) -> list[Finding]:
    graded = {name for job in jobs if job.grades for name in data_of(job)}
    found = [
        finding
        for name, data in params.data.items()
        if name in graded and isinstance(data, Dataset)
        for finding in _for_grading(f"data.{name}", data, params.grading, root)
    ]
    found += [finding for job in jobs for finding in _for_job(job, params)]
    found += [f for job in jobs if isinstance(job, TrainSpec) for f in _own_method(job, root)]
    return list(dict.fromkeys(found))


def _own_method(job: TrainSpec, root: Path) -> Iterator[Finding]:
    if job.train.own_functions:
        from fgrpo.train.own_method import load_own_method  # here, since it loads torch

        try:
            load_own_method(job, root)
        except InputError as error:
            yield Finding("error", f"runs.{job.parts.run}", str(error))


def _for_grading(subject: str, data: Dataset, grading: Grading, root: Path) -> Iterator[Finding]:
    if name := data.problem_settings.task:
        yield from _extra(subject, TASKS[name].extra)
        if lacking := TASKS[name].lacks():
            yield Finding("error", subject, f"needs {lacking}")
    if name == "code" or PYTHON_TOOL in data.tools:
        try:
            Sandbox.proven(grading.sandbox, data.packages).close()
        except InputError as error:
            yield Finding("error", subject, str(error))
    if data.verifiers:
        yield from _extra(subject, "synlogic")
        if not ((checkout := root / user_path(data.verifiers)) / "task2verifier.py").is_file():
            command = f"git clone {_SYNLOGIC} {shlex.quote(str(checkout))}"
            yield Finding("error", subject, f"needs SynLogic's verifiers. Run: {command}")


def _for_job(job: Spec, params: Params) -> Iterator[Finding]:
    runtime = params.runtime
    if isinstance(job, StartSpec) and not job.served and job.model.source not in job.sources:
        yield from _login(f"models.{job.key}", job.model.source, "model")
    if isinstance(job, PrepareSpec) and isinstance(job.data, ProblemSettings) and not job.data.file:
        yield from _login(f"data.{job.key}", job.data.source, "dataset")
    if isinstance(job, PrepareSpec) and job.data.task and TASKS[job.data.task].generate:
        yield from _extra(f"data.{job.key}", TASKS[job.data.task].extra)
    if isinstance(job, StartSpec) and job.model.warm_start and job.model.warm_start.lora_rank:
        yield from _extra(f"models.{job.key}.warm_start.lora_rank", "lora")
    if isinstance(job, TrainSpec) and job.train.lora_rank:
        yield from _extra("train.lora_rank", "lora")
    if isinstance(job, TrainSpec) and runtime.wandb:
        yield from _extra("runtime.wandb", "wandb")
    served = job.stage == "rollout" and job.parts.policy in runtime.servers
    if job.samples and runtime.sampler == "vllm" and not served:
        yield from _extra("runtime.sampler", "vllm")


def _extra(subject: str, extra: str | None) -> Iterator[Finding]:
    if extra and (absent := [module for module in _EXTRAS[extra] if not find_spec(module)]):
        advice = f"In fgrpo's checkout, run: pip install '.[{extra}]'"
        yield Finding("error", subject, f"needs {absent[0]}. {advice}")


def _login(subject: str, hub_id: str | None, kind: str) -> Iterator[Finding]:
    """Whether a token has access, only the download shows. That too comes before training."""
    if not hub_id or not hub_id.startswith(GATED):
        return
    from huggingface_hub import constants, get_token

    cached = Path(constants.HF_HUB_CACHE, f"{kind}s--{hub_id.replace('/', '--')}", "snapshots")
    if get_token() or any(path.name != "README.md" for path in cached.glob("*/*")):
        return
    page = f"https://huggingface.co/{'datasets/' if kind == 'dataset' else ''}{hub_id}"
    local = "`file`" if kind == "dataset" else "`source`"
    text = (
        f"{hub_id} is gated. With no network, name a local copy as {local}. "
        f"Otherwise accept its terms at {page} and run: hf auth login"
    )
    yield Finding("warning" if os.environ.get("HF_ENDPOINT") else "error", subject, text)
