"""The jobs from a policy's weights to the comparison."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import Self

from pydantic import Field

from fgrpo import layout
from fgrpo.config.base import Settings
from fgrpo.config.compare import Compare
from fgrpo.config.grading import GraderSettings, Grading
from fgrpo.config.names import job_key
from fgrpo.config.params import Params
from fgrpo.config.rollout import Eval, Rollout
from fgrpo.errors import InputError
from fgrpo.files import digest
from fgrpo.jobs.specs.base import KnownSizes, SampleCount, Spec
from fgrpo.jobs.specs.data import PrepareSpec
from fgrpo.jobs.specs.sources import UserFiles
from fgrpo.tasks.registry import grader_version


class EpisodeSettings(Settings):
    """What decides episodes, beside the tools' and the environment's files, which prompts name."""

    limits: GraderSettings
    inputs: dict[str, str] = Field(default_factory=dict)
    """The checksums of `reward_inputs`."""

    @classmethod
    def of(cls, data: str, params: Params, sources: UserFiles) -> Self | None:
        if not (params.data[data].many_turns and (judging := params.judging(data))):
            return None
        kept = {*Grading.model_fields, "program_seconds", "program_memory_gb", "packages"}
        limits = GraderSettings(**judging.model_dump(include=kept))
        return cls(limits=limits, inputs=sources.reward_inputs(data))


class RolloutSpec(Spec):
    module, command, key_form = "fgrpo.rollout.stage", "rollout", "{policy}-{data}"
    uses_model = distributed = samples = True
    length_settings = ("n", "stop_after_correct")

    stage: str = "rollout"
    rollout: Rollout
    policy: str
    episodes: EpisodeSettings | None = None
    """Set only where the data set has tools or an environment."""
    judging: GraderSettings | None = None
    """This and the rest are set only where sampling stops early, and so depends on verdicts."""
    grade_cut_off: bool = False
    grader_version: int = 1
    golds: str = ""
    """Stands for them by the job that makes them, since dvc.yaml names only the prompts."""

    @classmethod
    def planned(cls, params: Params, sources: UserFiles) -> Iterator[Self]:
        stops = params.rollout.stop_after_correct
        prepared = {job.key: job for job in PrepareSpec.planned(params, sources)} if stops else {}
        for policy, data in params.evaluated:
            prompts = layout.problem_files(data)["prompts"]
            spec = cls(
                key=(key := job_key(policy.key, data)),
                rollout=params.capped(params.rollout, policy.model),
                policy=policy.key,
                episodes=EpisodeSettings.of(data, params, sources),
                inputs={"weights": layout.weights(policy.key), "prompts": prompts},
                outputs={"rollouts": layout.rollouts(key)},
            )
            yield spec._grading(prepared[data], params, sources) if stops else spec

    def _grading(self, data: PrepareSpec, params: Params, sources: UserFiles) -> Self:
        grader = {
            "inputs": self.inputs | layout.problem_files(data.key),
            "sources": sources.checker_code(data.key),
            "judging": params.judging(data.key),
            "grade_cut_off": params.eval.cut_off == "grade",
            "grader_version": grader_version(params.data[data.key].problem_settings.task),
            "golds": digest(data.canonical()),
        }
        return self.model_copy(update=grader)

    @property
    def regrades(self) -> bool:
        return bool(self.rollout.stop_after_correct)

    def recipe(self) -> str:
        """The grader decides how far sampling goes, and changes no sample."""
        grader = ("sources", "judging", "grade_cut_off", "grader_version", "golds")
        return Spec.recipe(self.with_defaults(*grader))

    def by_role(self, checksums: Mapping[str, str]) -> dict[str, str]:
        return {role: one for role, one in super().by_role(checksums).items() if role != "golds"}

    def effective(self) -> Self:
        """The spec as it is. Its verdicts are the evaluation's, so the grader's limits count."""
        return self

    def sample_count(self, sizes: KnownSizes) -> SampleCount:
        problems = sizes.count(self.parts.data)
        return SampleCount(problems and problems * self.rollout.n, self.rollout.max_new_tokens)


class EvalSpec(Spec):
    module, command, key_form = "fgrpo.evaluate.stage", "eval", "{policy}-{data}"
    grades = True

    stage: str = "eval"
    eval: Eval
    judging: GraderSettings | None
    benchmark: str
    seed: int | None
    grader_version: int = 1
    stopping: dict[str, int] = Field(default_factory=dict)
    """The further columns of counts whose sampling stopped early."""

    @classmethod
    def planned(cls, params: Params, sources: UserFiles) -> Iterator[Self]:
        r, n = params.rollout.stop_after_correct, params.rollout.n
        for policy, data in params.evaluated:
            key, golds = job_key(policy.key, data), layout.problem_files(data)["golds"]
            yield cls(
                key=key,
                eval=params.eval,
                judging=params.judging(data),
                sources=sources.checker_code(data),
                benchmark=data,
                seed=policy.seed,
                grader_version=grader_version(params.data[data].problem_settings.task),
                stopping={"stop_after_correct": r, "max_n": n} if r else {},
                inputs={"rollouts": layout.rollouts(key), "golds": golds},
                outputs={"eval": layout.evaluation(key), "metrics": layout.metrics("eval", key)},
            )


class CompareSpec(Spec):
    module, command, key_form = "fgrpo.jobs.run.comparison", "compare", "compare"

    stage: str = "compare"
    version: int = 4
    compare: Compare
    runs: dict[str, list[str]]
    """Each run's evaluations, as keys of `inputs`. The first run is the baseline."""
    steps: dict[str, list[str]] = Field(default_factory=dict)
    """Each trained run's tables of per-step metrics, one a seed, as keys of `inputs`."""
    drift: dict[str, list[str]] = Field(default_factory=dict)
    """Each trained run's drift measurements, as keys of `inputs`."""
    checkpoints: dict[str, list[str]] = Field(default_factory=dict)
    """As `runs`, for their evaluated checkpoints, such as `grpo:200`. These get no rows."""

    @classmethod
    def planned(cls, params: Params, sources: UserFiles) -> Iterator[Self]:
        def keys(run: str, data: Iterable[str]) -> list[str]:
            return [job_key(p.key, name) for p, name in product(params.policies_of(run), data)]

        compare = params.compare
        paired = [name for run, baseline in compare.pairs.items() for name in (baseline, run)]
        listed = paired or compare.runs or params.run_names
        baseline = compare.baseline or (paired or compare.runs or list(params.runs) or listed)[0]
        runs = {run: keys(run, params.benchmarks) for run in [baseline, *listed]}
        if len(runs) < 2 <= len(params.run_names):
            raise InputError(f"{layout.PARAMS}: compare.runs: name a run beside the baseline")
        named = [p.run for p in params.policies if p.step and p.run.partition(":")[0] in runs]
        checkpoints = {name: keys(name, params.benchmarks) for name in named}
        trained = [run for run in runs if run in params.all_runs]
        steps = {run: [layout.steps(p.key) for p in params.policies_of(run)] for run in trained}
        drift = {
            run: [layout.metrics("drift", key) for key in keys(run, params.drift)]
            for run in (trained if params.drift else ())
        }
        evaluations = [key for found in (runs | checkpoints).values() for key in found]
        manifests = [layout.manifest("eval", key) for key in evaluations]
        yield cls(
            key="compare",
            compare=compare,
            runs=runs,
            steps=steps,
            drift=drift,
            checkpoints=checkpoints,
            inputs={key: layout.evaluation(key) for key in evaluations}
            | {
                path: path
                for paths in (*steps.values(), *drift.values(), manifests)
                for path in paths
            },
            outputs={"comparison": layout.COMPARISON},
        )
