"""The rollout stage: up to n samples for every prompt, in Parquet shards.

The shards are cut at fixed sample numbers, so the files do not depend on who sampled what.
"""

from collections.abc import Callable
from functools import partial

import polars as pl

from fgrpo.formats.pieces import ROW
from fgrpo.formats.problems import Prompt, read_problems, read_prompts
from fgrpo.grading.grader import Grader
from fgrpo.grading.verdict import STORED, THINKING, Attempt
from fgrpo.jobs.specs import RolloutSpec
from fgrpo.jobs.specs.job import Details, Job
from fgrpo.model.codec import load_codec
from fgrpo.model.source import locate
from fgrpo.rollout.chat_loop import ChatLoop
from fgrpo.rollout.early_stopping import EarlyStopping
from fgrpo.rollout.loop import SamplingLoop
from fgrpo.sampling.server_check import why_unchecked
from fgrpo.tasks.thinking import UNOPENED, Thinking

SHARD_TOKENS = 2**20
"""Rows times max_new_tokens, which bounds the memory that reading a shard takes."""


def run(spec: RolloutSpec, job: Job) -> Details:
    problems, settings = read_prompts(job.input("prompts")), spec.rollout
    loop, sample, thinking, label = _sampling(spec, job, problems)
    if r := settings.stop_after_correct:
        golds = read_problems(job.input("prompts"), job.input("golds"))
        with Grader(spec.judging, job.runtime, job.root, spec.grade_cut_off) as grader:
            grader.load(problem.task for problem in golds)
            asked = list(map(Attempt.of, golds, thinking))
            stopping = EarlyStopping(asked, r, settings.n, grader, job.ranks)
            details = sample(rounds=stopping.rounds(loop.pieces))
        kept, drawn = stopping.kept(), int(stopping.drawn.sum())
        statuses = kept[STORED].struct.field("status")
        details |= {f"{kind}s": int((statuses == kind).sum()) for kind in ("timeout", "error")}
        job.report.note(
            f"Stopping after {r} correct took {drawn:,} of {loop.total:,} samples, "
            f"of which {len(kept):,} count."
        )
    else:
        details = sample()
        kept = pl.select(pl.int_range(loop.total).alias(ROW))
    rows = max(1024, SHARD_TOKENS // settings.max_new_tokens)
    rows = rows // settings.n * settings.n or rows  # whole problems, where one fits
    shards = list(enumerate(range(0, len(kept), rows)))
    column, tokens = pl.Series(THINKING, [one._asdict() for one in thinking]), 0
    for number, first in shards[job.ranks.share(len(shards))]:
        shard = job.output("rollouts") / f"shard-{number:05}.parquet"
        part = kept.slice(first, rows)
        loop.pieces.join(part.with_columns(column.gather(part[ROW] // settings.n)), shard)
        tokens += (
            pl.scan_parquet(shard, glob=False)
            .select(pl.col("tokens").cast(int).sum())
            .collect()
            .item()
        )
    return details | label | {"tokens": sum(job.ranks.gather(tokens))}


def _sampling(
    spec: RolloutSpec, job: Job, problems: list[Prompt]
) -> tuple[SamplingLoop | ChatLoop, Callable[..., Details], list[Thinking], Details]:
    """The job's loop and the call that runs it, each prompt's thinking, and the samples' label."""
    settings, server = spec.rollout, job.runtime.servers.get(spec.policy)
    # The policy is in the seed because the tests take runs' samples to be independent.
    wanted = (problems, settings.n, settings, ("rollout", settings.seed, spec.policy))
    limits = spec.episodes.limits if spec.episodes else None
    label: Details = {}
    if server and server.chat:
        chat, label = ChatLoop(job.apart(server), *wanted), {"unchecked_server": server.identity}
        return chat, partial(chat.run, server), [UNOPENED] * len(problems), label
    loop = SamplingLoop(job, *wanted, limits)
    folder = locate(job.input("weights"), job.root, with_weights=not server)
    if server and len(loop.pieces.missing(loop.total)):
        limit = settings.max_new_tokens
        if cause := why_unchecked(server, folder, problems, limit, job.runtime, job.report):
            job.report.note(
                f"Warning: the server may not hold {spec.policy}: {cause}. Its samples are kept "
                "apart, and count only while --server or runtime.servers names it."
            )
            loop = SamplingLoop(job.apart(server), *wanted, limits)
            label = {"unchecked_server": server.identity}
    thinking = load_codec(folder, job.runtime.trust_remote_code).thinking(problems)
    return loop, partial(loop.run, folder, server), thinking, label
