"""The `rollout` and `eval` sections."""

from typing import Annotated, Literal

from pydantic import Field

from fgrpo.config.base import Positive, PositiveInt, Seed, Settings


class Sampling(Settings):
    temperature: Positive = 1.0
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    top_k: PositiveInt | None = None
    max_new_tokens: PositiveInt = 8192


class Rollout(Sampling):
    n: PositiveInt = 1024
    """Samples a problem."""
    seed: Seed = 0


class Eval(Settings):
    cut_off: Literal["wrong", "grade"] = "wrong"
