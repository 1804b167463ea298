"""The one loop that makes episodes, for training and for rollouts.

The sampler draws a turn, the environment answers it, and the answer's ids are appended. A problem
with no tools and no environment has a single turn.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cache, partial

import numpy as np

from fgrpo.config.rollout import Sampling
from fgrpo.episodes.environments import Action
from fgrpo.episodes.pool import EnvironmentPool, EpisodeError, Session
from fgrpo.episodes.tool_calls import Reader, call_reader
from fgrpo.formats.problems import Chat, Prompt
from fgrpo.formats.transcripts import Transcript
from fgrpo.grading.grader import Grader
from fgrpo.model.sequences import Tokens
from fgrpo.model.turns import TurnFormat
from fgrpo.sampling.engine import Engine
from fgrpo.sampling.sampler import Finished, SampleRequest
from fgrpo.tasks.thinking import Thinking, reply_of

_SHOWN = 2000
"""Characters that a transcript keeps of an observation which the model never saw."""


class EpisodeLoop:
    def __init__(self, engine: Engine, problems: Sequence[Prompt], grader: Grader) -> None:
        """The problems' tools and environment run under the grader's limits, and end with it."""
        self._engine, self._problems = engine, problems
        self._pool: EnvironmentPool | None = None
        if setup := problems[0].setup:
            self._format = TurnFormat(codec := engine.codec)
            self._thinking = cache(lambda i: codec.thinking([problems[i]])[0])
            self._read_calls = None if setup.takes_text else call_reader(codec, problems[0])
            size = grader.runtime.environment_workers
            pool = EnvironmentPool(setup, grader.settings, grader.root, size)
            self._pool = grader.closing.enter_context(pool)

    def stream(
        self, chosen: Sequence[int], requests: Sequence[SampleRequest], sampling: Sampling
    ) -> Iterator[Finished]:
        """Episodes as they finish. `chosen` has the place of each request's problem."""
        if not (pool := self._pool):
            yield from self._engine.sampler.stream(requests, sampling)
            return
        owners = np.repeat(chosen, [len(request.seeds) for request in requests])
        going: dict[int, _Dialogue] = {}

        def dialogue(number: int) -> _Dialogue:
            if number not in going:
                problem = self._problems[place := int(owners[number])]
                assert problem.setup
                observe = partial(self._format.observation, problem)
                going[number] = _Dialogue(
                    problem, Session(pool, problem.setup), observe, self._thinking(place)
                )
            return going[number]

        def reply(number: int, turn: Tokens) -> Future[Tokens | None]:
            return dialogue(number).answer(*self._read(turn, self._read_calls), int(turn[-1]))

        for numbers, samples in self._engine.sampler.converse(requests, sampling, reply):
            ended = [dialogue(number) for number in numbers.tolist()]
            closing = []
            for row in np.flatnonzero(~samples.stopped).tolist():
                rest = samples.episode(row, requests[0].prompt).targets[ended[row].drawn :]
                text = self._engine.codec.decode([rest])[0] if len(rest) else None
                closing.append(ended[row].cut_off(text))
            for future in closing:
                future.result()
            texts, told = zip(*(going.pop(n).result() for n in numbers.tolist()), strict=True)
            yield Finished(numbers, replace(samples, texts=list(texts), transcripts=list(told)))

    def _read(self, turn: Tokens, read_calls: Reader | None) -> tuple[str, Action, int]:
        """A turn's text, its tool calls if it acts by those, and its length."""
        codec = self._engine.codec
        calls = read_calls(codec.spell([turn.tolist()])[0]) if read_calls else None
        return codec.decode([turn])[0], calls, len(turn)


class _Dialogue:
    """One episode while it goes on."""

    def __init__(
        self,
        problem: Prompt,
        session: Session,
        observe: Callable[[int, Chat], Tokens],
        thinking: Thinking,
    ) -> None:
        assert problem.setup
        self._setup, self._session, self._observe = problem.setup, session, observe
        self._thinking, self._messages, self._final = thinking, list[dict[str, object]](), ""
        self._told = Transcript("", 0)
        self.drawn = 0
        """The tokens of the turns that have ended."""

    def answer(
        self, text: str, calls: Action, length: int, last_token: int
    ) -> Future[Tokens | None]:
        """The ids that follow this turn, or None if it was the last."""
        self.drawn += length
        self._say(text)
        last = self._told.turns == self._setup.max_turns
        if isinstance(calls, list) and calls:
            made = [{"type": "function", "function": call} for call in calls if "name" in call]
            self._messages[-1]["tool_calls"], self._final = made, ""  # it is no final reply
            self._told = self._told._replace(tool_calls=self._told.tool_calls + len(calls))
        if not self._setup.environment and (last or not calls):
            return _ready()
        action = reply_of(text, self._thinking) if calls is None else calls
        return self._session.submit(lambda: self._step(action, last, last_token))

    def cut_off(self, text: str | None) -> Future[Tokens | None]:
        """Ends an episode that ran out of tokens: in a turn with this text, or before one."""
        if text is not None:
            self._say(text)
        else:
            self._final = ""
            self._messages[-1]["content"] = str(self._messages[-1]["content"])[:_SHOWN]
        if not self._setup.environment:
            return _ready()
        return self._session.submit(lambda: self._step(None, True, 0))

    def result(self) -> tuple[str, Transcript]:
        """The final reply, and the transcript."""
        return self._final, self._told._replace(messages=json.dumps(self._messages))

    def _say(self, text: str) -> None:
        self._final, self._told = text, self._told._replace(turns=self._told.turns + 1)
        self._messages.append({"role": "assistant", "content": text})

    def _step(self, action: Action, last: bool, last_token: int) -> Tokens | None:
        try:
            step = self._session.step(action, last)
        except EpisodeError as error:
            self._told = self._told._replace(
                reward=None, status="timeout" if error.timed_out else "error", failure=str(error)
            )
            return None
        errors = self._told.tool_errors + step.tool_errors
        self._told = self._told._replace(reward=step.reward, tool_errors=errors)
        self._messages += [
            m | {"content": m["content"][: _SHOWN if step.done else None]} for m in step.messages
        ]
        return None if step.done else self._observe(last_token, step.messages)


def _ready() -> Future[Tokens | None]:
    future: Future[Tokens | None] = Future()
    future.set_result(None)
    return future
