"""The `rollout` and `eval` sections."""

from typing import Annotated, Literal

from pydantic import Field

from fgrpo.config.base import Count, Positive, PositiveInt, Seed, Settings

TokenLimit = Annotated[int, Field(ge=1, le=10_000_000)]


class Sampling(Settings):
    temperature: Positive = 1.0
    """Divides the logits before a token is drawn."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Draws from the likeliest tokens that together have this much probability; 1 keeps all."""
    top_k: PositiveInt | None = None
    """Draws from only the k likeliest tokens."""
    max_new_tokens: TokenLimit = 8192
    """A response is cut off at this length, which may be up to 10,000,000."""


class Rollout(Sampling):
    n: Count = 1024
    """Samples a problem, up to 1,000,000. pass@k needs k <= n."""
    seed: Seed = 0
    """Another seed gives other samples of the same weights."""
    stop_after_correct: Count | None = None
    """Stops sampling a problem once it has this many correct answers. pass@k stays unbiased,
    from far fewer samples; try 16."""


class Eval(Settings):
    cut_off: Literal["wrong", "grade"] = "wrong"
    """A response that hits `rollout.max_new_tokens` is wrong, or is graded as it stands."""
