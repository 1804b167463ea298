"""Tables of samples: their verdicts, and those counted by problem."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from fgrpo.formats.counts import BY_TURN, COLUMNS, COUNTED, FAILURES
from fgrpo.formats.transcripts import TRANSCRIPT, Transcript
from fgrpo.grading.grader import BLOCK, Grader
from fgrpo.grading.verdict import DETAILS, FIELDS, Attempt
from fgrpo.progress import Reporter
from fgrpo.stats.passk import doubling_ks
from fgrpo.stats.result import Counts, scores


class Key(NamedTuple):
    benchmark: str
    problem_id: str
    seed: str
    text_hash: str


def grade_samples(
    samples: pl.DataFrame, asked: Mapping[str, Attempt], grader: Grader
) -> pl.DataFrame:
    """The stored fields of each sample's verdict. `asked` has an attempt for each problem.

    If the grader takes groups, the samples must be whole blocks, in the order of their numbers.
    """
    rows = samples.select("problem_id", "text", pl.col("finish_reason") == "stop")
    told = samples[TRANSCRIPT].struct.unnest().rows() if TRANSCRIPT in samples else []
    places = {transcript: place for place, transcript in enumerate(told)}
    rows = rows.with_columns(told=pl.Series(map(places.get, told)) if told else pl.lit(-1))
    if grader.takes_groups:
        rows = rows.with_columns(samples["sample"])
    # Equal responses to a problem pass through Python once.
    distinct = rows.group_by(rows.columns, maintain_order=True).len()
    attempts = [
        asked[key].answered(text, end, Transcript(*told[place]) if told else None)
        for key, text, end, place, *_ in distinct.iter_rows()
    ]
    groups = rows.select("problem_id", pl.col("sample") // BLOCK).rows() if "sample" in rows else ()
    verdicts = grader.grade_counted(attempts, distinct["len"].to_list(), groups)
    fields = FIELDS | ({DETAILS: str} if grader.settings.reward else {})
    found = pl.DataFrame([v[: len(fields)] for v in verdicts], schema=fields, orient="row")
    return rows.join(distinct.hstack(found), on=rows.columns, maintain_order="left").select(*fields)


def tally(graded: pl.DataFrame) -> pl.DataFrame:
    """Counts by problem. Each row has the fields of `Key`, `stopped`, `correct` and `status`."""
    status = pl.col("status")
    failures = {"timeouts": status == "timeout", "errors": status == "error"}
    return added_up(graded.with_columns(n=1, cut_off=~pl.col("stopped"), **failures))


def added_up(*tallies: pl.DataFrame) -> pl.DataFrame:
    by_problem = pl.concat(tallies).group_by(Key._fields, maintain_order=True)
    return by_problem.agg(pl.col(COUNTED).cast(pl.Int64).sum())


def counts_table(tallied: pl.DataFrame) -> pl.DataFrame:
    """The tally as it is stored, without the optional columns that are empty."""
    optional = [name for name in ("seed", "text_hash") if (tallied[name] != "").any()]
    return tallied.select(*COLUMNS, *optional, *FAILURES)


def with_turns(counts: pl.DataFrame, graded: pl.LazyFrame) -> pl.DataFrame:
    """The counts, with how many correct episodes took each number of turns."""
    turns = pl.col("turns").fill_null(1).clip(lower_bound=1)
    most = graded.select(turns.max()).collect().item()
    each = [(pl.col("correct") & (turns == turn)).sum() for turn in range(1, most + 1)]
    by_turn = graded.group_by("problem_id").agg(pl.concat_str(each, separator=" ").alias(BY_TURN))
    return counts.join(by_turn.collect(), on="problem_id", maintain_order="left")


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


def curve_rows(counts: pl.DataFrame, run: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """A row for each seed, benchmark and k, with the labels of its `run`."""
    by = [column for column in ("seed", "benchmark") if column in counts.columns]
    for values, part in counts.group_by(by, maintain_order=True):
        label = {"run": None, "seed": None, **dict(zip(by, values, strict=True)), **run}
        total = totals(part)
        apart = {"samples": total["n"]} | {kind: total[kind] for kind in FAILURES}
        yield from (label | {"k": k, "value": value} | apart for k, value in curve(part).items())


def report_failures(total: dict[str, Any], first_error: str | None, report: Reporter) -> None:
    if total["cut_off"] or total["timeouts"] or total["errors"]:
        report.note(
            "Of {n:,} responses, {cut_off:,} were cut off; the grader timed out on {timeouts:,} "
            "and failed on {errors:,}.".format(**total)
        )
    if first_error:
        report.note(f"The first failure was on {first_error}")
