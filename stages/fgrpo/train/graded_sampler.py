"""Sampling and grading a fixed set of problems."""

import json
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from fgrpo.config.rollout import Sampling
from fgrpo.formats.problems import Problem
from fgrpo.grading.grader import BLOCK, Grader
from fgrpo.grading.verdict import Attempt, Verdict
from fgrpo.ranks import Ranks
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
        self._thread = ThreadPoolExecutor(1)

    def answer(self, chosen: Sequence[int], seeds: Seeds, group: int = 0) -> GradedSamples:
        """n samples of each chosen problem. Those that finish are graded while the rest decode.

        A reward that takes groups gets `group` of a problem's samples at a time; by default all.
        """
        requests = [
            self._engine.request(self.problems[i], self.prompts[i], own)
            for i, own in zip(chosen, seeds, strict=True)
        ]
        problems, n = [self.problems[i] for i in chosen], self._n
        asked = list(map(Attempt.of, problems, self._engine.codec.thinking(problems)))
        if self.grader.shaping:
            pairs = zip(asked, problems, strict=True)
            asked = [a._replace(prompt=json.dumps(p.prompt)) for a, p in pairs]
        attempts: dict[int, Attempt] = {}
        verdicts: dict[int, Verdict] = {}

        def grade(part: Finished) -> None:
            ready, samples = part.numbers.tolist(), part.samples
            rows = zip(ready, self._engine.texts(samples), samples.stopped.tolist(), strict=True)
            attempts.update({k: asked[k // n].answered(text, end) for k, text, end in rows})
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
            for part in self._engine.sampler.stream(requests, self._sampling):
                parts.append(part)
                pending.append(self._thread.submit(grade, part))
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
        """pass@1 over all problems, which the ranks divide. `identity` seeds the samples."""
        own = range(len(self.problems))[self.ranks.share(len(self.problems))]
        size = _BATCHES_AT_ONCE * max(1, self._engine.sampler.batch_rows // self._n)
        correct = 0
        for start in range(0, len(own), size):
            chosen = own[start : start + size]
            verdicts = self.answer(chosen, group_seeds(self._n, identity, chosen), BLOCK).verdicts
            correct += sum(verdict.correct for verdict in verdicts)
        self.grader.require_health(finished=True)
        return sum(self.ranks.gather(correct)) / (self._n * len(self.problems))
