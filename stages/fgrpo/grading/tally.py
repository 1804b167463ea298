"""Verdicts, counted by problem."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from fgrpo.formats.counts import COLUMNS, COUNTED, FAILURES
from fgrpo.progress import Reporter
from fgrpo.stats.passk import doubling_ks
from fgrpo.stats.result import Counts, scores


class Key(NamedTuple):
    benchmark: str
    problem_id: str
    seed: str
    text_hash: str


def tally(graded: pl.DataFrame) -> pl.DataFrame:
    """From a row a sample, with the fields of `Key`, `stopped`, `correct` and `status`."""
    status = pl.col("status")
    failures = {"timeouts": status == "timeout", "errors": status == "error"}
    return added_up(graded.with_columns(n=1, cut_off=~pl.col("stopped"), **failures))


def added_up(*tallies: pl.DataFrame) -> pl.DataFrame:
    by_problem = pl.concat(tallies).group_by(Key._fields, maintain_order=True)
    return by_problem.agg(pl.col(COUNTED).cast(pl.Int64).sum())


def counts_table(tallied: pl.DataFrame) -> pl.DataFrame:
    """Without the optional columns that are empty."""
    optional = [name for name in ("seed", "text_hash") if (tallied[name] != "").any()]
    return tallied.select(*COLUMNS, *optional, *FAILURES)


def totals(counts: pl.DataFrame) -> dict[str, Any]:
    return counts.select(COUNTED).sum().row(0, named=True)


def curve(counts: pl.DataFrame) -> dict[int, float]:
    """pass@k for k = 1, 2, 4 ... the smallest n."""
    stop, most = (
        counts[name].to_numpy() if name in counts else np.zeros(1, int)
        for name in ("stop_after_correct", "max_n")
    )
    found = Counts(counts["n"].to_numpy(), counts["correct"].to_numpy(), stop, int(most.min()))
    return {k: float(scores([found], k).mean()) for k in doubling_ks(found.largest_k)}


def report_failures(total: dict[str, Any], first_error: str | None, report: Reporter) -> None:
    if total["cut_off"] or total["timeouts"] or total["errors"]:
        report.note(
            "Of {n:,} responses, {cut_off:,} were cut off; the grader timed out on {timeouts:,} "
            "and failed on {errors:,}.".format(**total)
        )
    if first_error:
        report.note(f"The first failure was on {first_error}")
