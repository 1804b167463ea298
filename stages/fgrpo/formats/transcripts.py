"""What is kept of an episode of many turns, beside its tokens."""

import json
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Literal, NamedTuple

import polars as pl

TRANSCRIPT = "transcript"
"""The column that holds it, in the samples of a data set with tools or an environment."""
EPISODE_COUNTS = ("turns", "tool_calls", "tool_errors")
ERROR = "Error: "
"""Begins the result of a tool call that failed."""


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


def mean_counts(transcripts: Sequence[Transcript] | None) -> dict[str, float]:
    """Turns, tool calls and tool errors an episode, for the metrics."""
    names = EPISODE_COUNTS if transcripts else ()
    return {name: fmean(getattr(one, name) for one in transcripts or ()) for name in names}


def describe_calls(transcripts: Sequence[Transcript]) -> str | None:
    """How many tool calls failed, and the commonest error. It warns if most episodes had one."""
    calls = sum(one.tool_calls for one in transcripts)
    errors = sum(one.tool_errors for one in transcripts)
    said = (m for one in transcripts if one.tool_errors for m in json.loads(one.messages))
    texts = (m["content"] for m in said if m["role"] == "tool")
    causes = Counter(t.removeprefix(ERROR)[:200] for t in texts if t.startswith(ERROR))
    text = f"{len(transcripts):,} episodes made {calls:,} tool calls"
    text += f", and {errors:,} failed." if errors else "."
    text += "".join(f" The commonest error: {cause!r}" for cause, _ in causes.most_common(1))
    mostly = 2 * sum(bool(one.tool_errors) for one in transcripts) > len(transcripts)
    return "Warning: " * mostly + text if calls else None


def as_dialogue(messages: str) -> str:
    """A transcript's messages for a reader. Indenting keeps a text from passing for a heading."""
    lines = []
    for message in json.loads(messages):
        lines.append(f"[{' '.join([message['role'], *message.get('name', '').split()])}]")
        lines += (f"  {line}" for line in message["content"].splitlines())
    return "\n".join(lines)
