"""The one loop from prompts to stored samples. It resumes, and any number of ranks shares it.

Samples are numbered problem by problem. They are stored in pieces as they finish, so a killed job
loses little, and the pieces may come from any sampler and rank.
"""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from fgrpo.config.grading import GraderSettings
from fgrpo.config.rollout import Sampling
from fgrpo.config.runtime import Server
from fgrpo.episodes.loop import EpisodeLoop
from fgrpo.files import files_under
from fgrpo.formats.pieces import ROW, Pieces
from fgrpo.formats.problems import Prompt
from fgrpo.formats.transcripts import TRANSCRIPT, TRANSCRIPT_TYPE
from fgrpo.grading.grader import Grader
from fgrpo.jobs.specs.job import Details, Job
from fgrpo.model.sequences import Indices, Tokens
from fgrpo.sampling.dealing import dealt, run_length
from fgrpo.sampling.engine import Engine
from fgrpo.sampling.registry import open_sampler
from fgrpo.sampling.sampler import Finished, SampleRequest
from fgrpo.sampling.workload import Workload
from fgrpo.seeds import sample_seeds

_COMPARED = ("device", "dtype", "sampler")
_LONGEST_UNSTORED_SECONDS = 30


class Round(NamedTuple):
    rows: Indices
    """Samples by their numbers, in order. No two rounds share one."""
    later: int = 0
    """The most that further rounds may ask for."""


class SamplingLoop:
    def __init__(
        self,
        job: Job,
        problems: Sequence[Prompt],
        n: int,
        sampling: Sampling,
        identity: tuple[str | int, ...],
        limits: GraderSettings | None = None,
    ) -> None:
        """`identity`, with a problem's id and a sample's number, seeds that sample.

        `limits` are those of the problems' tools or environment.
        """
        self._grader = Grader(limits, job.runtime, job.root)
        self._job, self._problems, self._n = job, problems, n
        self._sampling, self._identity = sampling, identity
        self._ids = pl.Series([problem.problem_id for problem in problems])
        self._prompts: list[Tokens] = []
        self.pieces, self.total = Pieces(job.scratch / "pieces"), len(problems) * n

    def run(
        self,
        folder: Path,
        server: Server | None = None,
        finish: Callable[[pl.DataFrame], pl.DataFrame] = lambda piece: piece,
        rounds: Iterable[Round] | None = None,
    ) -> Details:
        """Draws the samples that no piece has: all, or those that `rounds` ask for.

        Each new piece goes through `finish`.
        """
        job = self._job
        missing = job.ranks.once(self._missing)
        with self._grader, ExitStack() as stack:
            self._grader.count_episodes((), (), earlier=self.total - len(missing))
            engine = None
            for rows, later in rounds or [Round(missing)]:
                if len(rows := np.intersect1d(rows, missing, assume_unique=True)):
                    engine = engine or self._open(folder, server, len(missing), stack)
                    self._sample(engine, Round(rows, later), finish)
                job.ranks.wait()
        self._grader.require_health(finished=True)
        return job.ranks.once(self._all_samplers)

    def _missing(self) -> Indices:
        """An environment that failed may work by now, so its episodes are made again."""
        if self._problems[0].setup:
            self.pieces.missing(self.total)
            self.pieces.keep(pl.col(TRANSCRIPT).struct.field("failure").is_null())
        return self.pieces.missing(self.total)

    def _open(self, folder: Path, server: Server | None, missing: int, stack: ExitStack) -> Engine:
        job = self._job
        if done := self.total - missing:
            job.report.note(f"Resuming with {done:,} of {self.total:,} samples.")
        fixed = (folder, job.runtime, job.report, self._sampling, missing, job.root)
        engine = stack.enter_context(open_sampler(Workload(*fixed, job.ranks, server=server)))
        job.record_sampler(engine.sampler.describe() | {"stop_ids": sorted(engine.codec.stop_ids)})
        self._prompts = engine.encode_prompts(self._problems, self._sampling.max_new_tokens)
        self._episodes = EpisodeLoop(engine, self._problems, self._grader)
        return engine

    def _sample(
        self, engine: Engine, wanted: Round, finish: Callable[[pl.DataFrame], pl.DataFrame]
    ) -> None:
        job, total, (missing, later) = self._job, self.total, wanted
        # The ranks of one tensor-parallel engine must all be asked the same.
        replica, place = divmod(job.ranks.rank, engine.sampler.ranks)
        replicas = job.ranks.size // engine.sampler.ranks
        run = run_length(self._prompts, self._sampling.max_new_tokens, self._n)
        own = missing[dealt(len(missing), run, replica, replicas)]
        requests = self._requests(engine, own)
        job.report.progress(total - later - len(missing), total, {})
        began, left, tokens = time.perf_counter(), len(own), 0
        for numbers, samples in self._gathered(engine, own, requests) if requests else ():
            if samples.transcripts:
                asked = self._ids.gather(own[numbers] // self._n)
                self._grader.count_episodes(asked, samples.transcripts)
                self._grader.require_health(finished=False)
            if place == 0:
                self.pieces.store(finish(self._table(engine, Finished(own[numbers], samples))))
            left, tokens = left - len(numbers), tokens + int(samples.drawn_lengths.sum())
            speed = {"tokens/s": replicas * tokens / (time.perf_counter() - began)}
            job.report.progress(total - later - len(missing) * left // len(own), total, speed)

    def _requests(self, engine: Engine, rows: Indices) -> list[SampleRequest]:
        problems, numbers = np.divmod(rows, self._n)
        distinct, firsts = np.unique(problems, return_index=True)
        return [
            engine.request(
                self._problems[i],
                self._prompts[i],
                sample_seeds(own, *self._identity, self._ids[i]),
            )
            for i, own in zip(distinct.tolist(), np.split(numbers, firsts)[1:], strict=True)
        ]

    def _gathered(
        self, engine: Engine, own: Indices, requests: list[SampleRequest]
    ) -> Iterator[Finished]:
        parts: list[Finished] = []
        rows, since = 0, time.monotonic()
        chosen = np.unique(own // self._n).tolist()
        for part in self._episodes.stream(chosen, requests, self._sampling):
            parts.append(part)
            rows += len(part.numbers)
            late = time.monotonic() - since > _LONGEST_UNSTORED_SECONDS
            if late or rows >= engine.sampler.piece_rows:
                yield Finished.in_order(parts)
                parts, rows, since = [], 0, time.monotonic()
        if parts:
            yield Finished.in_order(parts)

    def _table(self, engine: Engine, finished: Finished) -> pl.DataFrame:
        rows, samples = finished
        problems, numbers = np.divmod(rows, self._n)
        offsets = np.r_[0, samples.lengths.cumsum()]
        table = pl.DataFrame(
            {
                "problem_id": self._ids.gather(problems),
                "sample": numbers.astype(np.int32),
                "text": engine.texts(samples),
                "token_ids": pl.Series(pa.LargeListArray.from_arrays(offsets, samples.token_ids)),
                "tokens": samples.drawn_lengths.astype(np.int32),
                "finish_reason": pl.Series(["length", "stop"]).gather(samples.stopped.astype(int)),
                "logprob": samples.logprob,
                ROW: rows,
            }
        )
        if not samples.transcripts:
            return table
        told = pl.Series(
            TRANSCRIPT, [one._asdict() for one in samples.transcripts], TRANSCRIPT_TYPE
        )
        drawn = pl.Series("drawn", pa.LargeListArray.from_arrays(offsets, samples.mask))
        return table.with_columns(told.struct.field("turns"), drawn, told)

    def _all_samplers(self) -> Details:
        """A job that went on with another device or sampler names both, as in `cpu+cuda`."""
        used = [json.loads(path.read_bytes()) for path in files_under(self._job.scratch / "used")]
        mixed = {key: "+".join(sorted({one[key] for one in used})) for key in _COMPARED}
        return {key: value for one in used for key, value in one.items()} | mixed
