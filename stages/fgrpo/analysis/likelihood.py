"""How likely a model finds given responses."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from fgrpo.config.runtime import Runtime
from fgrpo.errors import JobError
from fgrpo.formats.problems import Prompt
from fgrpo.model.codec import load_codec
from fgrpo.model.loading import load_model
from fgrpo.model.scoring import response_logprobs
from fgrpo.model.sequences import PASS_TOKENS, Episode, micro_batches
from fgrpo.progress import Reporter
from fgrpo.sampling.sampler import NOT_FINITE


class Scorer:
    def __init__(
        self, folder: Path, problems: Sequence[Prompt], runtime: Runtime, report: Reporter
    ) -> None:
        self.lm = load_model(folder, runtime, report)
        self._budget = runtime.micro_batch_tokens or PASS_TOKENS
        prompts = load_codec(folder, runtime.trust_remote_code).encode_prompts(problems)
        self._prompts = {p.problem_id: ids for p, ids in zip(problems, prompts, strict=True)}

    def nll(self, samples: pl.DataFrame) -> NDArray[np.float64]:
        """Of each row's `token_ids` after its `problem_id`: nats a token, at temperature 1."""
        episodes = [
            Episode(self._prompts[problem], ids.to_numpy())
            for problem, ids in zip(samples["problem_id"], samples["token_ids"], strict=True)
        ]
        values = np.empty(len(episodes))
        for part in micro_batches(episodes, self._budget, self.lm.shares_prompt):
            with torch.no_grad():
                logprobs = response_logprobs(self.lm, episodes[part], 1.0).double().cpu()
            pieces = logprobs.split([len(episode.response) for episode in episodes[part]])
            values[part] = [-piece.mean().item() for piece in pieces]
        if not np.isfinite(values).all():
            raise JobError(NOT_FINITE)
        return values
