"""Sampling and grading a fixed set of problems."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from fgrpo.config.rollout import Sampling
from fgrpo.formats.problems import Problem
from fgrpo.grading.grader import Grader
from fgrpo.grading.verdict import Attempt, Verdict
from fgrpo.ranks import Ranks
from fgrpo.sampling.engine import Engine
from fgrpo.sampling.sampler import SampleRequest, Samples
from fgrpo.seeds import Seeds, sample_seeds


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

    def answer(self, chosen: Sequence[int], seeds: Sequence[Seeds]) -> GradedSamples:
        """n samples of each chosen problem, in this process."""
        requests = [
            SampleRequest(self.prompts[i], own) for i, own in zip(chosen, seeds, strict=True)
        ]
        samples = self._engine.sampler.sample(requests, self._sampling)
        texts = self._engine.codec.decode(samples.tokens)
        problems = [self.problems[i] for i in chosen]
        golds = [(p.problem_id, p.task, p.answer, json.dumps(p.metadata)) for p in problems]
        attempts = [
            Attempt(*golds[row // self._n], text, stopped)
            for row, (text, stopped) in enumerate(zip(texts, samples.stopped.tolist(), strict=True))
        ]
        verdicts = self.grader.grade(attempts)
        self.grader.require_health(finished=False)
        return GradedSamples(samples, texts, verdicts)

    def pass_at_1(self, *identity: str | int) -> float:
        """Over all problems, which the ranks divide. `identity` seeds the samples."""
        own = range(len(self.problems))[self.ranks.share(len(self.problems))]
        size, correct = max(1, self._engine.sampler.batch_rows // self._n), 0
        for start in range(0, len(own), size):
            chosen = own[start : start + size]
            seeds = [sample_seeds(range(self._n), *identity, i) for i in chosen]
            correct += sum(verdict.correct for verdict in self.answer(chosen, seeds).verdicts)
        self.grader.require_health(finished=True)
        return sum(self.ranks.gather(correct)) / (self._n * len(self.problems))
