"""The rare stage: the start model's least likely correct solutions to some prompts.

Samples are numbered problem by problem. Each batch is graded and stored as it finishes, so that a
killed job resumes, and memory holds one batch, the rare set and a few numbers a sample.
"""

import gc
import json
import math
import time
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

import numpy as np
import polars as pl

from fgrpo.analysis.likelihood import Scorer
from fgrpo.files import atomic, files_under
from fgrpo.formats.pieces import ROW, Pieces
from fgrpo.formats.problems import Problem, read_problems, read_table
from fgrpo.grading.grader import Grader
from fgrpo.grading.tally import report_failures
from fgrpo.grading.verdict import Attempt
from fgrpo.model.source import locate
from fgrpo.pipeline.job import Details, Job
from fgrpo.pipeline.specs import RareSpec
from fgrpo.sampling.registry import open_sampler
from fgrpo.sampling.sampler import SampleRequest, Samples
from fgrpo.seeds import derive_seed, sample_seeds

RARE = "rare.parquet"
_FAILURES = ("cut_off", "timeouts", "errors")


def run(spec: RareSpec, job: Job) -> Details:
    folder = locate(job.input("weights"), job.root)
    problems = read_problems(job.input("prompts"), job.input("golds"))
    problems.sort(key=lambda problem: derive_seed("rare", spec.drift.seed, problem.problem_id))
    problems = problems[: spec.drift.prompts]
    details = _sample(spec, job, folder, problems)

    gc.collect()  # the sampler's model, before the scorer loads its own

    batches = files_under(job.scratch)
    every = pl.concat(read_table(path).drop("text", "token_ids") for path in batches)
    rare = _rarest(batches, every.filter("correct"), spec.drift.share)
    # Scored as the drift stage will, so that a sampler's rounding does not count as drift.
    nll = Scorer(folder, problems, job.runtime, job.report).nll(rare)
    with atomic(job.output("rare") / RARE) as partial:
        rare.with_columns(nll=nll).write_parquet(partial)

    totals = {"n": len(every)} | every.select("correct", *_FAILURES).sum().row(0, named=True)
    report_failures(totals, None, job.report)
    if rare.is_empty():
        job.report.note(f"None of {len(every):,} samples is correct, so there is no rare set.")
    return details | totals | {"rare": len(rare)}


def _rarest(batches: Sequence[Path], correct: pl.DataFrame, share: float) -> pl.DataFrame:
    count = math.ceil(Fraction(str(share)) * len(correct))  # as floats, 0.07 * 100 is over 7
    chosen = correct.sort("nll", ROW, descending=True)[ROW].head(count).to_list()
    parts = (read_table(path).filter(pl.col(ROW).is_in(chosen)) for path in batches)
    # Texts are copied out, since a filtered column keeps its whole batch's text alive.
    rare = pl.concat(p.with_columns(pl.Series("text", list(p["text"]), pl.String)) for p in parts)
    return rare.sort(ROW).select("problem_id", "sample", "text", "token_ids").rechunk()


def _sample(spec: RareSpec, job: Job, folder: Path, problems: Sequence[Problem]) -> Details:
    n, total = spec.drift.samples, spec.drift.samples * len(problems)
    pieces = Pieces(job.scratch)
    missing = pieces.missing(total)
    if done := total - len(missing):
        job.report.note(f"Resuming with {done:,} of {total:,} samples.")
    with (
        Grader(spec.judging, job.runtime, job.root, spec.eval.cut_off == "grade") as grader,
        open_sampler(folder, job.runtime, job.report) as engine,
    ):
        grader.load(problem.task for problem in problems)
        prompts = engine.encode_prompts(problems, spec.sampling.max_new_tokens)
        job.report.progress(done, total, {})
        for start in range(0, len(missing), engine.sampler.batch_rows):
            began, rows = time.perf_counter(), missing[start : start + engine.sampler.batch_rows]
            owners, numbers = np.divmod(rows, n)
            requests = []
            for i in np.unique(owners).tolist():
                seeds = sample_seeds(range(n), "rare", spec.drift.seed, problems[i].problem_id)
                requests.append(SampleRequest(prompts[i], seeds[numbers[owners == i]]))
            samples = engine.sampler.sample(requests, spec.sampling)
            texts = engine.codec.decode(samples.tokens)
            batch = _graded([problems[i] for i in owners], samples, texts, grader)
            done += len(batch)
            grader.require_health(finished=done == total)
            pieces.store(batch.with_columns(pl.Series(ROW, rows), sample=numbers.astype(np.int32)))
            speed = sum(map(len, samples.tokens)) / (time.perf_counter() - began)
            job.report.progress(done, total, {"tokens/s": speed})
        return engine.describe()


def _graded(
    owners: Sequence[Problem], samples: Samples, texts: Sequence[str], grader: Grader
) -> pl.DataFrame:
    """A wrong sample keeps its row, which marks the progress, and gives up its text."""
    metadata = {p.problem_id: p.metadata for p in owners}
    as_json = {key: json.dumps(value) for key, value in metadata.items()}
    verdicts = grader.grade(
        [
            Attempt(p.problem_id, p.task, p.answer, as_json[p.problem_id], text, stopped)
            for p, text, stopped in zip(owners, texts, samples.stopped.tolist(), strict=True)
        ]
    )
    pairs = zip(samples.tokens, verdicts, strict=True)
    kept: list[list[int]] = [tokens.tolist() if v.correct else [] for tokens, v in pairs]
    return pl.DataFrame(
        {
            "problem_id": [problem.problem_id for problem in owners],
            "text": [t if v.correct else "" for t, v in zip(texts, verdicts, strict=True)],
            "token_ids": pl.Series(kept, dtype=pl.List(pl.Int32)),
            "nll": -samples.logprob / [len(tokens) for tokens in samples.tokens],
            "correct": [verdict.correct for verdict in verdicts],
            "cut_off": ~samples.stopped,
            "timeouts": [verdict.status == "timeout" for verdict in verdicts],
            "errors": [verdict.status == "error" for verdict in verdicts],
        }
    )
