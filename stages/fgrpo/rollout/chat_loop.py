"""The loop from prompts to stored samples for a chat server, which takes and gives text alone."""

import math
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from multiprocessing import TimeoutError as StillWaiting
from multiprocessing.pool import ThreadPool
from typing import Any

import numpy as np
import polars as pl

from fgrpo.config.rollout import Sampling
from fgrpo.config.runtime import Server
from fgrpo.errors import JobError
from fgrpo.formats.pieces import ROW, Pieces
from fgrpo.formats.problems import Prompt
from fgrpo.jobs.specs.job import Details, Job
from fgrpo.model.sequences import Indices
from fgrpo.rollout.loop import Round
from fgrpo.sampling.chat_server import ChatCompletions, Response, require_chats
from fgrpo.seeds import derive_seed

_UNSTORED_SECONDS = 5
_COLUMNS: dict[str, Any] = {"problem_id": str, "sample": pl.Int32, "text": str}
_COLUMNS |= {"token_ids": pl.List(pl.Int32), "tokens": pl.Int32, "finish_reason": str}
_COLUMNS |= {"logprob": float, ROW: int}


class ChatLoop:
    """Numbers and stores samples as `SamplingLoop` does, with no token ids or log-probabilities."""

    def __init__(
        self,
        job: Job,
        problems: Sequence[Prompt],
        n: int,
        sampling: Sampling,
        identity: tuple[str | int, ...],
    ) -> None:
        require_chats(problems)
        self._job, self._problems, self._n = job, problems, n
        self._sampling, self._identity = sampling, identity
        self.pieces, self.total = Pieces(job.scratch / "pieces"), len(problems) * n
        self._unstored: deque[tuple[int, Response]] = deque()
        self._done = np.ones(self.total, np.bool_)

    def run(self, server: Server, rounds: Iterable[Round] | None = None) -> Details:
        """Draws the samples that no piece has: all, or those that `rounds` ask for."""
        report, api = self._job.report, ChatCompletions(server, self._sampling, self._job.report)
        self._done[missing := self.pieces.missing(self.total)] = False
        if done := self.total - len(missing):
            report.note(f"Resuming with {done:,} of {self.total:,} samples.")
        report.note(f"Sampling from '{api.model}' at {server.url}, through chat completions.")
        report.progress(done, self.total, {})
        with api.client.session:
            if len(missing) and self._n > 1:
                api.probe(self._problems[missing[0] // self._n])
            for rows, _ in rounds or [Round(missing)]:
                fruitless = 0
                while len(rows := rows[~self._done[rows]]):
                    self._sample(api, rows, server.concurrency)
                    fruitless = 0 if self._done[rows].any() else fruitless + 1
                    if fruitless > server.retries:
                        raise JobError(
                            f"{server.url} sent no sample in {fruitless} tries, and last "
                            f"{api.last_fault}\nThe same command resumes the job."
                        )
                    time.sleep(api.client.pause(fruitless))
        self._warn_of_copies()
        return {"device": "server", "dtype": "unknown", "sampler": "chat", "served": api.model}

    def _sample(self, api: ChatCompletions, rows: Indices, concurrency: int) -> None:
        """Asks once for each row. Whatever has come is stored, however this ends."""

        def ask(own: list[int]) -> None:
            problem = self._problems[own[0] // self._n]
            seed = derive_seed(*self._identity, problem.problem_id, own[0] % self._n)
            found = api.ask(problem, len(own), seed % 2**30)  # some servers take an int32
            self._unstored.extend(zip(own, found, strict=False))

        by_problem = np.split(rows, np.flatnonzero(np.diff(rows // self._n)) + 1)
        most = api.most
        parts = [own[i : i + most].tolist() for own in by_problem for i in range(0, len(own), most)]
        # Its threads are daemons, so a failure or Ctrl-C does not wait for the other requests.
        with ThreadPool(concurrency) as pool, suppress(StopIteration):
            asked, stored_at = pool.imap_unordered(ask, parts), time.monotonic()
            try:
                while True:
                    with suppress(StillWaiting):
                        asked.next(_UNSTORED_SECONDS)
                    if time.monotonic() - stored_at >= _UNSTORED_SECONDS:
                        self._store()
                        stored_at = time.monotonic()
            finally:
                self._store()

    def _store(self) -> None:
        if not self._unstored:
            return
        found = sorted(self._unstored.popleft() for _ in range(len(self._unstored)))
        rows: list[tuple[object, ...]] = []
        for row, (text, stopped, tokens) in found:
            place = self._problems[row // self._n].problem_id, row % self._n
            rows.append((*place, text, [], tokens, "stop" if stopped else "length", math.nan, row))
        self.pieces.store(pl.DataFrame(rows, _COLUMNS, orient="row"))
        self._done[[row for row, _ in found]] = True
        self._job.report.progress(int(self._done.sum()), self.total, {})

    def _warn_of_copies(self) -> None:
        samples = pl.scan_parquet(self.pieces.files, glob=False).group_by("problem_id")
        distinct = samples.agg(pl.col("text").hash().n_unique()).collect()["text"]
        if self._n > 1 and self._sampling.top_k != 1 and distinct.max() == 1:
            self._job.report.note(
                "Warning: every problem got the same response each time. If the server decodes "
                "greedily or caches its replies, pass@k is only pass@1."
            )
