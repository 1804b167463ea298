"""The eval stage: a verdict for every stored sample, the counts table, and pass@k."""

import polars as pl

from fgrpo.files import files_under, remove, to_json, write_text
from fgrpo.formats.counts import COUNTS
from fgrpo.formats.problems import read_table
from fgrpo.grading.grader import Grader
from fgrpo.grading.tally import added_up, counts_table, curve, report_failures, tally, totals
from fgrpo.grading.verdict import FIELDS, STORED, Attempt
from fgrpo.jobs.specs import EvalSpec
from fgrpo.jobs.specs.job import Details, Job

PASS_AT_K = "pass_at_k.csv"
_ASKED = ("problem_id", "task", "answer", "metadata", "response", "stopped")


def run(spec: EvalSpec, job: Job) -> Details:
    out = job.output("eval")
    remove(out)
    (out / "verdicts").mkdir(parents=True)
    golds = read_table(job.input("golds"))
    shards = files_under(job.input("rollouts"))
    seed = "" if spec.seed is None else str(spec.seed)
    keys = golds.select(
        "problem_id", "text_hash", benchmark=pl.lit(spec.benchmark), seed=pl.lit(seed)
    )

    tallies = []
    job.report.progress(0, len(shards), {})
    with Grader(spec.judging, job.runtime, job.root, spec.eval.cut_off == "grade") as grader:
        for done, shard in enumerate(shards, 1):
            graded = _graded(read_table(shard), golds, grader)
            verdicts = graded.select("problem_id", "sample", *FIELDS)
            verdicts.write_parquet(out / "verdicts" / shard.name)
            tallies.append(tally(graded.join(keys, on="problem_id", maintain_order="left")))
            grader.require_health(finished=done == len(shards))
            job.report.progress(done, len(shards), {})

    counts = counts_table(added_up(*tallies)).with_columns(**spec.stopping)
    counts.write_csv(out / COUNTS)
    scores, total = curve(counts), totals(counts)
    pl.DataFrame({"k": list(scores), "pass_at_k": list(scores.values())}).write_csv(out / PASS_AT_K)
    metrics = {f"pass@{k}": value for k, value in scores.items()} | {
        "cut_off_rate": total["cut_off"] / total["n"],
        "grader_timeouts": total["timeouts"],
        "grader_errors": total["errors"],
    }
    write_text(job.output("metrics"), to_json(metrics))
    report_failures(total, grader.first_error, job.report)
    return total


def _graded(samples: pl.DataFrame, golds: pl.DataFrame, grader: Grader) -> pl.DataFrame:
    """With each one's verdict. Equal responses to a problem pass through Python once."""
    rows = samples.select(
        "problem_id", "sample", response="text", stopped=pl.col("finish_reason") == "stop"
    )
    if STORED in samples:
        return rows.hstack(samples[STORED].struct.unnest())
    same = ["problem_id", "response", "stopped"]
    distinct = rows.select(same).unique(maintain_order=True)
    asked = distinct.join(golds, on="problem_id", maintain_order="left").select(_ASKED)
    verdicts = grader.grade([Attempt(*row) for row in asked.iter_rows()])
    stored = pl.DataFrame([v[: len(FIELDS)] for v in verdicts], schema=FIELDS, orient="row")
    return rows.join(asked.select(same).hstack(stored), on=same, maintain_order="left")
