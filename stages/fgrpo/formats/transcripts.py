"""What is kept of an episode of many turns, beside its tokens."""

from typing import Literal, NamedTuple

import polars as pl

TRANSCRIPT = "transcript"
"""The column that holds it, in the samples of a data set with tools or an environment."""


class Transcript(NamedTuple):
    messages: str
    """All that followed the prompt, as JSON."""
    turns: int
    """The model's own."""
    tool_calls: int = 0
    tool_errors: int = 0
    """The calls that were malformed or raised an error, which the model was told."""
    reward: float | None = None
    """From an environment that gives one."""
    status: Literal["graded", "timeout", "error"] = "graded"
    failure: str | None = None
    """Why the environment could not finish the episode."""


TRANSCRIPT_TYPE = pl.Struct(
    dict(
        zip(
            Transcript._fields,
            (pl.String, pl.Int32, pl.Int32, pl.Int32, pl.Float64, pl.String, pl.String),
            strict=True,
        )
    )
)
