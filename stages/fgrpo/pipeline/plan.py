"""From validated settings to the specs of jobs."""

from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import TypeVar

from fgrpo.config.data import MazeData
from fgrpo.config.grading import GraderSettings
from fgrpo.config.models import Model
from fgrpo.config.names import BASE, job_key
from fgrpo.config.params import Params, PolicyId
from fgrpo.config.rollout import Rollout, Sampling
from fgrpo.config.train import Train
from fgrpo.errors import InputError
from fgrpo.formats.problems import GOLDS, PROMPTS
from fgrpo.pipeline import layout
from fgrpo.pipeline.sources import Sources
from fgrpo.pipeline.specs import (
    CompareSpec,
    DriftSpec,
    EvalSpec,
    OverlapSpec,
    PrepareSpec,
    RareSpec,
    RolloutSpec,
    SelectSpec,
    SimulateSpec,
    Spec,
    StartSpec,
    TrainSpec,
    ValidateSpec,
)

Limited = TypeVar("Limited", Train, Rollout, Sampling)


class Plan:
    """Every job of a workspace. Planning reads no artifact and needs no network."""

    def __init__(self, params: Params, root: Path) -> None:
        self.params, self._sources = params, Sources(params, root)
        trained, starts = params.trained, params.models
        policies = {policy.key: policy for policy in params.policies}
        pairs = [(policy, data) for policy in policies.values() for data in params.benchmarks]
        pairs += [(policies[r.policy], r.data) for r in params.extra.rollouts.values()]
        self.jobs: list[Spec] = [
            *map(self._prepare, params.data),
            self._overlap(),
            *map(self._start, params.models),
            *map(self._train, trained),
            *(self._validate(p, data) for p in trained for data in params.select.best_on),
            *(self._select(p) for p in policies.values() if p.seed is not None),
            *(job for pair in pairs for job in (self._rollout(*pair), self._eval(*pair))),
            *(self._rare(model, data) for model in starts for data in params.drift),
            *(self._drift(policy, data) for policy in trained for data in params.drift),
            *map(self._simulate, params.simulate),
            self._compare(),
        ]
        self._by_key: dict[tuple[str, str], Spec] = {(job.stage, job.key): job for job in self.jobs}
        self._makers = {path: job for job in self.jobs for path in job.outputs.values()}

    def job(self, stage: str, key: str) -> Spec:
        return self._by_key[stage, key]

    def drift_jobs(self, run: str) -> list[Spec]:
        trained = [policy for policy in self.params.trained if policy.run == run]
        return [self._drift(policy, data) for policy in trained for data in self.params.drift]

    def upstream(self, job: Spec) -> list[Spec]:
        """The jobs whose outputs, or files inside them, this one reads."""
        return [
            self._makers.get(path) or self._makers[str(PurePosixPath(path).parent)]
            for path in job.inputs.values()
        ]

    def with_ancestors(self, targets: Iterable[Spec]) -> list[Spec]:
        """The targets and all that they need, each job after its inputs."""
        needed: set[str] = set()
        pending = list(targets)
        while pending:
            job = pending.pop()
            if job.name not in needed:
                needed.add(job.name)
                pending += self.upstream(job)
        return [job for job in self.jobs if job.name in needed]

    def _prepare(self, name: str) -> PrepareSpec:
        data, outputs = self.params.data[name], {"problems": layout.problems(name)}
        if isinstance(data, MazeData):
            return PrepareSpec(key=name, data=data, outputs=outputs)
        sources, tokenizer = self._sources.checksum(f"data.{name}.file", data.file), None
        if data.max_prompt_tokens:
            model = data.tokenizer or self.params.train.model
            sources, tokenizer = sources | self._sources.model_folder(model), self._model(model)
        return PrepareSpec(
            key=name, data=data.origin, tokenizer=tokenizer, sources=sources, outputs=outputs
        )

    def _overlap(self) -> OverlapSpec:
        training = sorted({run.data for run in self.params.all_runs.values()})
        benchmarks = sorted(self.params.benchmarks)
        return OverlapSpec(
            key="overlap",
            training=training,
            benchmarks=benchmarks,
            inputs={name: _problem_files(name)["prompts"] for name in training + benchmarks},
            outputs={"overlap": layout.OVERLAP},
        )

    def _start(self, name: str) -> StartSpec:
        model = self._model(name)
        return StartSpec(
            key=name,
            model=model,
            sources=self._sources.model_folder(name),
            inputs=_problem_files(model.warm_start.data) if model.warm_start else {},
            outputs={"weights": layout.weights(job_key(BASE, name))},
        )

    def _train(self, policy: PolicyId) -> TrainSpec:
        select, key = self.params.select, policy.key
        train = self._capped(self.params.all_runs[policy.run].resolved(), policy.model)
        if select.best_on or policy.run in select.not_after:  # every checkpoint is a candidate
            train = train.model_copy(update={"keep_checkpoints": None})
        inputs = {"weights": layout.weights(job_key(BASE, train.model))}
        inputs |= _problem_files(train.data)
        sources = self._sources.checker_code(train.data)
        for data in train.eval_data:
            inputs |= {f"{role}/{data}": path for role, path in _problem_files(data).items()}
            sources |= self._sources.checker_code(data)
        assert policy.seed is not None
        return TrainSpec(
            key=key,
            train=train,
            seed=policy.seed,
            judging=self._judging(train.data),
            eval_judging={data: self._judging(data) for data in train.eval_data},
            sources=sources,
            inputs=inputs,
            outputs={
                "checkpoints": layout.checkpoints(key),
                "run": layout.run(key),
                "steps": layout.steps(key),
                "metrics": layout.metrics("train", key),
            },
        )

    def _validate(self, policy: PolicyId, data: str) -> ValidateSpec:
        key = job_key(policy.key, data)
        rollout = self.params.rollout.model_copy(update={"n": self.params.select.best_on[data]})
        return ValidateSpec(
            key=key,
            rollout=self._capped(rollout, policy.model),
            eval=self.params.eval,
            judging=self._judging(data),
            sources=self._sources.checker_code(data),
            inputs={"checkpoints": layout.checkpoints(policy.key), **_problem_files(data)},
            outputs={"scores": layout.scores(key)},
        )

    def _select(self, policy: PolicyId) -> SelectSpec:
        select, outputs = self.params.select, {"weights": layout.weights(policy.key)}
        if policy.step:
            inputs = {"checkpoints": layout.checkpoints(self.params.extra.steps[policy.key].policy)}
            return SelectSpec(key=policy.key, step=policy.step, inputs=inputs, outputs=outputs)
        inputs = {"checkpoints": layout.checkpoints(policy.key)}
        scores = [layout.scores(job_key(policy.key, data)) for data in select.best_on]
        limit_scores = []
        if baseline := select.not_after.get(policy.run):
            limit = job_key(baseline, str(policy.seed))
            inputs["limit"] = layout.checkpoints(limit)
            limit_scores = [layout.scores(job_key(limit, data)) for data in select.best_on]
        return SelectSpec(
            key=policy.key,
            scores=scores,
            limit_scores=limit_scores,
            inputs=inputs | {path: path for path in scores + limit_scores},
            outputs=outputs,
        )

    def _rollout(self, policy: PolicyId, data: str) -> RolloutSpec:
        key = job_key(policy.key, data)
        prompts = _problem_files(data)["prompts"]
        return RolloutSpec(
            key=key,
            rollout=self._capped(self.params.rollout, policy.model),
            policy=policy.key,
            inputs={"weights": layout.weights(policy.key), "prompts": prompts},
            outputs={"rollouts": layout.rollouts(key)},
        )

    def _eval(self, policy: PolicyId, data: str) -> EvalSpec:
        key = job_key(policy.key, data)
        return EvalSpec(
            key=key,
            eval=self.params.eval,
            judging=self._judging(data),
            sources=self._sources.checker_code(data),
            benchmark=data,
            seed=policy.seed,
            inputs={"rollouts": layout.rollouts(key), "golds": _problem_files(data)["golds"]},
            outputs={"eval": layout.evaluation(key), "metrics": layout.metrics("eval", key)},
        )

    def _rare(self, model: str, data: str) -> RareSpec:
        key = job_key(model, data)
        sampling = Sampling(max_new_tokens=self.params.train.max_new_tokens)
        return RareSpec(
            key=key,
            drift=self.params.drift[data],
            sampling=self._capped(sampling, model),
            eval=self.params.eval,
            judging=self._judging(data),
            sources=self._sources.checker_code(data),
            inputs={"weights": layout.weights(job_key(BASE, model)), **_problem_files(data)},
            outputs={"rare": layout.rare(key)},
        )

    def _drift(self, policy: PolicyId, data: str) -> DriftSpec:
        key = job_key(policy.key, data)
        inputs = {
            "weights": layout.weights(policy.key),
            "rare": layout.rare(job_key(policy.model, data)),
            "prompts": _problem_files(data)["prompts"],
        }
        outputs = {"metrics": layout.metrics("drift", key)}
        return DriftSpec(key=key, data=data, inputs=inputs, outputs=outputs)

    def _simulate(self, name: str) -> SimulateSpec:
        outputs = {"simulation": layout.simulation(name)}
        return SimulateSpec(key=name, simulation=self.params.simulate[name], outputs=outputs)

    def _compare(self) -> CompareSpec:
        params, compare = self.params, self.params.compare
        paired = [name for run, baseline in compare.pairs.items() for name in (baseline, run)]
        listed = paired or compare.runs or params.run_names
        baseline = compare.baseline or (paired or compare.runs or list(params.runs))[0]
        runs = {
            run: [job_key(p.key, d) for p in params.policies_of(run) for d in params.benchmarks]
            for run in dict.fromkeys([baseline, *listed])
        }
        if len(runs) < 2:
            raise InputError(f"{layout.PARAMS}: compare.runs: name a run beside the baseline")
        trained = {run: [p.key for p in params.policies_of(run)] for run in runs}
        trained = {run: keys for run, keys in trained.items() if run in params.all_runs}
        steps = {run: [layout.steps(key) for key in keys] for run, keys in trained.items()}
        drift = {run: [job.outputs["metrics"] for job in self.drift_jobs(run)] for run in trained}
        drift = drift if params.drift else {}
        return CompareSpec(
            key="compare",
            compare=compare,
            runs=runs,
            steps=steps,
            drift=drift,
            inputs={key: layout.evaluation(key) for keys in runs.values() for key in keys}
            | {path: path for paths in (*steps.values(), *drift.values()) for path in paths},
            outputs={"comparison": layout.COMPARISON},
        )

    def _judging(self, name: str) -> GraderSettings | None:
        """No grading setting can change a maze's verdict, so none is in those specs."""
        data = self.params.data[name]
        return None if isinstance(data, MazeData) else data.judging(self.params.grading)

    def _capped(self, settings: Limited, model: str) -> Limited:
        cap = self.params.models[model].max_new_tokens or settings.max_new_tokens
        return settings.model_copy(update={"max_new_tokens": min(cap, settings.max_new_tokens)})

    def _model(self, name: str) -> Model:
        return self.params.models[name].model_copy(update={"max_new_tokens": None})


def _problem_files(data: str) -> dict[str, str]:
    folder = layout.problems(data)
    return {"prompts": f"{folder}/{PROMPTS}", "golds": f"{folder}/{GOLDS}"}
