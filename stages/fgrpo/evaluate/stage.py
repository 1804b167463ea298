"""The eval stage: a verdict for every stored sample, the counts table, and pass@k."""

from pathlib import Path

import polars as pl

from fgrpo import layout
from fgrpo.errors import InputError
from fgrpo.files import files_under, remove, to_json, write_text
from fgrpo.formats.counts import COUNTS
from fgrpo.formats.graded import scan_graded
from fgrpo.formats.problems import PROMPTS, Problem, read_problems, read_table
from fgrpo.formats.transcripts import TRANSCRIPT, Transcript, describe_calls, mean_counts
from fgrpo.grading.grader import BLOCK, Grader
from fgrpo.grading.tally import (
    added_up,
    counts_table,
    curve,
    grade_samples,
    report_failures,
    tally,
    totals,
    with_turns,
)
from fgrpo.grading.verdict import DETAILS, STORED, THINKING, Attempt, detail_means
from fgrpo.jobs.specs import EvalSpec
from fgrpo.jobs.specs.job import Details, Job
from fgrpo.model.source import locate
from fgrpo.tasks.thinking import UNOPENED, Thinking

PASS_AT_K = "pass_at_k.csv"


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

    asked, tallies, samples = _attempts(job, shards), [], pl.scan_parquet(shards, glob=False)
    count, so_far = samples.select(pl.len()).collect().item(), 0
    job.report.progress(0, count, {})
    with Grader(spec.judging, job.runtime, job.root, spec.eval.cut_off == "grade") as grader:
        for done, shard in enumerate(shards, 1):
            graded = _graded(shard, shards[max(0, done - 2) : done + 1], asked, grader)
            graded.drop("stopped").write_parquet(out / "verdicts" / shard.name)
            tallies.append(tally(graded.join(keys, on="problem_id", maintain_order="left")))
            grader.require_health(finished=done == len(shards))
            job.report.progress(so_far := so_far + len(graded), count, {})

    counts = counts_table(added_up(*tallies)).with_columns(**spec.stopping)
    episodes = []
    if TRANSCRIPT in samples.collect_schema():
        episodes = _transcripts(samples)
        counts = with_turns(counts, scan_graded(job.input("rollouts"), out))
    counts.write_csv(out / COUNTS)
    scores, total = curve(counts), totals(counts)
    pl.DataFrame({"k": list(scores), "pass_at_k": list(scores.values())}).write_csv(out / PASS_AT_K)
    metrics = {f"pass@{k}": value for k, value in scores.items()} | {
        "cut_off_rate": total["cut_off"] / total["n"],
        "grader_timeouts": total["timeouts"],
        "grader_errors": total["errors"],
    }
    metrics |= mean_counts(episodes)
    if calls := describe_calls(episodes):
        job.report.note(calls)
    if DETAILS in graded:
        stored = map(read_table, files_under(out / "verdicts"))
        metrics |= detail_means(text for table in stored for text in table[DETAILS])
    write_text(job.output("metrics"), to_json(metrics))
    report_failures(total, grader.first_error, job.report)
    return total


def _transcripts(samples: pl.LazyFrame) -> list[Transcript]:
    """Only those with a failed call keep their messages, which can be long."""
    told = samples.select(TRANSCRIPT).unnest(TRANSCRIPT)
    messages = pl.when(pl.col("tool_errors") > 0).then("messages").otherwise(pl.lit("[]"))
    return [Transcript(*row) for row in told.with_columns(messages=messages).collect().iter_rows()]


def _attempts(job: Job, shards: list[Path]) -> dict[str, Attempt]:
    """By problem, all that the grader needs but the response."""
    problems = read_problems(job.input("golds").with_name(PROMPTS), job.input("golds"))
    stored = pl.scan_parquet(shards, glob=False)
    if THINKING in stored.collect_schema():
        rows = stored.select("problem_id", THINKING).unique("problem_id").collect().iter_rows()
        thinking = {problem: Thinking(**fields) for problem, fields in rows}
    else:
        thinking = _from_tokenizer(job, problems)
    return {p.problem_id: Attempt.of(p, thinking.get(p.problem_id, UNOPENED)) for p in problems}


def _from_tokenizer(job: Job, problems: list[Problem]) -> dict[str, Thinking]:
    """Samples of versions up to 0.2.0 do not say whether their prompt opened the thinking."""
    from fgrpo.model.codec import load_codec  # it loads torch

    try:
        folder = locate(job.root / layout.weights(job.spec.parts.policy), job.root, False)
        thinking = load_codec(folder, job.runtime.trust_remote_code).thinking(problems)
    except InputError as error:
        job.report.note(
            "Warning: without the model's tokenizer, these samples are graded as if its chat "
            f"template did not open the thinking. {error}"
        )
        return {}
    return {p.problem_id: one for p, one in zip(problems, thinking, strict=True)}


def _graded(
    shard: Path, near: list[Path], asked: dict[str, Attempt], grader: Grader
) -> pl.DataFrame:
    """A shard's samples with their verdicts. A block may reach into the shards that are `near`."""
    samples, place = read_table(shard), ["problem_id", "sample"]
    rows = samples.select(*place, stopped=pl.col("finish_reason") == "stop")
    if STORED in samples:
        return rows.hstack(samples[STORED].struct.unnest())
    if grader.takes_groups:
        block = [pl.col("problem_id"), pl.col("sample") // BLOCK]
        around = pl.concat(map(read_table, near))
        samples = around.join(samples, on=block, how="semi", maintain_order="left")
    verdicts = samples.select(place).hstack(grade_samples(samples, asked, grader))
    return rows.join(verdicts, on=place, maintain_order="left")
