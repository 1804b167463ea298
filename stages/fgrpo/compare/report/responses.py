"""A few stored responses, so that a reader can see what the scores are made of."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from fgrpo.compare.study import Evaluation, Study
from fgrpo.formats.graded import VERDICT, scan_graded
from fgrpo.formats.problems import PROMPTS, read_prompts

_LONGEST_TEXT = 1500


class Response(NamedTuple):
    run: str
    rate: float
    """The run's pass@1 on this problem."""
    verdict: str
    text: str


class Example(NamedTuple):
    benchmark: str
    problem_id: str
    prompt: str
    responses: list[Response]


def examples(study: Study) -> Iterator[Example]:
    """The problems on which the runs differ most, with each run's first sample."""
    for b in study.benchmarks:
        stored = {
            run: evaluation
            for run in study.tested
            for evaluation in [e for e in study.records[run].evaluations if e.benchmark == b.name][
                :1
            ]
            # Samples are large, and may have been left out of a `dvc pull`.
            if evaluation.rollouts.exists() and (evaluation.problems / PROMPTS).exists()
        }
        if not stored:
            continue
        rates = {run: b.by_problem(run, 1) for run in stored}
        order = np.argsort(-np.ptp(list(rates.values()), axis=0), kind="stable")
        chosen = {b.problems[i].problem_id: i for i in order[: max(1, 3 // len(study.benchmarks))]}
        prompts = read_prompts(next(iter(stored.values())).problems / PROMPTS)
        texts = {prompt.problem_id: prompt.text for prompt in prompts}
        first = {run: _first_samples(stored[run], list(chosen)) for run in stored}
        for problem, i in chosen.items():
            responses = [Response(run, rates[run][i], *first[run][problem]) for run in stored]
            yield Example(b.name, problem, _shortened(texts[problem]), responses)


def _first_samples(evaluation: Evaluation, problems: list[str]) -> dict[str, tuple[str, str]]:
    graded = scan_graded(evaluation.rollouts, evaluation.graded)
    first = graded.filter(pl.col("problem_id").is_in(problems), sample=0)
    rows = first.select("problem_id", "text", verdict=VERDICT).collect().rows()
    return {problem: (verdict, _shortened(text)) for problem, text, verdict in rows}


def _shortened(text: str) -> str:
    """The answer is at the end, so the middle goes."""
    half, left_out = _LONGEST_TEXT // 2, len(text) - _LONGEST_TEXT
    return f"{text[:half]}\n[{left_out:,} characters]\n{text[-half:]}" if left_out > 0 else text
