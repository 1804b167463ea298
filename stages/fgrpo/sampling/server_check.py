"""Whether a server holds a policy's weights: it must give its own samples their probabilities."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor

from fgrpo.config.rollout import Sampling
from fgrpo.config.runtime import Runtime, Server
from fgrpo.formats.problems import Prompt
from fgrpo.model.codec import load_codec
from fgrpo.model.loading import load_module
from fgrpo.model.shape import missing_weights, read_shape
from fgrpo.progress import Reporter
from fgrpo.sampling.completions import Completions
from fgrpo.sampling.sampler import SampleRequest
from fgrpo.seeds import sample_seeds

_PROMPTS, _SAMPLES, _TOKENS = 4, 16, 32
_ROUNDINGS = 2
"""A server may differ from float32 by so many times what bfloat16 arithmetic does."""

Drawn = list[tuple[list[int], list[int]]]
"""Prompts, each with a response."""


def why_unchecked(
    server: Server,
    folder: Path,
    problems: Sequence[Prompt],
    limit: int,
    runtime: Runtime,
    report: Reporter,
) -> str | None:
    """None if the server holds the weights in `folder`. `limit` is the longest response."""
    if missing_weights(folder):
        return "the weights are not on this machine"
    if 5 * read_shape(folder).parameters > psutil.virtual_memory().available:
        return "the weights do not fit this machine's memory"
    report.phase("Checking the server's weights")
    codec = load_codec(folder, runtime.trust_remote_code)
    prompts = sorted(codec.encode_prompts(problems), key=len)[:_PROMPTS]
    # At a temperature of 1, with no truncation, raw and processed log-probabilities are the same.
    api, plain = (
        Completions(server, codec.stop_ids, report),
        Sampling(max_new_tokens=min(limit, _TOKENS)),
    )
    drawn: Drawn = []
    stated: list[float] = []
    with api.client.session:
        for seed in range(_SAMPLES):
            prompt = prompts[seed % len(prompts)]
            for choice in api.ask(SampleRequest(prompt, sample_seeds(range(1), 0)), 1, seed, plain):
                if math.isnan(sum(choice.logprobs)):
                    return "it sends no log-probabilities"
                tokens = choice.tokens or codec.encode([choice.text])[0].tolist()
                length = min(len(tokens), len(choice.logprobs))  # text lacks the stop token
                drawn.append((prompt.tolist(), tokens[:length]))
                stated += choice.logprobs[:length]
    if not stated:
        return "it sent no tokens"
    module = load_module(folder, runtime, torch.float32)
    if (
        max(max(tokens, default=0) for _, tokens in drawn)
        >= module.get_input_embeddings().num_embeddings
    ):
        return "it has another vocabulary"
    exact = _logprobs(module, drawn)
    gap = (torch.tensor(stated) - exact).abs().mean().item()
    rounding = (_logprobs(_rounding_to_bfloat16(module), drawn) - exact).abs().mean().item()
    if gap <= _ROUNDINGS * rounding + 1e-4:
        return None
    return (
        f"its log-probabilities are {gap:.2g} a token from the policy's, where rounding explains "
        f"{rounding:.2g}, so it holds other or quantised weights"
    )


@torch.no_grad()
def _logprobs(module: Any, drawn: Drawn) -> Tensor:
    """The log-probability of each response token, by the model's own forward pass."""
    found = []
    for prompt, tokens in drawn:
        logits = module(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
        found.append(logits.log_softmax(-1)[range(len(tokens)), tokens])
    return torch.cat(found)


def _rounding_to_bfloat16(module: Any) -> Any:
    """Rounds the weights and each layer's output. Real bfloat16 is very slow on many CPUs."""

    def rounded(_layer: Any, _inputs: Any, output: Any) -> Any:
        exact = isinstance(output, Tensor) and output.dtype == torch.float32
        return output.bfloat16().float() if exact else output

    for parameter in module.parameters():
        parameter.data.copy_(parameter.data.bfloat16())
    for layer in module.modules():
        layer.register_forward_hook(rounded)
    return module
