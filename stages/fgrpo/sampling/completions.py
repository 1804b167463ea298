"""The completions API, and the ways in which servers depart from it."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

from fgrpo.config.rollout import Sampling
from fgrpo.config.runtime import Server
from fgrpo.errors import InputError, JobError
from fgrpo.progress import Reporter
from fgrpo.sampling.sampler import SampleRequest
from fgrpo.sampling.server_client import Client, Refused

_KNOWN_SERVERS = (
    "The server must take token ids at /v1/completions. vLLM, SGLang and llama.cpp do; Ollama "
    "does not."
)


class Choice(NamedTuple):
    text: str
    tokens: list[int] | None
    stopped: bool
    logprobs: list[float]
    """One for each token, or a single NaN if the server sent none."""
    most_tokens: int | None
    """The most tokens that it can have, by the server's own account."""


class Completions:
    def __init__(self, server: Server, stop_ids: Collection[int], report: Reporter) -> None:
        self._server, self._stop_ids, self._report = server, sorted(stop_ids), report
        self.client, self._most = Client(server, report), server.samples
        self._extended, self._gives_ids = True, False
        self._model, self.source = self.client.find_model()

    def ask(self, request: SampleRequest, n: int, seed: int, sampling: Sampling) -> list[Choice]:
        """Draws up to n samples. What a server refuses is left out from then on."""
        n, refusal = min(n, self._most), None
        ways = [True, False] if self._extended and not sampling.top_k else [self._extended]
        for extended, size in ((way, size) for size in dict.fromkeys((n, 1)) for way in ways):
            body = self._body(request, size, seed, sampling, extended)
            try:
                choices = self._choices(self.client.call("completions", body))
            except Refused as error:
                refusal = refusal or error
                continue
            if size < n:
                self.ask_singly(f"refuses {n} samples a request")
            if self._extended and not extended:
                self._extended = False
                self._report.note("The server takes standard fields only, and its own stop tokens.")
            self._gives_ids |= extended and any(choice.tokens for choice in choices)
            return choices
        raise InputError(f"{refusal}\n{_KNOWN_SERVERS}")

    def ask_singly(self, because: str) -> None:
        before, self._most = self._most, 1
        if before > 1:
            self._report.note(
                f"Warning: the server {because}, so each now gets its own request. The server's "
                "`samples` setting says how many to ask for."
            )

    def _body(
        self, request: SampleRequest, n: int, seed: int, sampling: Sampling, extended: bool
    ) -> dict[str, Any]:
        # Every setting is sent, since vLLM fills omitted ones from the model's own config.
        body: dict[str, Any] = {"model": self._model, "prompt": request.prompt.tolist()}
        body |= {"n": n, "seed": seed, "temperature": sampling.temperature, "top_p": sampling.top_p}
        body |= {"max_tokens": sampling.max_new_tokens, "logprobs": 0}
        body |= {"presence_penalty": 0, "frequency_penalty": 0}
        if extended:
            body |= {"top_k": sampling.top_k or -1, "min_p": 0, "repetition_penalty": 1}
            body |= {"stop_token_ids": self._stop_ids, "return_token_ids": True}
            body |= {"skip_special_tokens": False}
            # A reply's text lacks the string that stopped it, and only token ids bring it back.
            if request.stop and self._gives_ids:
                body |= {"stop": request.stop.strings}
        return body

    def _choices(self, reply: Any) -> list[Choice]:
        if reply is None:
            return []
        try:
            # Most servers count all of a reply's tokens, and llama.cpp those of its first sample.
            used = (reply.get("usage") or {}).get("completion_tokens")
            return [
                _choice(choice, None if place else used)
                for place, choice in enumerate(reply["choices"])
                if choice.get("finish_reason") in ("stop", "length")
            ]
        except (LookupError, TypeError, ValueError, AttributeError):
            raise JobError(f"{self._server.url} does not answer as a completions API.") from None


def _choice(choice: Any, used: int | None) -> Choice:
    tokens = choice.get("token_ids") or None
    logprobs = list(map(float, (choice.get("logprobs") or {}).get("token_logprobs") or ()))
    count = len(tokens or logprobs) or used
    stopped = choice["finish_reason"] == "stop"
    return Choice(str(choice["text"]), tokens, stopped, logprobs or [math.nan], count)
