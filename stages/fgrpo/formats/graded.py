"""Stored samples, read back with their verdicts."""

from pathlib import Path

import polars as pl

from fgrpo.files import files_under
from fgrpo.formats.transcripts import TRANSCRIPT, as_dialogue

ANSWER = pl.when(pl.col("status") == "graded").then("extracted")  # else it is a message
VERDICT = (
    pl.when("correct")
    .then(pl.lit("correct"))
    .when(pl.col("status") != "graded")
    .then("status")
    .when(pl.col("finish_reason") == "length")
    .then(pl.lit("cut off"))
    .otherwise(pl.lit("wrong"))
)


def scan_graded(rollouts: Path, evaluation: Path) -> pl.LazyFrame:
    samples, verdicts = (
        pl.scan_parquet(files_under(folder), glob=False)
        for folder in (rollouts, evaluation / "verdicts")
    )
    if TRANSCRIPT in samples.collect_schema():  # a reader wants to see every turn
        messages = pl.col(TRANSCRIPT).struct.field("messages")
        samples = samples.with_columns(text=messages.map_elements(as_dialogue, pl.String))
    return samples.join(verdicts, on=["problem_id", "sample"], maintain_order="left")
