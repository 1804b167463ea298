"""The eval stage: a verdict for every stored sample, the counts table, and pass@k."""

import polars as pl

from fgrpo.files import files_under, remove, to_json, write_text
from fgrpo.formats.counts import COUNTS
from fgrpo.formats.problems import read_table
from fgrpo.formats.verdicts import FIELDS, STORED
from fgrpo.grading.grader import Grader
from fgrpo.grading.tally import Key, Tally, curve, report_failures, totals
from fgrpo.grading.verdict import Attempt, Verdict
from fgrpo.pipeline.job import Details, Job
from fgrpo.pipeline.specs import EvalSpec

PASS_AT_K = "pass_at_k.csv"
_ASKED = ("problem_id", "task", "answer", "metadata", "response", "stopped")


def run(spec: EvalSpec, job: Job) -> Details:
    out = job.output("eval")
    remove(out)
    (out / "verdicts").mkdir(parents=True)
    golds = read_table(job.input("golds"))
    shards = files_under(job.input("rollouts"))

    tally = Tally()
    job.report.progress(0, len(shards), {})
    with Grader(spec.judging, job.runtime, job.root, spec.eval.cut_off == "grade") as grader:
        for done, shard in enumerate(shards, 1):
            verdicts = _grade(read_table(shard), golds, grader, tally, spec)
            verdicts.write_parquet(out / "verdicts" / shard.name)
            grader.require_health(finished=done == len(shards))
            job.report.progress(done, len(shards), {})

    counts = tally.table().with_columns(**spec.stopping)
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


def _grade(
    samples: pl.DataFrame, golds: pl.DataFrame, grader: Grader, tally: Tally, spec: EvalSpec
) -> pl.DataFrame:
    """Equal responses to a problem pass through Python once."""
    same = ["problem_id", "response", "stopped", *(stored := [STORED] * (STORED in samples))]
    rows = samples.select(
        "problem_id", "sample", *stored, response="text", stopped=pl.col("finish_reason") == "stop"
    )
    distinct = rows.group_by(same, maintain_order=True).len()
    distinct = distinct.join(golds, on="problem_id", maintain_order="left")
    if stored:
        verdicts = [Verdict(*row) for row in distinct[STORED].struct.unnest().iter_rows()]
    else:
        verdicts = grader.grade([Attempt(*row) for row in distinct.select(_ASKED).iter_rows()])
    seed = "" if spec.seed is None else str(spec.seed)
    counted = distinct.select("problem_id", "text_hash", "stopped", "len").iter_rows()
    for (problem, text_hash, stopped, times), verdict in zip(counted, verdicts, strict=True):
        tally.add(Key(spec.benchmark, problem, seed, text_hash), stopped, verdict, times)
    fields = [verdict[: len(FIELDS)] for verdict in verdicts]
    graded = distinct.select(same).hstack(pl.DataFrame(fields, schema=FIELDS, orient="row"))
    return rows.join(graded, on=same, maintain_order="left", nulls_equal=True).drop(same[1:])
