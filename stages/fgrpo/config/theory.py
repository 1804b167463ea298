"""The `simulate` and `drift` sections, and the options of the commands beside them."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fgrpo.config.base import Count, Distinct, NonNegative, PositiveInt, Seed, Settings

_MANY = 2**24
"""Actions or draws; a step holds several arrays of this length."""

GroupSizes = Annotated[list[Annotated[int, Field(ge=2, le=_MANY)]], Field(min_length=1), Distinct]
Gammas = Annotated[list[NonNegative], Field(min_length=1), Distinct]
Share = Annotated[float, Field(gt=0, lt=1)]

DOUBLING = [2**i for i in range(1, 18)]


class Simulation(Settings):
    """One entry of `simulate`: a sweep of the categorical experiment, by default the paper's."""

    group_size: GroupSizes = Field(DOUBLING)
    """The group sizes to sweep."""
    gamma: Gammas = Field([0.0, 1.0])
    """The focal exponents to sweep."""
    seeds: Annotated[int, Field(ge=1, le=10_000)] = 4
    """Repeats of each group size and gamma."""
    objective: Literal["log_prob", "prob"] = "log_prob"
    """What the centred reward multiplies. The paper writes `prob`."""
    optimizer: Literal["adam", "sgd"] = "adam"
    """What updates the logits."""
    steps: Count = 1000
    """Updates, each from one group."""
    lr: Annotated[float, Field(gt=0, le=1e6)] = 0.01
    """The learning rate."""
    actions: Annotated[int, Field(ge=2, le=_MANY)] = 128_000
    """The outcomes of the categorical policy."""
    correct: PositiveInt = 10_000
    """How many of them are correct."""

    @model_validator(mode="after")
    def _some_wrong(self) -> Self:
        if self.correct >= self.actions:
            raise ValueError(f"correct, {self.correct}, must be below actions, {self.actions}")
        return self


class Drift(Settings):
    """One entry of `drift`, which is named after the data set whose prompts it samples."""

    prompts: Count = 256
    """How many of its prompts are sampled."""
    samples: Count = 800
    """Samples a prompt, from the start model."""
    share: Annotated[float, Field(gt=0, le=1)] = 0.01
    """The share of the correct samples that count as rare."""
    seed: Seed = 0
    """Decides which prompts and samples are drawn."""


class TailMiss(Settings):
    mu: Share
    tau: Share
    group_size: GroupSizes = Field(DOUBLING)

    @model_validator(mode="after")
    def _part_of_mu(self) -> Self:
        if self.tau >= self.mu:
            raise ValueError("tau is a part of the correct mass, and must be below mu")
        if self.tau < 1e-300:
            raise ValueError("tau must be 1e-300 or more")
        return self


class Advice(Settings):
    group_size: GroupSizes = Field(DOUBLING[:6])
    gamma: Gammas = Field([0.0, 0.5, 1.0, 2.0])
    rare_share: Share = 0.05
    """Of each problem's correct mass, the part that counts as rare."""
    easy_from: Share = 0.5
    """The success rate from which a problem counts as easy."""
