"""Sampling through the completions API of a running server."""

import math
from collections.abc import Iterator, Sequence
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple

import numpy as np

from fgrpo.config.rollout import Sampling
from fgrpo.config.runtime import Server
from fgrpo.errors import InputError, JobError, suggest
from fgrpo.model.codec import Codec
from fgrpo.model.sequences import Tokens
from fgrpo.progress import Reporter
from fgrpo.sampling.sampler import Finished, Sampler, SampleRequest, Samples, in_batches
from fgrpo.sampling.server_client import Client, Refused
from fgrpo.sampling.workload import Workload
from fgrpo.seeds import signed

SAMPLES_A_REQUEST = 16
_REQUESTS_A_THREAD = 8


class _Choice(NamedTuple):
    text: str
    tokens: list[int] | None
    stopped: bool
    logprobs: list[float]


def start(work: Workload, codec: Codec) -> Sampler:
    assert work.server
    return ServerSampler(work.server, codec, work.runtime.sample_batch, work.report)


class ServerSampler(Sampler):
    def __init__(
        self, server: Server, codec: Codec, batch_rows: int | None, report: Reporter
    ) -> None:
        self._server, self._codec, self._report = server, codec, report
        self._client, self._extended = Client(server), True
        self.batch_rows = batch_rows or SAMPLES_A_REQUEST * _REQUESTS_A_THREAD * server.concurrency
        self._model, self._source = self._find_model()
        report.note(f"Sampling from '{self._source}' at {server.url}.")

    def stream(self, requests: Sequence[SampleRequest], sampling: Sampling) -> Iterator[Finished]:
        for numbers, batch in in_batches(requests, self.batch_rows):
            yield Finished(numbers, self._sample(batch, sampling))

    def _sample(self, requests: Sequence[SampleRequest], sampling: Sampling) -> Samples:
        parts = [
            SampleRequest(prompt, seeds[start : start + SAMPLES_A_REQUEST])
            for prompt, seeds, _ in requests
            for start in range(0, len(seeds), SAMPLES_A_REQUEST)
        ]
        # Its threads are daemons, so a failure or Ctrl-C does not wait for the other requests.
        with ThreadPool(self._server.concurrency) as pool:
            replies = pool.imap(lambda part: self._complete(part, sampling), parts)
            choices = [choice for reply in replies for choice in reply]
        tokens = [self._tokens(choice) for choice in choices]
        # Where the tokens are made from text, only the sum of the log-probabilities is known.
        logprobs = [
            c.logprobs if len(c.logprobs) == len(ids) else [sum(c.logprobs) / len(ids) for _ in ids]
            for c, ids in zip(choices, tokens, strict=True)
        ]
        texts = [
            c.text if c.tokens is None else self._codec.decode([ids])[0]
            for c, ids in zip(choices, tokens, strict=True)
        ]
        return Samples.of(tokens, [c.stopped for c in choices], logprobs, texts)

    def describe(self) -> dict[str, object]:
        unknown = {"device": "server", "dtype": "unknown"}
        return unknown | {"sampler": "server", "served": self._source}

    def close(self) -> None:
        self._client.session.close()

    def _find_model(self) -> tuple[str, str]:
        """Its name, and where the server says that it loaded it from."""
        wanted = self._server.model
        try:
            models = {
                m["id"]: m.get("root") or m["id"] for m in self._client.call("models")["data"]
            }
        except (Refused, LookupError, TypeError):
            if wanted:
                return wanted, wanted
            raise InputError(
                f"{self._server.url} lists no models. Check it, or name one."
            ) from None
        if not wanted and len(models) != 1:
            raise InputError(f"Name one of the server's models: {', '.join(models)}.")
        if wanted and wanted not in models:
            raise InputError(f"The server has no model '{wanted}'. {suggest(wanted, models)}")
        name = wanted or next(iter(models))
        return name, models[name]

    def _complete(self, request: SampleRequest, sampling: Sampling) -> list[_Choice]:
        """Asks again for the samples that a short or aborted reply lacks."""
        seeds, empty = signed(request.seeds), 0
        choices: list[_Choice] = []
        while (left := len(seeds) - len(choices)) > 0:
            found = self._choices(self._ask(request.prompt, left, seeds[-left], sampling))
            choices += found[:left]
            if (empty := empty + (not found)) > self._server.retries:
                raise JobError(f"The server sent no finished sample in {empty} replies.")
        return choices

    def _ask(self, prompt: Tokens, n: int, seed: int, sampling: Sampling) -> Any:
        # Every setting is sent, since vLLM fills omitted ones from the model's own config.
        standard = {"model": self._model, "prompt": prompt.tolist(), "n": n, "seed": seed}
        standard |= {"temperature": sampling.temperature, "top_p": sampling.top_p}
        standard |= {"max_tokens": sampling.max_new_tokens, "logprobs": 0}
        standard |= {"presence_penalty": 0, "frequency_penalty": 0}
        extended: dict[str, Any] = {
            "top_k": sampling.top_k or -1,
            "min_p": 0,
            "repetition_penalty": 1,
        }
        extended |= {"stop_token_ids": sorted(self._codec.stop_ids), "return_token_ids": True}
        extended |= {"skip_special_tokens": False}
        if self._extended:
            try:
                return self._client.call("completions", standard | extended)
            except Refused:
                if sampling.top_k:
                    raise
        reply = self._client.call("completions", standard)
        if self._extended:
            self._extended = False
            self._report.note("The server takes standard fields only; its own stop tokens apply.")
        return reply

    def _choices(self, reply: Any) -> list[_Choice]:
        try:
            return [
                _Choice(
                    str(choice["text"]),
                    choice.get("token_ids") or None,
                    choice["finish_reason"] == "stop",
                    list(
                        map(
                            float,
                            (choice.get("logprobs") or {}).get("token_logprobs") or [math.nan],
                        )
                    ),
                )
                for choice in (reply["choices"] if reply is not None else ())
                if choice.get("finish_reason") in ("stop", "length")
            ]
        except (LookupError, TypeError, ValueError, AttributeError):
            raise JobError(f"{self._server.url} does not answer as a completions API.") from None

    def _tokens(self, choice: _Choice) -> Tokens:
        if choice.tokens is not None:
            return np.array(choice.tokens, dtype=np.int32)
        stop = [min(self._codec.stop_ids)] if choice.stopped else []
        return np.array([*self._codec.encode([choice.text])[0], *stop], dtype=np.int32)
