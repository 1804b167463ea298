"""The drift stage: how far training has raised the NLL of the start model's rare solutions."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from fgrpo.config.runtime import Runtime
from fgrpo.errors import JobError
from fgrpo.files import to_json, write_text
from fgrpo.formats.problems import Prompt, read_prompts, read_table
from fgrpo.jobs.specs import DriftSpec
from fgrpo.jobs.specs.job import Details, Job
from fgrpo.model.codec import load_codec
from fgrpo.model.loading import load_model
from fgrpo.model.scoring import response_logprobs
from fgrpo.model.sequences import PASS_TOKENS, Episode, micro_batches
from fgrpo.model.source import locate
from fgrpo.progress import Reporter
from fgrpo.sampling.sampler import NOT_FINITE

RARE = "rare.parquet"


def run(spec: DriftSpec, job: Job) -> Details:
    rare = read_table(job.input("rare") / RARE)
    asked = set(rare["problem_id"])
    figures: dict[str, float | None] = dict.fromkeys(("drift", "start_nll", "nll"))
    details: Details = {}
    if asked:
        problems = [p for p in read_prompts(job.input("prompts")) if p.problem_id in asked]
        scorer = Scorer(locate(job.input("weights"), job.root), problems, job.runtime, job.report)
        before, after = float(np.mean(rare["nll"].to_numpy())), float(scorer.nll(rare).mean())
        figures = {"drift": after - before, "start_nll": before, "nll": after}
        details = scorer.lm.describe() | {"tokens": rare["token_ids"].list.len().sum()}
    else:
        job.report.note(f"The start model solved nothing in {spec.data}, so there is no drift.")
    sizes = {"rare": len(rare), "distinct": rare.n_unique(["problem_id", "text"])}
    metrics = {"data": spec.data} | figures | sizes | {"problems": len(asked)}
    write_text(job.output("metrics"), to_json(metrics))
    return details


class Scorer:
    def __init__(
        self, folder: Path, problems: Sequence[Prompt], runtime: Runtime, report: Reporter
    ) -> None:
        self.lm = load_model(folder, runtime, report)
        self._budget = runtime.micro_batch_tokens or PASS_TOKENS
        prompts = load_codec(folder, runtime.trust_remote_code).encode_prompts(problems)
        self._prompts = {p.problem_id: ids for p, ids in zip(problems, prompts, strict=True)}

    def nll(self, samples: pl.DataFrame) -> NDArray[np.float64]:
        """The negative log-likelihood of each row's response, in nats a token at temperature 1."""
        masks = samples["drawn"] if "drawn" in samples else [None] * len(samples)
        episodes = [
            Episode(
                self._prompts[key], ids.to_numpy(), None, None if mask is None else mask.to_numpy()
            )
            for key, ids, mask in zip(
                samples["problem_id"], samples["token_ids"], masks, strict=True
            )
        ]
        values = np.empty(len(episodes))
        for part in micro_batches(episodes, self._budget, self.lm.shares_prompt):
            with torch.no_grad():
                logprobs = response_logprobs(self.lm, episodes[part], 1.0).double().cpu()
            pieces = logprobs.split([len(episode.targets) for episode in episodes[part]])
            values[part] = [-piece.mean().item() for piece in pieces]
        if not np.isfinite(values).all():
            raise JobError(NOT_FINITE)
        return values
