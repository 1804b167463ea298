"""Sampling and grading a fixed set of problems."""

import json
from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from fgrpo.config.rollout import Sampling
from fgrpo.episodes.loop import EpisodeLoop
from fgrpo.formats.problems import Problem
from fgrpo.formats.transcripts import Transcript
from fgrpo.grading.grader import BLOCK, Grader
from fgrpo.grading.verdict import Attempt, Verdict
from fgrpo.model.sequences import Indices
from fgrpo.ranks import Ranks
from fgrpo.sampling.dealing import dealt, run_length
from fgrpo.sampling.engine import Engine
from fgrpo.sampling.sampler import Finished, Samples
from fgrpo.seeds import Seeds, group_seeds

_BATCHES_AT_ONCE = 8


class GradedSamples(NamedTuple):
    """Samples with their texts and verdicts, in the same order."""

    samples: Samples
    texts: list[str]
    verdicts: list[Verdict]


class GradedSampler:
    def __init__(
        self,
        engine: Engine,
        grader: Grader,
        problems: Sequence[Problem],
        sampling: Sampling,
        n: int,
        ranks: Ranks,
    ) -> None:
        self._engine, self._sampling, self._n, self.ranks = engine, sampling, n, ranks
        self.grader, self.problems = grader, problems
        self.prompts = engine.encode_prompts(problems, sampling.max_new_tokens)
        self._episodes = EpisodeLoop(engine, problems, grader)
        self._thread = ThreadPoolExecutor(1)
        self._attempts: dict[int, Attempt] = {}
        self._run = run_length(self.prompts, sampling.max_new_tokens, n) if ranks.size > 1 else n
        """The samples of a problem that go to one rank together."""
        self.tokens = 0
        """Those that the last `pass_at_1` sampled."""

    def answer(self, chosen: Sequence[int], seeds: Seeds, group: int = 0) -> GradedSamples:
        """n samples of each chosen problem. The ranks share the work, and each gets them all.

        A reward that takes groups gets `group` of a problem's samples at a time; by default all.
        """
        rank, size, run = self.ranks.rank, self.ranks.size, self._run
        own = np.repeat(chosen, self._n // run)[rank::size].tolist()
        requests = [
            self._engine.request(self.problems[i], self.prompts[i], part)
            for i, part in zip(own, seeds.reshape(-1, run)[rank::size], strict=True)
        ]
        stream: Iterable[Finished] = (
            self._episodes.stream(own, requests, self._sampling) if own else ()
        )
        if self.grader.takes_groups and run < self._n:  # so each rank grades whole groups
            places = dealt(seeds.size, run, rank, size)
            drawn = self.ranks.gather([Finished(places[k], samples) for k, samples in stream])
            every = Finished.in_order([part for parts in drawn for part in parts]).samples
            own, run = list(chosen[rank::size]), self._n
            places = dealt(seeds.size, run, rank, size)
            stream = [Finished(np.arange(len(places)), every.take(places))]
        graded = self.ranks.gather(self._graded(stream, own, run, group) if own else None)
        places = np.concatenate([dealt(seeds.size, run, one, size) for one in range(size)])
        return _in_order(list(filter(None, graded)), places)

    def _unanswered(self, chosen: Sequence[int]) -> list[Attempt]:
        """What the grader needs of each problem. It takes the chat template, so it is kept."""
        new = {i: self.problems[i] for i in chosen if i not in self._attempts}
        thinking = self._engine.codec.thinking(list(new.values())) if new else []
        for (i, problem), marks in zip(new.items(), thinking, strict=True):
            self._attempts[i] = Attempt.of(problem, marks)
            if self.grader.shaping:
                self._attempts[i] = self._attempts[i]._replace(prompt=json.dumps(problem.prompt))
        return [self._attempts[i] for i in chosen]

    def _graded(
        self, stream: Iterable[Finished], chosen: Sequence[int], n: int, group: int
    ) -> GradedSamples:
        """The n samples of each chosen problem. Those that finish are graded as the rest decode."""
        asked = self._unanswered(chosen)
        attempts: dict[int, Attempt] = {}
        verdicts: dict[int, Verdict] = {}
        waiting: deque[Finished] = deque()

        def grade() -> None:
            """Takes all parts that wait, so that a judge gets many calls at once."""
            if not waiting:
                return
            part = Finished.in_order([waiting.popleft() for _ in range(len(waiting))])
            ready, samples = part.numbers.tolist(), part.samples
            told: Sequence[Transcript | None] = samples.transcripts or [None for _ in ready]
            said = zip(self._engine.texts(samples), samples.stopped.tolist(), told, strict=True)
            attempts.update(
                {k: asked[k // n].answered(*one) for k, one in zip(ready, said, strict=True)}
            )
            if self.grader.shaping:
                for k, tokens in zip(ready, samples.tokens, strict=True):
                    attempts[k] = attempts[k]._replace(token_ids=tuple(tokens.tolist()))
            groups: list[Hashable] | None = None
            if self.grader.takes_groups:  # so a problem waits for its last sample
                spans = (range(i * n, (i + 1) * n) for i in {k // n for k in ready})
                ready = [k for span in spans if all(k in attempts for k in span) for k in span]
                groups = [(k // n, k % n // (group or n)) for k in ready]
            found = self.grader.grade([attempts[k] for k in ready], groups)
            verdicts.update(zip(ready, found, strict=True))

        parts, pending = [], []
        try:
            for part in stream:
                parts.append(part)
                waiting.append(part)
                pending.append(self._thread.submit(grade))
            for future in pending:
                future.result()
        finally:
            for future in pending:
                future.cancel()
        self.grader.require_health(finished=False)
        order, samples = sorted(attempts), Finished.in_order(parts).samples
        texts = [attempts[k].response for k in order]
        return GradedSamples(samples, texts, [verdicts[k] for k in order])

    def pass_at_1(self, *identity: str | int) -> float:
        """The share of correct samples over all problems. `identity` seeds them."""
        rows = _BATCHES_AT_ONCE * min(self.ranks.gather(self._engine.sampler.batch_rows))
        size, correct, self.tokens = self.ranks.size * max(1, rows // self._n), 0, 0
        for start in range(0, len(self.problems), size):
            chosen = range(len(self.problems))[start : start + size]
            found = self.answer(chosen, group_seeds(self._n, identity, chosen), BLOCK)
            correct += sum(verdict.correct for verdict in found.verdicts)
            self.tokens += int(found.samples.drawn_lengths.sum())
        self.grader.require_health(finished=True)
        return correct / (self._n * len(self.problems))


def _in_order(parts: Sequence[GradedSamples], places: Indices) -> GradedSamples:
    """Joins the ranks' parts, whose samples belong at these places."""
    if len(parts) == 1:
        return parts[0]
    order = places.argsort()
    texts = [text for part in parts for text in part.texts]
    verdicts = [verdict for part in parts for verdict in part.verdicts]
    samples, rows = Samples.join([part.samples for part in parts]).take(order), order.tolist()
    return GradedSamples(samples, [texts[i] for i in rows], [verdicts[i] for i in rows])
