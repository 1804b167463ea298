"""The fast path against each architecture's stock forward pass."""

import copy

import numpy as np
import pytest
import torch
from transformers import LlamaForCausalLM

from architectures import DENSE, HYBRID, MOE, fast_and_stock, stock_model
from fgrpo.config.rollout import Sampling
from fgrpo.model import attention, mixers, packing
from fgrpo.model.language_model import LanguageModel
from fgrpo.model.lora import Adapters
from fgrpo.model.scoring import response_logprobs
from fgrpo.model.sequences import Episode
from fgrpo.model.sharding import allow_recomputing
from fgrpo.sampling.sampler import SampleRequest
from fgrpo.sampling.torch_sampler import TorchSampler
from fgrpo.seeds import sample_seeds
from groups import make_groups
from tiny_models import assert_same_samples, count_tokens, plain_logprobs, tokens

ONE_OF_EACH = [DENSE[0], MOE[0], HYBRID[0]]
ALL = [
    name if name in ONE_OF_EACH else pytest.param(name, marks=pytest.mark.full)
    for name in DENSE + MOE + HYBRID
]
EPISODES = [episode for group in make_groups(longest=12) for episode, _ in group]


def assert_same_gradient(lm, stock, episodes=EPISODES):
    assert lm.obstacle is None
    ours = response_logprobs(lm, episodes, 0.7)
    theirs = torch.cat(plain_logprobs(stock, episodes, 0.7))
    torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=0)
    weights, gradients = torch.randn(len(ours)), []
    for logp, module in ((ours, lm.module), (theirs, stock)):
        trained = [p for p in module.parameters() if p.requires_grad]
        found = torch.autograd.grad(logp @ weights, trained, materialize_grads=True)
        gradients.append(torch.cat([gradient.flatten() for gradient in found]))
    # A mixer's chunks start elsewhere after a fork, and these small ones amplify that rounding.
    limit = 1e-3 if lm.is_hybrid else 1e-4
    assert (gradients[0] - gradients[1]).norm() < limit * gradients[1].norm()


def assert_same_draws(lm, stock):
    rng, sampling = np.random.default_rng(0), Sampling(temperature=1.5, max_new_tokens=9)
    requests = [SampleRequest(tokens(rng, n), sample_seeds(range(4), n)) for n in (8, 1, 3)]
    plain = LanguageModel(stock, share_prompt=False)
    assert_same_samples(*(TorchSampler(m, [0], 64).sample(requests, sampling) for m in (lm, plain)))


@pytest.mark.parametrize("architecture", ALL)
def test_log_probabilities_gradients_and_samples(architecture, monkeypatch):
    lm, stock = fast_and_stock(architecture)
    assert lm.is_hybrid == (architecture in HYBRID)
    assert_same_gradient(lm, stock)
    assert_same_draws(lm, stock)
    monkeypatch.setattr(packing, "MASK_UP_TO", 0)  # as for long responses
    monkeypatch.setattr(attention, "_QUERIES_AT_ONCE", 8)
    lm.logits_at_once = 20 * lm.vocab_size
    assert_same_gradient(lm, stock)


@pytest.mark.parametrize("architecture", [DENSE[0], MOE[1], HYBRID[0], "falcon_h1"])
def test_with_lora_and_recomputation(architecture):
    stock = stock_model(architecture)
    Adapters(stock, rank=2, alpha=4, seed=0)
    for parameter in (p for p in stock.parameters() if p.requires_grad):
        parameter.data.normal_(std=0.1)
    adapted = stock_model(architecture)
    Adapters(adapted, rank=2, alpha=4, seed=0)
    adapted.load_state_dict(stock.state_dict())
    lm = LanguageModel(adapted)
    allow_recomputing(lm)
    lm.recompute_above = 0
    assert_same_gradient(lm, stock)
    assert_same_draws(lm, stock)


@pytest.mark.parametrize("architecture", ONE_OF_EACH)
def test_each_prompt_runs_once_and_prompts_of_one_token_work(architecture):
    lm, stock = fast_and_stock(architecture)
    seen = count_tokens(lm.module)
    response_logprobs(lm, EPISODES, 1.0)
    assert seen == [5 + 1 + 9 + 3 - 4 + sum(len(episode.response) for episode in EPISODES)]
    one = np.array([3], np.int32)
    assert_same_gradient(lm, stock, [Episode(one, one), Episode(one + 1, one)])


@pytest.mark.parametrize("architecture", ONE_OF_EACH)
def test_memory_is_linear_even_beside_one_long_response(architecture):
    def saved_bytes(longest):
        rng, sizes = np.random.default_rng(0), {}
        prompt = tokens(rng, 20)

        def record(tensor):
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        episodes = [Episode(prompt, tokens(rng, n)) for n in [longest] + [30] * (longest // 100)]
        with torch.autograd.graph.saved_tensors_hooks(record, lambda tensor: tensor):
            kept = response_logprobs(lm, episodes, 1.0)
        return sum(sizes.values()) / len(kept)

    lm = fast_and_stock(architecture)[0]
    assert saved_bytes(1200) < 1.05 * saved_bytes(300)


def test_a_window_longer_than_the_probe_is_kept():
    lm, stock = fast_and_stock("mistral", sliding_window=40, num_hidden_layers=1)
    assert_same_gradient(lm, stock, [e for group in make_groups((30, 50), 30) for e, _ in group])


def test_local_attention_of_another_kind_takes_the_plain_path_however_long():
    sizes = {"attention_chunk_size": 4096, "intermediate_size_mlp": 16}
    assert "not a sliding window" in fast_and_stock("llama4_text", **sizes)[0].obstacle


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("architecture", ["qwen3_5_text", "lfm2"])
def test_the_probe_catches_tokens_that_mix_outside_attention(architecture, dtype, monkeypatch):
    assert LanguageModel(stock_model(architecture).to(dtype), dtype).obstacle is None
    monkeypatch.setattr(mixers, "install", lambda module: False)
    lm = LanguageModel(stock_model(architecture).to(dtype), dtype)
    assert "its logits change" in lm.obstacle
    assert not lm.shares_prompt


class CappedLlama(LlamaForCausalLM):
    def forward(self, *args, **options):
        output = super().forward(*args, **options)
        output.logits = output.logits.tanh()
        return output


class ShiftingLlama(LlamaForCausalLM):
    def forward(self, input_ids, **options):
        return super().forward((input_ids + 1) % self.vocab_size, **options)


@pytest.mark.parametrize(("kind", "fast"), [(CappedLlama, True), (ShiftingLlama, False)])
def test_a_subclass_keeps_its_own_forward_pass(kind, fast):
    stock = stock_model("llama")
    stock.__class__ = kind
    lm = LanguageModel(copy.deepcopy(stock))
    assert (lm.shares_prompt, lm.has_llama_blocks) == (fast, False)
    assert_same_gradient(lm, stock) if fast else assert_same_draws(lm, stock)
