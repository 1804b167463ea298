"""The rules that connect the sections of params.yaml."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from fgrpo.config.data import Dataset, MazeData
from fgrpo.config.grading import NEEDS_VERIFIERS
from fgrpo.config.names import BASE, job_key, step_key
from fgrpo.errors import InputError, suggest

if TYPE_CHECKING:
    from fgrpo.config.params import Params

MAX_TRAINED = 10_000


def check(params: "Params") -> None:
    _check_training(params)
    _check_extra(params)
    _check_starts(params)
    _check_selection(params)
    _check_comparison(params)
    _check_data(params)


def require(kind: str, name: str, known: Collection[str], where: str = "") -> None:
    if name not in known:
        place = f"{where}: " if where else ""
        raise InputError(f"{place}there is no {kind} called '{name}'. {suggest(name, known)}")


def _check_training(params: "Params") -> None:
    for name, model in params.models.items():
        if model.warm_start:
            where, data = f"models.{name}.warm_start", model.warm_start.data
            _check_training_data(params, f"{where}.data", data)
            if model.warm_start.column and isinstance(params.data[data], MazeData):
                raise ValueError(f"{where}.column: mazes have no columns; delete this setting")
    if len(params.runs) * len(params.seeds) > MAX_TRAINED:
        raise ValueError(f"runs × seeds is over the limit of {MAX_TRAINED:,}")
    sections = {"train": params.train} if params.train else {}
    sections |= {f"runs.{name}": run for name, run in params.all_runs.items()}
    for where, run in sections.items():
        for model_name in run.models:
            require("model", model_name, params.models, f"{where}.model")
        for name in run.shares:
            _check_training_data(params, f"{where}.data", name)
        for name in run.eval_data:
            require("data set", name, params.data, f"{where}.eval_data")
    for name in params.all_runs:
        if name in (BASE, *(f"{BASE}_{model}" for model in params.models)):
            raise ValueError(f"runs.{name}: this name stands for a start model")


def _check_training_data(params: "Params", where: str, name: str) -> None:
    require("data set", name, params.data, where)
    if params.data[name].count and params.data[name].split == "test":
        kind = "mazes" if isinstance(params.data[name], MazeData) else "problems"
        raise ValueError(f"{where}: '{name}' holds test {kind}, which are kept out of training")


def _check_data(params: "Params") -> None:
    for name in params.drift:
        require("data set", name, params.data, "drift")
    graded = params.graded
    for name, data in params.data.items():
        if data.reward_inputs and not (data.shaping or getattr(data, "reward", None)):
            raise ValueError(f"data.{name}.reward_inputs: this goes with reward or shaping")
        if not isinstance(data, Dataset):
            continue
        if data.problem_settings.task == "synlogic" and name in graded and not data.verifiers:
            raise ValueError(f"data.{name}.verifiers: {NEEDS_VERIFIERS}")
        if data.max_prompt_tokens:
            model = data.tokenizer or params.default_model
            require("model", model, params.models, f"data.{name}.tokenizer")
            if not params.models[model].source:
                raise ValueError(
                    f"data.{name}.tokenizer: name a pretrained model to count tokens with, "
                    "or set max_prompt_tokens to null"
                )


def _check_extra(params: "Params") -> None:
    for name in params.extra.runs:
        if name in params.runs:
            raise ValueError(f"extra.runs.{name}: also under runs; delete one of the two")
    for key, seed in params.extra.seeds.items():
        where = f"extra.seeds.{key}"
        require("run", seed.run, params.all_runs, where)
        planned = seed.run in params.runs and seed.seed in params.seeds
        _check_extra_key(where, key, job_key(seed.run, seed.seed), planned)
    _check_seeds(params)
    for key, kept in params.extra.steps.items():
        where = f"extra.steps.{key}"
        require("policy", kept.policy, [p.key for p in params.trained], where)
        _check_extra_key(where, key, step_key(kept.policy, kept.step), planned=False)
    for key, server in params.runtime.servers.items():
        require("policy", key, [p.key for p in params.policies], "runtime.servers")
        if server.chat and not server.model:
            raise ValueError(
                f"runtime.servers.{key}.model: name the served model. Only that name keeps its "
                "samples apart from those of the next model at this address"
            )
    for key, rollout in params.extra.rollouts.items():
        where = f"extra.rollouts.{key}"
        require("policy", rollout.policy, [p.key for p in params.policies], where)
        require("data set", rollout.data, params.data, where)
        planned = rollout.data in params.benchmarks
        _check_extra_key(where, key, job_key(rollout.policy, rollout.data), planned)


def _check_seeds(params: "Params") -> None:
    runs = params.all_runs
    for run, seed in params.run_seeds:
        if isinstance(models := runs[run].model, list) and seed >= len(models):
            raise ValueError(
                f"seed {seed} of {run} has no start model: its `model` list is for seeds 0 to "
                f"{len(models) - 1}. Add a model to the list, or change the seeds"
            )


def _check_starts(params: "Params") -> None:
    earlier: set[str] = set()
    for policy in params.trained:
        if start := params.all_runs[policy.run].start_from:
            where, name = f"runs.{policy.run}.start_from", start.partition(":")[0]
            require("run", name, params.all_runs, where)
            run, (parent, step) = params.all_runs[name].resolved(), params.start_of(policy)
            if parent not in earlier:  # `dvc repro` trains in this order
                raise ValueError(f"{where}: list {name} before it, with seed {policy.seed}")
            if run.model != params.all_runs[policy.run].model:
                raise ValueError(f"{where}: {name} has the model {run.model}; give this one it")
            if not step or (start == name and params.select.best_on):
                raise ValueError(f"{where}: name one of its steps, as in {name}:200")
        earlier.add(policy.key)


def _check_selection(params: "Params") -> None:
    for name in params.select.best_on:
        require("data set", name, params.data, "select.best_on")
    for run, baseline in params.select.not_after.items():
        for name in (run, baseline):
            require("run", name, params.all_runs, "select.not_after")
        if baseline in params.select.not_after:
            raise ValueError(f"select.not_after: {baseline} has a limit, and so cannot be one")
        keys = {policy.key for policy in params.trained}
        for p in params.trained:
            if p.run == run and job_key(baseline, str(p.seed)) not in keys:
                raise ValueError(f"select.not_after: {baseline} lacks {run}'s seed {p.seed}")


def _check_comparison(params: "Params") -> None:
    for name in params.benchmarks:
        require("data set", name, params.data, "benchmarks")
    if params.compare.baseline:
        require("run", params.compare.baseline, params.run_names, "compare.baseline")
    for name in params.compare.runs or []:
        require("run", name, params.run_names, "compare.runs")
    for name in (*params.compare.pairs, *params.compare.pairs.values()):
        require("run", name, params.run_names, "compare.pairs")
    for average, names in params.compare.averages.items():
        for name in names:
            require("benchmark", name, params.benchmarks, f"compare.averages.{average}")
    for key, value in (("k", max(params.compare.k or [1])), ("m", params.compare.m or 1)):
        if value > params.rollout.n:
            raise ValueError(f"compare.{key}: {value} exceeds rollout.n, {params.rollout.n}")


def _check_extra_key(where: str, key: str, expected: str, planned: bool) -> None:
    if key != expected:
        raise ValueError(f"{where}: this entry's key must be '{expected}'")
    if planned:
        raise ValueError(f"{where}: runs, seeds and benchmarks cover this job; delete the entry")
