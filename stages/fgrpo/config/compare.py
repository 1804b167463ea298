"""The `compare` section."""

from typing import Annotated, Literal

from pydantic import Field

from fgrpo.config.base import Distinct, PositiveInt, Settings, Text
from fgrpo.config.names import Name


class Compare(Settings):
    baseline: Name | None = None
    """By default the first run."""
    runs: Annotated[list[Name], Field(min_length=1), Distinct] | None = None
    """By default every start model and run."""
    k: Annotated[list[PositiveInt], Field(min_length=1), Distinct] | None = None
    """By default 1 and m."""
    m: PositiveInt | None = None
    """The size of a subsample; by default n / 4."""
    alpha: Annotated[float, Field(gt=0, lt=1)] = 0.05
    pairs: dict[Name, Name] = Field(default_factory=dict)
    """Runs, each with a baseline of its own, in place of `baseline` and `runs`."""
    averages: dict[Text, Annotated[list[Text], Field(min_length=1), Distinct]] = Field(
        default_factory=dict
    )
    """Named averages over benchmarks."""
    holm: bool = False
    """Correct each test's p-values for the number of rows."""
    monte_carlo: bool = False
    """Run the subsampling test by literal resampling, as the paper does."""
    resamples: Annotated[int, Field(ge=1000, le=200_000)] = 10_000
    """Of the bootstrap over problems."""
    underline: Literal["subsampling", "problems", "seeds"] = "subsampling"
    """The test that marks a score as significant in the paper's table."""
    overlap: bool = False
    """Where benchmarks or problems differ, use those that every run has."""
    pair_by: Literal["auto", "id", "text"] = "auto"
    """`auto` is by id, unless ids are absent or only row numbers."""
