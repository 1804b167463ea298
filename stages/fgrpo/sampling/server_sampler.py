"""Sampling through the completions API of a running server."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from multiprocessing.pool import ThreadPool

import numpy as np

from fgrpo.config.rollout import Sampling
from fgrpo.config.runtime import Server
from fgrpo.errors import InputError, JobError
from fgrpo.model.codec import Codec
from fgrpo.model.sequences import Tokens
from fgrpo.progress import Reporter
from fgrpo.sampling.completions import Choice, Completions
from fgrpo.sampling.dialogues import Dialogues
from fgrpo.sampling.sampler import (
    Finished,
    Reply,
    Sampler,
    SampleRequest,
    Samples,
    in_batches,
    split,
)
from fgrpo.sampling.stopping import StopStrings
from fgrpo.sampling.workload import Workload
from fgrpo.seeds import signed

_REQUESTS_A_THREAD = 8


def start(work: Workload, codec: Codec) -> Sampler:
    assert work.server
    return ServerSampler(work.server, codec, work.runtime.sample_batch, work.report)


class ServerSampler(Sampler):
    def __init__(
        self, server: Server, codec: Codec, batch_rows: int | None, report: Reporter
    ) -> None:
        self._server, self._codec = server, codec
        self._api, self._varies = Completions(server, codec.stop_ids, report), False
        self.batch_rows = batch_rows or server.samples * _REQUESTS_A_THREAD * server.concurrency
        report.note(f"Sampling from '{self._api.source}' at {server.url}.")

    def stream(self, requests: Sequence[SampleRequest], sampling: Sampling) -> Iterator[Finished]:
        for numbers, batch in in_batches(requests, self.batch_rows):
            yield Finished(numbers, self._sample(batch, sampling))

    def converse(
        self, requests: Sequence[SampleRequest], sampling: Sampling, reply: Reply
    ) -> Iterator[Finished]:
        """Each turn is a request. A sample that waits for its reply holds no connection."""
        dialogues = Dialogues(requests, sampling, reply, self.batch_rows)
        drawing: dict[Future[Samples], int] = {}
        with ThreadPool(self._server.concurrency) as pool:
            while dialogues.left:
                dialogues.wait(drawing)
                for turn in [turn for turn in drawing if turn.done()]:
                    dialogues.add(drawing.pop(turn), turn.result())
                for row, *asked in dialogues.turns():
                    drawing[turn := Future()] = row
                    pool.apply_async(self._turn, asked, {}, turn.set_result, turn.set_exception)
                yield from dialogues.finished()

    def describe(self) -> dict[str, object]:
        unknown = {"device": "server", "dtype": "unknown"}
        return unknown | {"sampler": "server", "served": self._api.source}

    def close(self) -> None:
        self._api.client.session.close()

    def _sample(self, requests: Sequence[SampleRequest], sampling: Sampling) -> Samples:
        parts = split(requests, self._server.samples)
        # Its threads are daemons, so a failure or Ctrl-C does not wait for the other requests.
        with ThreadPool(self._server.concurrency) as pool:
            replies = pool.imap(lambda part: self._complete(part, sampling), parts)
            rows = [
                self._response(choice, part.stop, sampling.max_new_tokens)
                for part, reply in zip(parts, replies, strict=True)
                for choice in reply
            ]
        tokens, stopped, logprobs, texts = zip(*rows, strict=True)
        return Samples.of(tokens, stopped, logprobs, list(texts))

    def _turn(self, request: SampleRequest, sampling: Sampling) -> Samples:
        (choice,) = self._complete(request, sampling)
        if choice.tokens is None:
            raise InputError(
                f"The server at {self._server.url} sends no token ids, which tools and "
                "environments need: text does not say which tokens the next turn must follow. Use "
                "a server that answers `return_token_ids`, as vLLM does, or sample without one."
            )
        tokens, stopped, logprobs, _ = self._response(choice, request.stop, sampling.max_new_tokens)
        return Samples.of([tokens], [stopped], [logprobs])

    def _complete(self, request: SampleRequest, sampling: Sampling) -> list[Choice]:
        """All of a request's samples. It asks again for those that a short reply lacks."""
        seeds, empty = signed(request.seeds), 0
        choices: list[Choice] = []
        while (left := len(seeds) - len(choices)) > 0:
            found = self._api.ask(request, left, seeds[-left], sampling)
            if len(found) > 1 and not self._varies and sampling.top_k != 1:
                found = self._without_copies(found, request, seeds[-left], sampling)
            choices += found[:left]
            if (empty := empty + (not found)) > self._server.retries:
                raise JobError(f"The server sent no finished sample in {empty} replies.")
        return choices

    def _without_copies(
        self, found: list[Choice], request: SampleRequest, seed: int, sampling: Sampling
    ) -> list[Choice]:
        """Some servers give all of a request's samples one seed. Equal samples may be chance, so
        they are drawn again singly, with the seeds that vLLM gave them."""
        if _differ(found):
            self._varies = True
            return found
        seeds = range(seed, seed + len(found))
        singles = [one for own in seeds for one in self._api.ask(request, 1, own, sampling)]
        if _differ(singles):
            self._api.ask_singly("answers a request for several samples with copies of one")
        return singles

    def _response(
        self, choice: Choice, stop: StopStrings | None, limit: int
    ) -> tuple[Tokens, bool, list[float], str]:
        """A choice's tokens, ending, log-probabilities and text, cut where other samplers stop."""
        codec, given = self._codec, choice.tokens is not None
        tokens = np.array(choice.tokens, np.int32) if given else codec.encode([choice.text])[0]
        ends = (np.flatnonzero(np.isin(tokens, [*codec.stop_ids]))[:1] + 1).tolist()
        end = min(filter(None, [*ends, stop.length(tokens) if stop else None]), default=None)
        if (
            not (end or choice.stopped)
            and choice.most_tokens is not None
            and choice.most_tokens < limit
        ):
            raise InputError(
                f"The server cut a response off after {choice.most_tokens:,} tokens, though "
                f"max_new_tokens is {limit:,}. Raise its context or its cap, or lower that."
            )
        if choice.stopped and not (end or given):
            tokens = np.r_[tokens, np.array([min(codec.stop_ids)], np.int32)]
        kept, logprobs = tokens[:end], choice.logprobs
        if len(logprobs) != len(tokens):  # these tokens are made from text, so only a sum is known
            total = sum(logprobs) if len(kept) == len(tokens) else math.nan
            logprobs = [total / len(kept) for _ in kept]
        text = codec.decode([kept])[0] if given or end else choice.text
        return kept, bool(end or choice.stopped), logprobs[: len(kept)], text


def _differ(choices: Sequence[Choice]) -> bool:
    return any((c.text, c.tokens) != (choices[0].text, choices[0].tokens) for c in choices)
