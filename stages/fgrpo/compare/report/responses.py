"""A few stored responses, so that a reader can see what the scores are made of."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from fgrpo.compare.build import Compared
from fgrpo.compare.study import Evaluation
from fgrpo.files import files_under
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


def examples(compared: Compared) -> Iterator[Example]:
    """The problems on which the runs differ most, with each run's first sample."""
    _, study, records = compared
    for b in study.benchmarks:
        stored = {
            run: evaluation
            for run in study.tested
            for evaluation in [e for e in records[run].evaluations if e.benchmark == b.name][:1]
            # Samples are large, and may have been left out of a `dvc pull`.
            if evaluation.rollouts.exists() and (evaluation.problems / PROMPTS).exists()
        }
        if not stored:
            continue
        rates = {run: b.scores(run, 1).mean(axis=0) for run in stored}
        order = np.argsort(-np.ptp(list(rates.values()), axis=0), kind="stable")
        chosen = {b.problems[i].problem_id: i for i in order[: max(1, 3 // len(study.benchmarks))]}
        prompts = read_prompts(next(iter(stored.values())).problems / PROMPTS)
        texts = {prompt.problem_id: prompt.text for prompt in prompts}
        first = {
            run: _first_samples(evaluation, list(chosen)) for run, evaluation in stored.items()
        }
        for problem, i in chosen.items():
            responses = [Response(run, rates[run][i], *first[run][problem]) for run in stored]
            yield Example(b.name, problem, _shortened(texts[problem]), responses)


def _first_samples(evaluation: Evaluation, problems: list[str]) -> dict[str, tuple[str, str]]:
    samples, verdicts = (
        pl.scan_parquet(files_under(folder), glob=False).filter(
            pl.col("problem_id").is_in(problems), sample=0
        )
        for folder in (evaluation.rollouts, evaluation.verdicts)
    )
    found = {}
    for row in samples.join(verdicts, on=["problem_id", "sample"]).collect().iter_rows(named=True):
        wrong = "cut off" if row["finish_reason"] == "length" else "wrong"
        verdict = wrong if row["status"] == "graded" else row["status"]
        found[row["problem_id"]] = "correct" if row["correct"] else verdict, _shortened(row["text"])
    return found


def _shortened(text: str) -> str:
    """The answer is at the end, so the middle goes."""
    half, left_out = _LONGEST_TEXT // 2, len(text) - _LONGEST_TEXT
    return f"{text[:half]}\n[{left_out:,} characters]\n{text[-half:]}" if left_out > 0 else text
