"""Sampling and grading a fixed set of problems."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from fgrpo.config.rollout import Sampling
from fgrpo.formats.problems import Problem
from fgrpo.grading.grader import Grader
from fgrpo.grading.verdict import Attempt, Verdict
from fgrpo.ranks import Ranks
from fgrpo.sampling.engine import Engine
from fgrpo.sampling.sampler import Finished, Samples
from fgrpo.seeds import Seeds, group_seeds

_BATCHES_AT_ONCE = 8


class GradedSamples(NamedTuple):
    """One entry a sample."""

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

    def answer(self, chosen: Sequence[int], seeds: Seeds) -> GradedSamples:
        """n samples of each chosen problem. Those that finish are graded while the rest decode."""
        requests = [
            self._engine.request(self.problems[i], self.prompts[i], own)
            for i, own in zip(chosen, seeds, strict=True)
        ]
        problems = [self.problems[i] for i in chosen]
        asked = list(map(Attempt.of, problems, self._engine.codec.thinking(problems)))

        def grade(part: Finished) -> tuple[list[str], list[Verdict]]:
            texts = self._engine.texts(part.samples)
            owners: list[int] = (part.numbers // self._n).tolist()
            rows = zip(owners, texts, part.samples.stopped.tolist(), strict=True)
            attempts = [asked[i].answered(text, stopped) for i, text, stopped in rows]
            if self.grader.shaping:
                prompts = {i: json.dumps(problems[i].prompt) for i in set(owners)}
                for row, (i, tokens) in enumerate(zip(owners, part.samples.tokens, strict=True)):
                    ids = tuple(tokens.tolist())
                    attempts[row] = attempts[row]._replace(prompt=prompts[i], token_ids=ids)
            return texts, self.grader.grade(attempts)

        parts, pending = [], []
        try:
            for part in self._engine.sampler.stream(requests, self._sampling):
                parts.append(part)
                pending.append(self._thread.submit(grade, part))
            graded = [future.result() for future in pending]
        finally:
            for future in pending:
                future.cancel()
        self.grader.require_health(finished=False)
        order = np.concatenate([part.numbers for part in parts]).argsort().tolist()
        texts = [text for part, _ in graded for text in part]
        verdicts = [verdict for _, part in graded for verdict in part]
        samples = Finished.in_order(parts).samples
        return GradedSamples(samples, [texts[i] for i in order], [verdicts[i] for i in order])

    def pass_at_1(self, *identity: str | int) -> float:
        """Over all problems, which the ranks divide. `identity` seeds the samples."""
        own = range(len(self.problems))[self.ranks.share(len(self.problems))]
        size = _BATCHES_AT_ONCE * max(1, self._engine.sampler.batch_rows // self._n)
        correct = 0
        for start in range(0, len(own), size):
            chosen = own[start : start + size]
            verdicts = self.answer(chosen, group_seeds(self._n, identity, chosen)).verdicts
            correct += sum(verdict.correct for verdict in verdicts)
        self.grader.require_health(finished=True)
        return sum(self.ranks.gather(correct)) / (self._n * len(self.problems))
