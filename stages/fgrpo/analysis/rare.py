"""The rare stage: the start model's least likely correct solutions to some prompts.

Samples are graded as they finish, so memory holds the rare set and a few numbers a sample.
"""

import gc
import math
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

import polars as pl

from fgrpo.analysis.drift import RARE, Scorer
from fgrpo.files import atomic
from fgrpo.formats.counts import FAILURES
from fgrpo.formats.pieces import ROW, Pieces
from fgrpo.formats.problems import Problem, read_problems, read_table
from fgrpo.formats.transcripts import TRANSCRIPT
from fgrpo.grading.grader import Grader
from fgrpo.grading.tally import grade_samples, report_failures
from fgrpo.grading.verdict import Attempt
from fgrpo.jobs.specs import RareSpec
from fgrpo.jobs.specs.job import Details, Job
from fgrpo.model.codec import load_codec
from fgrpo.model.source import locate
from fgrpo.rollout.loop import SamplingLoop
from fgrpo.sampling.registry import release_engines
from fgrpo.seeds import derive_seed

_DRAWN = pl.col("^drawn$")
"""The column, where episodes have many turns."""


def run(spec: RareSpec, job: Job) -> Details:
    folder = locate(job.input("weights"), job.root)
    problems = read_problems(job.input("prompts"), job.input("golds"))
    problems.sort(key=lambda problem: derive_seed("rare", spec.drift.seed, problem.problem_id))
    problems = problems[: spec.drift.prompts]
    identity = ("rare", spec.drift.seed)
    loop = SamplingLoop(job, problems, spec.drift.samples, spec.sampling, identity, spec.judging)
    with Grader(spec.judging, job.runtime, job.root, spec.eval.cut_off == "grade") as grader:
        grader.load(problem.task for problem in problems)
        thinking = load_codec(folder, job.runtime.trust_remote_code).thinking(problems)
        golds = {a.problem_id: a for a in map(Attempt.of, problems, thinking)}
        if grader.takes_groups:  # so a problem is graded once all of its samples are there
            details, graded = loop.run(folder), Pieces(job.scratch / "graded")
            samples = pl.scan_parquet(loop.pieces.files, glob=False)
            for problem in problems[job.ranks.share(len(problems))]:
                own = samples.filter(problem_id=problem.problem_id).sort(ROW).collect()
                graded.store(_graded(own, golds, grader))
            job.ranks.wait()
        else:
            details = loop.run(folder, finish=lambda piece: _graded(piece, golds, grader))
            graded = loop.pieces
        grader.require_health(finished=True)
    release_engines()
    gc.collect()  # the sampler's model, before the scorer loads its own
    return details | job.ranks.once(lambda: _choose(spec, job, folder, problems, graded.files))


def _choose(
    spec: RareSpec, job: Job, folder: Path, problems: list[Problem], batches: list[Path]
) -> Details:
    tables = (read_table(path).drop("text", "token_ids") for path in batches)
    every = pl.concat(tables, how="diagonal")  # an earlier version's pieces have no `tokens`
    rare = _rarest(batches, every.filter("correct"), spec.drift.share)
    # Scored as the drift stage will, so that a sampler's rounding does not count as drift.
    nll = Scorer(folder, problems, job.runtime, job.report).nll(rare)
    with atomic(job.output("rare") / RARE) as partial:
        rare.with_columns(nll=nll).write_parquet(partial)

    totals = {"n": len(every)} | every.select("correct", *FAILURES).sum().row(0, named=True)
    report_failures(totals, None, job.report)
    if rare.is_empty():
        job.report.note(f"None of {len(every):,} samples is correct, so there is no rare set.")
    return totals | {
        "rare": len(rare),
        "tokens": sum(every.get_column("tokens", default=pl.Series()).drop_nulls()),
    }


def _rarest(batches: Sequence[Path], correct: pl.DataFrame, share: float) -> pl.DataFrame:
    count = math.ceil(Fraction(str(share)) * len(correct))  # as floats, 0.07 * 100 is over 7
    chosen = correct.sort("nll", ROW, descending=True)[ROW].head(count).to_list()
    parts = (read_table(path).filter(pl.col(ROW).is_in(chosen)) for path in batches)
    # Texts are copied out, since a filtered column keeps its whole batch's text alive.
    rare = pl.concat(p.with_columns(pl.Series("text", list(p["text"]), pl.String)) for p in parts)
    return rare.sort(ROW).select("problem_id", "sample", "text", "token_ids", _DRAWN).rechunk()


def _graded(piece: pl.DataFrame, golds: dict[str, Attempt], grader: Grader) -> pl.DataFrame:
    """A wrong sample keeps its row, which marks the progress, and gives up its text."""
    piece = piece.with_columns(cut_off=pl.col("finish_reason") != "stop")
    correct, status = grade_samples(piece, golds, grader).select("correct", "status")
    grader.require_health(finished=False)
    return piece.select(
        *("problem_id", "sample", "cut_off", "tokens", ROW),
        pl.when(correct).then(pl.col("text", "token_ids")),
        _DRAWN,
        pl.col(f"^{TRANSCRIPT}$").struct.with_fields(messages=pl.lit("")),
        nll=-pl.col("logprob") / pl.col("tokens"),
        correct=correct,
        timeouts=status == "timeout",
        errors=status == "error",
    )
