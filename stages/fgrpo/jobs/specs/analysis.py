"""The jobs that measure drift, and the simulation."""

from collections.abc import Iterator
from itertools import product
from typing import Self

from fgrpo import layout
from fgrpo.config.grading import GraderSettings
from fgrpo.config.names import BASE, job_key
from fgrpo.config.params import Params
from fgrpo.config.rollout import Eval, Sampling
from fgrpo.config.theory import Drift, Simulation
from fgrpo.jobs.specs.base import KnownSizes, SampleCount, Spec
from fgrpo.jobs.specs.sources import UserFiles


class RareSpec(Spec):
    module, command, key_form = "fgrpo.analysis.rare", "drift", "{model}-{data}"
    listed_under = "drift"
    uses_model = distributed = samples = grades = True

    stage: str = "rare"
    drift: Drift
    sampling: Sampling
    eval: Eval
    judging: GraderSettings | None

    @classmethod
    def planned(cls, params: Params, sources: UserFiles) -> Iterator[Self]:
        sampling = Sampling(max_new_tokens=(params.train or params.rollout).max_new_tokens)
        for model, data in product(params.models, params.drift):
            weights = layout.weights(job_key(BASE, model))
            yield cls(
                key=(key := job_key(model, data)),
                drift=params.drift[data],
                sampling=params.capped(sampling, model),
                eval=params.eval,
                judging=params.judging(data),
                sources=sources.checker_code(data),
                inputs={"weights": weights} | layout.problem_files(data),
                outputs={"rare": layout.rare(key)},
            )

    def sample_count(self, sizes: KnownSizes) -> SampleCount:
        prompts = min(self.drift.prompts, sizes.count(self.parts.data) or self.drift.prompts)
        return SampleCount(prompts * self.drift.samples, self.sampling.max_new_tokens)


class DriftSpec(Spec):
    module, command, key_form = "fgrpo.analysis.drift", "drift", "{policy}-{data}"
    indirect = uses_model = True

    stage: str = "drift"
    data: str

    @classmethod
    def planned(cls, params: Params, sources: UserFiles) -> Iterator[Self]:
        for policy, data in product(params.trained, params.drift):
            yield cls(
                key=(key := job_key(policy.key, data)),
                data=data,
                inputs={
                    "weights": layout.weights(policy.key),
                    "rare": layout.rare(job_key(policy.model, data)),
                    "prompts": layout.problem_files(data)["prompts"],
                },
                outputs={"metrics": layout.metrics("drift", key)},
            )


class SimulateSpec(Spec):
    module, command, listed_under = "fgrpo.analysis.simulate", "simulate", "simulate"

    stage: str = "simulate"
    simulation: Simulation

    @classmethod
    def planned(cls, params: Params, sources: UserFiles) -> Iterator[Self]:
        for name, simulation in params.simulate.items():
            outputs = {"simulation": layout.simulation(name)}
            yield cls(key=name, simulation=simulation, outputs=outputs)
