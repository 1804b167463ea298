"""The rollout stage: up to n samples for every prompt, in Parquet shards.

The shards are cut at fixed sample numbers, so the files do not depend on who sampled what.
"""

from dataclasses import replace

import polars as pl

from fgrpo.files import digest
from fgrpo.formats.pieces import ROW
from fgrpo.formats.problems import read_problems, read_prompts
from fgrpo.grading.grader import Grader
from fgrpo.grading.verdict import STORED, THINKING, Attempt
from fgrpo.jobs.specs import RolloutSpec
from fgrpo.jobs.specs.job import Details, Job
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
        statuses = kept[STORED].struct.field("status")
        details |= {f"{kind}s": int((statuses == kind).sum()) for kind in ("timeout", "error")}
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
