"""The `compare` section."""

from typing import Annotated, Literal

from pydantic import Field

from fgrpo.config.base import Distinct, PositiveInt, Settings, Text
from fgrpo.config.names import Name

_Members = Annotated[list[Text], Field(min_length=1), Distinct]


class Compare(Settings):
    baseline: Name | None = None
    """The run that the others are tested against. By default the first run."""
    runs: Annotated[list[Name], Field(min_length=1), Distinct] | None = None
    """The runs in the table. By default every start model and run."""
    k: Annotated[list[PositiveInt], Field(min_length=1), Distinct] | None = None
    """The values of k in the table. By default 1 and m, where an average takes its smallest m."""
    turns: Annotated[list[PositiveInt], Field(min_length=1, max_length=100), Distinct] | None = None
    """Values of T for pass@(k, T), where an episode counts only if it succeeds within T turns."""
    m: PositiveInt | None = None
    """The size of a subsample. By default a quarter of the benchmark's smallest n."""
    alpha: Annotated[float, Field(gt=0, lt=1)] = 0.05
    """The significance level. Intervals and bands have the level 1 - alpha."""
    pairs: dict[Name, Name] = Field(default_factory=dict)
    """Runs, each with a baseline of its own, as in `{fgrpo: grpo, fdapo: dapo}`. This replaces
    `baseline` and `runs`."""
    averages: dict[Text, _Members] = Field(default_factory=dict)
    """Unweighted means over benchmarks, as in `{math: [aime24, math500]}`."""
    holm: bool = False
    """Correct each test's p-values for the number of rows. Without it, only the marks allow for
    the number of runs. Intervals are not corrected."""
    monte_carlo: bool = False
    """Run the subsampling test by literal resampling, as the paper does."""
    resamples: Annotated[int, Field(ge=1000, le=200_000)] = 10_000
    """The draws of the bootstrap over problems."""
    underline: Literal["all", "subsampling", "problems", "seeds"] = "all"
    """The test that marks a score as significant. `all` needs every test that applies to agree,
    and `subsampling` is the paper's mark."""
    overlap: bool = False
    """Where benchmarks or problems differ, use those that every run has."""
    pair_by: Literal["auto", "id", "text"] = "auto"
    """How problems are paired. `auto` is by id, unless ids are absent or only row numbers."""
    methods: dict[Text, _Members] = Field(default_factory=dict)
    """The runs that make up each method's frontier, as in `{grpo: [grpo_slow, grpo_fast]}`. By
    default, runs that differ only in learning rate or length are one method."""
    match: Annotated[float, Field(gt=0, lt=100)] | None = None
    """The pass@1, in %, at which methods are compared. By default the middle of the range that
    the most methods reach."""
    names: dict[Text, Text] = Field(default_factory=dict)
    """How runs, methods, benchmarks and averages are called in tables and figures, as in
    `{fgrpo: F-GRPO, aime24: AIME 2024}`. JSON and CSV keep their own names."""
