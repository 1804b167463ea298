"""The rollout stage: n samples for every prompt, streamed to Parquet shards.

Samples are numbered problem by problem. Each batch is stored as a piece when it finishes, and the
pieces are joined into shards at fixed numbers, so the files do not depend on who sampled what.
"""

import json
import time

import numpy as np
import polars as pl

from fgrpo.files import files_under, remove, to_json, write_text
from fgrpo.formats.pieces import ROW, Pieces
from fgrpo.formats.problems import Prompt, read_prompts, read_table
from fgrpo.model.sequences import Indices
from fgrpo.model.source import locate
from fgrpo.pipeline.earlier import earlier_results
from fgrpo.pipeline.job import Details, Job
from fgrpo.pipeline.specs import RolloutSpec
from fgrpo.sampling.engine import Engine
from fgrpo.sampling.registry import open_sampler
from fgrpo.sampling.sampler import SampleRequest
from fgrpo.seeds import derive_seed, sample_seeds

SHARD_TOKENS = 2**20
"""Rows times max_new_tokens, which bounds the memory that reading a shard takes."""
_COMPARED = ("device", "dtype", "sampler")


def run(spec: RolloutSpec, job: Job) -> Details:
    problems, n = read_prompts(job.input("prompts")), spec.rollout.n
    pieces, total = Pieces(job.scratch / "pieces"), len(problems) * n
    job.ranks.once(lambda: _take_earlier(spec, job, problems, pieces))
    missing = job.ranks.once(lambda: pieces.missing(total))
    if len(missing):
        if len(missing) < total:
            job.report.note(f"Resuming with {total - len(missing):,} of {total:,} samples.")
        _sample(spec, job, problems, pieces, missing)
    job.ranks.wait()
    rows = _whole_problems(max(1024, SHARD_TOKENS // spec.rollout.max_new_tokens), n)
    shards = list(enumerate(range(0, total, rows)))
    for number, first in shards[job.ranks.share(len(shards))]:
        shard = job.output("rollouts") / f"shard-{number:05}.parquet"
        pieces.join(range(first, min(first + rows, total)), shard)
    return job.ranks.once(lambda: _all_samplers(job))


def _record_sampler(job: Job, details: Details) -> None:
    write_text(job.scratch / "used" / f"{derive_seed(to_json(details))}.json", to_json(details))


def _all_samplers(job: Job) -> Details:
    """A job that went on with another device or sampler names both, as in `cpu+cuda`."""
    used = [json.loads(path.read_bytes()) for path in files_under(job.scratch / "used")]
    mixed = {key: "+".join(sorted({one[key] for one in used})) for key in _COMPARED}
    return {key: value for one in used for key, value in one.items()} | mixed


def _take_earlier(spec: RolloutSpec, job: Job, problems: list[Prompt], pieces: Pieces) -> None:
    """A sample's seed does not depend on n, so those of a finished job with another n stand."""
    folder, n = job.scratch / "earlier", spec.rollout.n
    for earlier in earlier_results(job):
        if earlier.take(folder, job.root):
            _record_sampler(job, earlier.manifest["details"])
            places = {problem.problem_id: place for place, problem in enumerate(problems)}
            row = pl.col("problem_id").replace_strict(places, return_dtype=pl.Int64) * n
            for shard in files_under(folder / "rollouts"):
                kept = read_table(shard).filter(pl.col("sample") < n)
                pieces.store(kept.with_columns((row + pl.col("sample")).alias(ROW)))
            remove(folder)
            return


def _sample(
    spec: RolloutSpec, job: Job, problems: list[Prompt], pieces: Pieces, missing: Indices
) -> None:
    server, total = job.runtime.servers.get(spec.policy), len(problems) * spec.rollout.n
    folder = locate(job.input("weights"), job.root, with_weights=not server)
    with open_sampler(folder, job.runtime, job.report, job.ranks, server=server) as engine:
        rollouts = _Rollouts(spec, engine, problems)
        details = engine.describe() | {"stop_ids": sorted(engine.codec.stop_ids)}
        job.ranks.once(lambda: _record_sampler(job, details))
        # The ranks of one tensor-parallel engine must all be asked the same.
        replica, place = divmod(job.ranks.rank, engine.sampler.ranks)
        replicas = job.ranks.size // engine.sampler.ranks
        own = np.array_split(missing, replicas)[replica]
        size = _whole_problems(engine.sampler.batch_rows, spec.rollout.n)
        job.report.progress(total - len(missing), total, {})
        for start in range(0, len(own), size):
            began = time.perf_counter()
            batch = rollouts.sample(own[start : start + size])
            speed = replicas * float(batch["tokens"].sum()) / (time.perf_counter() - began)
            if place == 0:
                pieces.store(batch)
            left = len(missing) * (len(own) - start - len(batch)) // len(own)
            job.report.progress(total - left, total, {"tokens/s": speed})


class _Rollouts:
    def __init__(self, spec: RolloutSpec, engine: Engine, problems: list[Prompt]) -> None:
        self._spec, self._engine = spec, engine
        self._ids = pl.Series([problem.problem_id for problem in problems])
        self._prompts = engine.encode_prompts(problems, spec.rollout.max_new_tokens)

    def sample(self, rows: Indices) -> pl.DataFrame:
        settings = self._spec.rollout
        problems, indices = np.divmod(rows, settings.n)
        requests = []
        for problem in np.unique(problems).tolist():
            # The policy is in the seed because the tests take runs' samples to be independent.
            identity = ("rollout", settings.seed, self._spec.policy, self._ids[problem])
            seeds = sample_seeds(range(settings.n), *identity)[indices[problems == problem]]
            requests.append(SampleRequest(self._prompts[problem], seeds))
        samples = self._engine.sampler.sample(requests, settings)
        token_ids = pl.Series([t.tolist() for t in samples.tokens], dtype=pl.List(pl.Int32))
        return pl.DataFrame(
            {
                "problem_id": self._ids.gather(problems),
                "sample": indices.astype(np.int32),
                "text": samples.texts or self._engine.codec.decode(samples.tokens),
                "token_ids": token_ids,
                "tokens": token_ids.list.len().cast(pl.Int32),
                "finish_reason": np.where(samples.stopped, "stop", "length"),
                "logprob": samples.logprob,
                ROW: rows,
            }
        )


def _whole_problems(rows: int, n: int) -> int:
    """Rounded down so that no problem is split, where at least one fits."""
    return rows // n * n or rows
