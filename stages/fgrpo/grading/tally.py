"""Verdicts, counted by problem."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from fgrpo.grading.verdict import Verdict
from fgrpo.progress import Reporter
from fgrpo.stats.passk import doubling_ks
from fgrpo.stats.result import Counts, scores

COUNTED = ("n", "correct", "cut_off", "timeouts", "errors")


class Key(NamedTuple):
    benchmark: str
    problem_id: str
    seed: str
    text_hash: str


class Tally:
    def __init__(self) -> None:
        self._counts: dict[Key, list[int]] = defaultdict(lambda: [0] * len(COUNTED))

    def add(self, key: Key, stopped: bool, verdict: Verdict, times: int = 1) -> None:
        counts = self._counts[key]
        counts[0] += times
        counts[1] += times * verdict.correct
        counts[2] += times * (not stopped)
        if verdict.status != "graded":
            counts[3 if verdict.status == "timeout" else 4] += times

    def table(self) -> pl.DataFrame:
        """The counts table, without the optional columns that are empty."""
        rows = [(*key, *counts) for key, counts in self._counts.items()]
        table = pl.DataFrame(rows, schema=[*Key._fields, *COUNTED], orient="row")
        optional = [name for name in ("seed", "text_hash") if (table[name] != "").any()]
        return table.select("benchmark", "problem_id", *COUNTED[:2], *optional, *COUNTED[2:])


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
