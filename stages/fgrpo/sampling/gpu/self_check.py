"""Holding the kernels to the stock model, before any sample is kept."""

import numpy as np
import torch
from torch import Tensor

from fgrpo.config.rollout import Sampling
from fgrpo.errors import JobError
from fgrpo.model.own_forward import stock_attention
from fgrpo.model.scoring import MAX_LOGPROB_GAP
from fgrpo.model.sequences import Tokens
from fgrpo.sampling.gpu.sampler import TritonSampler
from fgrpo.sampling.sampler import SampleRequest
from fgrpo.seeds import sample_seeds

TEXT = (
    "A ferry leaves the harbour every 40 minutes from six in the morning, and the crossing takes "
    "25 minutes. A cyclist reaches the harbour at a quarter past nine, takes the next ferry, and "
    "then rides 18 kilometres at 24 kilometres an hour. When does she arrive? Let us work it out "
    "step by step. First, the ferries leave at"
)
_PROMPT_TOKENS = (70, 30)
"""More than a page, and less."""
_COMPARED_SAMPLES = 8


def check(sampler: TritonSampler, text: Tokens, sampling: Sampling) -> None:
    """`text` is `TEXT`, encoded. `sampling` says whether top-k and top-p will be used."""
    module, on_gpu = sampler.module, sampler.module.device.type != "cpu"
    tokens = 32 if on_gpu else 4  # the interpreter is slow
    room = module.config.max_position_embeddings - tokens
    prompts = [np.resize(text, min(room, length)) for length in _PROMPT_TOKENS]

    def scored(busy: int, settings: Sampling) -> tuple[Tensor, Tensor, Tensor]:
        """The sampler's log-probabilities; the stock model's; and the stock model's highest."""
        n = max(-(-busy // 2), _COMPARED_SAMPLES // 2 if on_gpu else 1)
        requests = [SampleRequest(p, sample_seeds(range(n), "check", len(p))) for p in prompts]
        places = np.unique(np.linspace(0, 2 * n - 1, _COMPARED_SAMPLES, dtype=int))
        samples, rows = sampler.sample(requests, settings).take(places), []
        sampler.sleep()
        for place, response in zip(places, samples.tokens, strict=True):
            ids = torch.as_tensor(np.r_[prompts[place // n], response[:-1]], device=module.device)
            with torch.no_grad(), stock_attention(module.config):
                logits = module(ids[None].long(), use_cache=False).logits[0, -len(response) :]
            rows.append(logits.float().log_softmax(-1).cpu())
        stock, drawn = torch.cat(rows), torch.as_tensor(np.concatenate(samples.tokens)).long()
        picked = stock.gather(1, drawn[:, None])[:, 0]
        return torch.as_tensor(samples.token_logprobs), picked, stock.amax(1)

    # The fewest rows that take each build of the attention kernel, so that none is built later.
    sizes = range(sampler.batch_rows if on_gpu else 2, 0, -1)
    gaps = []
    for rows in {sampler.runner.kernel_variant(rows): rows for rows in sizes}.values():
        ours, stock, _ = scored(rows, Sampling(max_new_tokens=tokens))
        gaps.append((ours - stock).abs().mean())
    if sampling.top_k or sampling.top_p < 1:  # cut this hard, only the likeliest token is left
        _, stock, best = scored(1, Sampling(max_new_tokens=1, top_k=2, top_p=1e-6))
        gaps.append((best - stock).mean())
    gap = torch.stack(gaps).max().item()
    if not gap <= (limit := MAX_LOGPROB_GAP[module.dtype]):
        raise JobError(
            f"its log-probabilities are {gap:.3g} nats a token from the stock model's, over the "
            f"limit of {limit:g}"
        )
