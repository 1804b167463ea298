"""The chat completions API, which needs no tokenizer, and the ways in which servers differ."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

from fgrpo.config.rollout import Sampling
from fgrpo.config.runtime import Server
from fgrpo.errors import InputError, JobError, without_key
from fgrpo.formats.problems import Prompt
from fgrpo.formats.samples.messages import finish_reason, last_turn
from fgrpo.progress import Reporter
from fgrpo.sampling.server_client import Client, Refused

_ENDED = ("stop", "length", "eos", "eos_token", "end_turn", "tool_calls", "content_filter")
_NEUTRAL = {"temperature": 1, "top_p": 1, "presence_penalty": 0, "frequency_penalty": 0}
_VLLM_NEUTRAL = {"top_k": -1, "min_p": 0, "repetition_penalty": 1}
_FORMS = list(
    product(
        [(), (*_VLLM_NEUTRAL,), (*_VLLM_NEUTRAL, *_NEUTRAL, "seed")],
        ["max_tokens", "max_completion_tokens"],
    )
)
"""The requests to try in turn: the fields that may be left out, and the limit's name."""
_PROBE_SAMPLES, _PROBE_TOKENS = 8, 32
_Said = tuple[str, str, str]
"""A choice's thinking, its reply, and why it ended."""


class Response(NamedTuple):
    text: str
    stopped: bool
    tokens: int
    """Its share of the tokens that the server reports for the request, or 0."""


def require_chats(problems: Sequence[Prompt]) -> None:
    """Refuses prompts that a server would silently put to the model in another way."""
    for problem in problems:
        if problem.setup:
            cause = "has tools or an environment"
        elif not problem.chat:
            cause = "is raw text (chat: false)"
        elif problem.prompt[-1]["role"] == "assistant":
            cause = "ends with the start of a reply"
        else:
            continue
        raise InputError(
            f"Problem {problem.problem_id} {cause}, which a chat server cannot take. Send token "
            "ids: give the model's files with --model, or leave out the server's `chat`."
        )


class ChatCompletions:
    def __init__(self, server: Server, sampling: Sampling, report: Reporter) -> None:
        self._server, self._sampling, self._report = server, sampling, report
        self.client, self._form = Client(server, report), 0
        self.model = server.model or self.client.find_model()[0]
        self.most = server.samples
        """The most samples that a request is known to give."""
        self.last_fault = ""
        """Why a reply last lacked a sample."""

    def probe(self, problem: Prompt) -> None:
        """Asks singly from now on, unless a few short samples of one request differ.

        Some servers give them all one seed. None is kept, since this test would bias them.
        """
        if self.most > 1:
            limit = min(_PROBE_TOKENS, self._sampling.max_new_tokens)
            said, _ = self._request(problem, min(self.most, _PROBE_SAMPLES), 0, limit)
            self.most = self.most if len(set(said)) > 1 else 1

    def ask(self, problem: Prompt, n: int, seed: int) -> list[Response]:
        """Draws up to n samples in one request."""
        limit, found = self._sampling.max_new_tokens, []
        said, used = self._request(problem, min(n, self.most), seed, limit)
        total = sum(len(thinking + reply) for thinking, reply, _ in said) or 1
        for place, (thinking, reply, reason) in enumerate(said):
            if reason not in _ENDED:
                self.last_fault = f"the finish_reason {without_key(reason)[:80]}"
                continue
            tokens = round(used * len(thinking + reply) / total) if len(said) > 1 else used
            # Stop strings are not sent, since a reply would come back without the string.
            ends = [reply.index(stop) + len(stop) for stop in problem.stop if stop in reply]
            stopped, reply = bool(ends) or reason != "length", reply[: min(ends, default=None)]
            # Some servers count only the first sample, and some count a few tokens less.
            if not (stopped or place) and 0 < used < 0.9 * limit:
                raise InputError(
                    f"The server cut a response off after {used:,} tokens, though max_new_tokens "
                    f"is {limit:,}. Raise its context or its cap, or lower that."
                )
            if thinking:
                reply = f"<think>{thinking}" + (f"</think>{reply}" if reply or stopped else "")
            found.append(Response(reply.encode(errors="replace").decode(), stopped, tokens))
        return found

    def _request(self, problem: Prompt, n: int, seed: int, limit: int) -> tuple[list[_Said], int]:
        """A reply's choices and tokens. What a server refuses is left out from then on."""
        refusal = None
        for form, size in product(range(self._form, len(_FORMS)), dict.fromkeys((n, 1))):
            body = self._body(problem, size, seed, _FORMS[form][0]) | {_FORMS[form][1]: limit}
            try:
                reply = self.client.call("chat/completions", body)
            except Refused as error:
                refusal = refusal or error
                continue
            choices = reply.get("choices") if isinstance(reply, dict) else None
            if not choices or not isinstance(choices, list):
                self.last_fault = without_key(str(reply or "a reply that is no JSON"))[:500]
                return [], 0
            if len(choices) < n:
                self.most = min(self.most, len(choices))
            before, self._form = self._form, max(self._form, form)
            if (left_out := _FORMS[self._form][0]) != _FORMS[before][0]:
                self._report.note(f"The server chooses its own {', '.join(left_out)}, unless set.")
            try:
                return list(map(_said, choices[:n])), _generated(reply.get("usage") or {})
            except (LookupError, TypeError, AttributeError):
                raise JobError(f"{self._server.url} does not answer as a chat API.") from None
        raise InputError(f"Problem {problem.problem_id}: {refusal}")

    def _body(self, problem: Prompt, n: int, seed: int, optional: Sequence[str]) -> dict[str, Any]:
        # Neutral values are sent too, since vLLM fills omitted ones from the model's own config.
        neutral: dict[str, Any] = _NEUTRAL | _VLLM_NEUTRAL | {"seed": seed}
        body = neutral | self._sampling.model_dump(include={*neutral} - {"seed"}, exclude_none=True)
        body = {k: v for k, v in body.items() if k not in optional or v != neutral[k]}
        body |= {"model": self.model, "messages": problem.prompt}
        body |= {"n": n} if n > 1 else {}
        body |= {"chat_template_kwargs": problem.template} if problem.template else {}
        return body | self._server.options


def _said(choice: dict[str, Any]) -> _Said:
    message = choice["message"]
    thinking = message.get("reasoning_content") or message.get("reasoning") or ""
    reply = last_turn([message]) or message.get("refusal") or ""
    return str(thinking), str(reply), finish_reason(choice.get("finish_reason"))


def _generated(usage: dict[str, Any]) -> int:
    """Some servers leave the thinking out of `completion_tokens`, but not out of the total."""
    total, prompt, own = (
        usage.get(f"{of}_tokens") or 0 for of in ("total", "prompt", "completion")
    )
    return int(max(own, total - prompt if prompt else 0))
