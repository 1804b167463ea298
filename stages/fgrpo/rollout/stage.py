"""The rollout stage: up to n samples for every prompt, in Parquet shards.

The shards are cut at fixed sample numbers, so the files do not depend on who sampled what.
"""

from dataclasses import replace

import polars as pl

from fgrpo.files import digest, files_under, remove
from fgrpo.formats.pieces import ROW
from fgrpo.formats.problems import Prompt, read_problems, read_prompts, read_table
from fgrpo.grading.grader import Grader
from fgrpo.grading.verdict import STORED, THINKING, Attempt
from fgrpo.jobs.specs import RolloutSpec
from fgrpo.jobs.specs.job import Details, Job
from fgrpo.jobs.store.earlier import earlier_results
from fgrpo.model.codec import load_codec
from fgrpo.model.source import locate
from fgrpo.rollout.early_stopping import EarlyStopping
from fgrpo.rollout.loop import SamplingLoop
from fgrpo.sampling.server_check import why_unchecked

SHARD_TOKENS = 2**20
"""Rows times max_new_tokens, which bounds the memory that reading a shard takes."""


def run(spec: RolloutSpec, job: Job) -> Details:
    problems, settings = read_prompts(job.input("prompts")), spec.rollout
    # The policy is in the seed because the tests take runs' samples to be independent.
    wanted = (problems, settings.n, settings, ("rollout", settings.seed, spec.policy))
    loop, label = SamplingLoop(job, *wanted), {}
    job.ranks.once(lambda: _take_earlier(job, problems, settings.n, loop))
    server = job.runtime.servers.get(spec.policy)
    folder = locate(job.input("weights"), job.root, with_weights=not server)
    if server and len(loop.pieces.missing(loop.total)):
        limit = settings.max_new_tokens
        if cause := why_unchecked(server, folder, problems, limit, job.runtime, job.report):
            job.report.note(
                f"Warning: the server may not hold {spec.policy}: {cause}. Its samples are kept "
                "apart, and count only while --server or runtime.servers names it."
            )
            apart = replace(job, work=job.scratch / digest(f"{server.url} {server.model}")[:16])
            loop, label = SamplingLoop(apart, *wanted), {"unchecked_server": server.url}
    thinking = load_codec(folder, job.runtime.trust_remote_code).thinking(problems)
    if r := settings.stop_after_correct:
        golds = read_problems(job.input("prompts"), job.input("golds"))
        with Grader(spec.judging, job.runtime, job.root, spec.grade_cut_off) as grader:
            grader.load(problem.task for problem in golds)
            asked = list(map(Attempt.of, golds, thinking))
            stopping = EarlyStopping(asked, r, settings.n, grader, job.ranks)
            details = loop.run(folder, server, rounds=stopping.rounds(loop.pieces))
        kept, drawn = stopping.kept(), int(stopping.drawn.sum())
        job.report.note(
            f"Stopping after {r} correct took {drawn:,} of {loop.total:,} samples, "
            f"of which {len(kept):,} count."
        )
    else:
        details = loop.run(folder, server)
        kept = pl.select(pl.int_range(loop.total).alias(ROW))
    rows = max(1024, SHARD_TOKENS // settings.max_new_tokens)
    rows = rows // settings.n * settings.n or rows  # whole problems, where one fits
    shards = list(enumerate(range(0, len(kept), rows)))
    column = pl.Series(THINKING, [one._asdict() for one in thinking])
    for number, first in shards[job.ranks.share(len(shards))]:
        shard = job.output("rollouts") / f"shard-{number:05}.parquet"
        part = kept.slice(first, rows)
        loop.pieces.join(part.with_columns(column.gather(part[ROW] // settings.n)), shard)
    return details | label


def _take_earlier(job: Job, problems: list[Prompt], n: int, loop: SamplingLoop) -> None:
    """A sample's seed does not depend on n or on early stopping, so other such jobs' stand."""
    folder = job.scratch / "earlier"
    places = {problem.problem_id: place for place, problem in enumerate(problems)}
    row = pl.col("problem_id").replace_strict(places, return_dtype=pl.Int64) * n + pl.col("sample")
    for earlier in earlier_results(job):
        if len(missing := loop.pieces.missing(loop.total)) and earlier.take(folder, job.root):
            wanted = pl.col(ROW).is_in(pl.Series(missing).implode())
            for shard in files_under(folder / "rollouts"):
                table = read_table(shard).drop(STORED, THINKING, strict=False)
                table = table.filter(pl.col("sample") < n)
                if len(table := table.with_columns(row.alias(ROW)).filter(wanted)):
                    loop.record_sampler(earlier.manifest["details"])
                    loop.pieces.store(table)
    remove(folder)
