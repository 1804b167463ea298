"""Reading stored samples back, side by side: by problem, by answer and by response."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import polars as pl

from fgrpo.formats.counts import COUNTS, read_counts
from fgrpo.formats.graded import ANSWER, VERDICT, scan_graded
from fgrpo.stats.passk import pass_at_k


class StoredSamples(NamedTuple):
    """One model's samples of one data set."""

    name: str
    seed: int | None
    rollouts: Path
    evaluation: Path
    start_weights: Path
    log: Path | None = None
    """What the reward printed as it graded them."""


def correct_counts(sides: Mapping[str, StoredSamples]) -> pl.DataFrame:
    """`problem_id`, `n`, and a column of correct counts for each side."""
    first, *others = (
        read_counts(side.evaluation / COUNTS).select("problem_id", "n", **{role: "correct"})
        for role, side in sides.items()
    )
    for other in others:
        first = first.join(other.drop("n"), on="problem_id", maintain_order="left")
    return first


def forgotten(counts: pl.DataFrame) -> pl.DataFrame:
    """The problems that `start` solved and `run` never did, the clearest case first.

    `p` is Fisher's: the chance, at equal success rates, that `start` has all the correct samples.
    """
    lost = counts.filter(pl.col("start") > 0, pl.col("run") == 0)
    n = lost["n"].to_numpy()
    chance = 1 - pass_at_k(2 * n, lost["start"].to_numpy(), n)
    return lost.with_columns(p=chance).sort("start", descending=True, maintain_order=True)


def responses(side: StoredSamples, problem_id: str) -> pl.DataFrame:
    """A problem's distinct responses, the most frequent first, each with its first sample."""
    return (
        scan_graded(side.rollouts, side.evaluation)
        .filter(pl.col("problem_id") == problem_id)
        .with_columns(verdict=VERDICT, answer=ANSWER)
        .group_by("text", "verdict", maintain_order=True)
        .agg(pl.all().first(), count=pl.len())
        .sort("count", descending=True, maintain_order=True)
        .collect()
    )


def answers(found: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    """How often each side gave each answer: the correct ones first, then by frequency."""
    every = pl.concat(table.with_columns(side=pl.lit(role)) for role, table in found.items())
    counts = {role: pl.col("count").filter(pl.col("side") == role).sum() for role in found}
    return (
        every.group_by("answer", "verdict", maintain_order=True)
        .agg(**counts)
        .sort(
            pl.col("verdict") == "correct",
            pl.sum_horizontal(*found),
            descending=True,
            maintain_order=True,
        )
    )
