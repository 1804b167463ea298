"""The `rollout` and `eval` sections."""

from typing import Annotated, Literal

from pydantic import Field

from fgrpo.config.base import Count, Positive, Seed, Settings


class Sampling(Settings):
    temperature: Positive = 1.0
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    top_k: Count | None = None
    max_new_tokens: Count = 8192


class Rollout(Sampling):
    n: Count = 1024
    """Samples a problem."""
    seed: Seed = 0


class Eval(Settings):
    cut_off: Literal["wrong", "grade"] = "wrong"
