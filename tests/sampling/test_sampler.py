from collections import Counter

import numpy as np
import pytest
import torch
from scipy.stats import chisquare, kstest
from transformers import TopKLogitsWarper, TopPLogitsWarper

from fgrpo.config.rollout import Sampling
from fgrpo.errors import JobError
from fgrpo.model.attention import Rule
from fgrpo.model.kv_cache import SharedCache
from fgrpo.model.language_model import LanguageModel
from fgrpo.model.scoring import response_logprobs
from fgrpo.model.sequences import Episode
from fgrpo.sampling.sampler import SampleRequest
from fgrpo.sampling.torch_sampler import TorchSampler
from fgrpo.seeds import sample_seeds, uniforms
from tiny_models import count_tokens, plain_logprobs, tiny, tokens

STOPS = (0, 5)
WARM = Sampling(temperature=0.7, max_new_tokens=40)


def make_requests(n=9):
    rng = np.random.default_rng(0)
    return [SampleRequest(tokens(rng, size), sample_seeds(range(n), size)) for size in (6, 1, 11)]


def episodes_of(requests, samples):
    prompts = [request.prompt for request in requests for _ in request.seeds]
    return [Episode(*pair) for pair in zip(prompts, samples.tokens, strict=True)]


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3", "gemma"])
def test_sampler_trainer_and_stock_model_agree_at_temperature_0_7(architecture, shared):
    lm, stock = tiny(architecture)
    lm = lm if shared else LanguageModel(stock, share_prompt=False)
    lm.module.generation_config.update(repetition_penalty=3.0, top_k=1, do_sample=True)
    requests = make_requests()
    samples = TorchSampler(lm, STOPS[:1], 64).sample(requests, WARM)
    episodes = episodes_of(requests, samples)
    assert not lm.shares_prompt or max(map(len, samples.tokens)) > 16, "the cache never grew"

    with torch.no_grad():
        trainer = response_logprobs(lm, episodes, 0.7)
        plain = plain_logprobs(stock, episodes, 0.7)
    torch.testing.assert_close(trainer, torch.cat(plain), atol=1e-4, rtol=0)
    sums = [part.sum().item() for part in trainer.split([len(t) for t in samples.tokens])]
    np.testing.assert_allclose(samples.logprob, sums, atol=1e-4, rtol=0)
    assert lm.module.generation_config.repetition_penalty == 3


def exact_distribution(stock, prompt, sampling, prefix=()):
    """Every response's probability, with transformers' own top-k and top-p."""
    if len(prefix) == sampling.max_new_tokens or (prefix and prefix[-1] in STOPS):
        return {prefix: 1.0}
    with torch.no_grad():
        logits = stock(torch.tensor([[*prompt, *prefix]])).logits[:, -1] / sampling.temperature
    logits = TopKLogitsWarper(sampling.top_k or 99)(None, logits)
    p = TopPLogitsWarper(sampling.top_p)(None, logits).softmax(-1)[0].tolist()
    return {
        response: p[token] * rest
        for token in np.flatnonzero(p).tolist()
        for response, rest in exact_distribution(stock, prompt, sampling, (*prefix, token)).items()
    }


@pytest.mark.parametrize(
    ("shared", "options"),
    [(True, {}), (True, {"top_p": 0.8}), (True, {"top_k": 4}), (False, {})],
)
def test_frequencies_match_exact_probabilities(shared, options):
    lm, stock = tiny()
    lm = lm if shared else LanguageModel(stock, share_prompt=False)
    sampling, n = Sampling(temperature=0.7, max_new_tokens=3, **options), 30_000
    request = SampleRequest(
        np.array([3, 7, 2], dtype=np.int32), sample_seeds(range(n), "frequencies")
    )
    samples = TorchSampler(lm, STOPS, 8192).sample([request], sampling)
    seen = Counter(tuple(response.tolist()) for response in samples.tokens)
    exact = exact_distribution(stock, [3, 7, 2], sampling)

    assert set(seen) <= set(exact)
    bins = [response for response, p in exact.items() if n * p >= 10]
    observed, expected = [seen[r] for r in bins], [n * exact[r] for r in bins]
    if len(bins) < len(exact):
        observed.append(n - sum(observed))
        expected.append(n - sum(expected))
    assert chisquare(observed, np.array(expected) * n / sum(expected)).pvalue > 1e-3
    entropy = -sum(p * np.log(p) for p in exact.values())
    assert samples.entropy.mean() == pytest.approx(entropy, rel=0.01)


def test_samples_do_not_depend_on_the_batch_or_the_path():
    lm, stock = tiny()
    samplers = [TorchSampler(lm, STOPS, rows) for rows in (1, 4, 64)]
    samplers.append(TorchSampler(LanguageModel(stock, share_prompt=False), STOPS, 4))
    first, *others = (
        [t.tolist() for t in s.sample(make_requests(), WARM).tokens] for s in samplers
    )
    assert all(other == first for other in others)
    assert len(set(map(tuple, first))) > len(first) / 2


def test_every_stop_id_ends_a_response_and_the_limit_is_reported():
    samples = TorchSampler(tiny()[0], STOPS, 64).sample(
        make_requests(40), Sampling(max_new_tokens=5)
    )
    for response, stopped in zip(samples.tokens, samples.stopped, strict=True):
        assert not np.isin(response[:-1], STOPS).any()
        assert stopped == (response[-1] in STOPS)
        assert stopped or len(response) == 5
    assert {t[-1] for t in samples.tokens} > set(STOPS)


def test_only_prompts_and_distinct_unfinished_responses_are_computed():
    lm, _ = tiny()
    seen, requests = count_tokens(lm.module), make_requests()
    episodes = episodes_of(requests, TorchSampler(lm, STOPS, 64).sample(requests, WARM))
    unfinished = [
        len({(len(e.prompt), *e.response[:t]) for e in episodes if len(e.response) > t})
        for t in range(1, max(len(e.response) for e in episodes))
    ]
    assert seen == [6 + 1 + 11, *unfinished]


@pytest.mark.parametrize("weights", [torch.float32, torch.bfloat16])
def test_bfloat16_sampling_stays_near_float32(weights):
    lm, stock = tiny()
    requests = make_requests()
    sampler = TorchSampler(LanguageModel(lm.module.to(weights), torch.bfloat16), STOPS, 64)
    samples = sampler.sample(requests, Sampling(max_new_tokens=6))
    plain = [p.sum().item() for p in plain_logprobs(stock, episodes_of(requests, samples), 1.0)]
    assert 1e-4 < np.abs(samples.logprob - plain).mean() < 0.1


def test_broken_weights_stop_the_job():
    lm, _ = tiny()
    lm.module.lm_head.weight.data[3] = torch.nan
    with pytest.raises(JobError, match="not finite"):
        TorchSampler(lm, STOPS, 64).sample(make_requests(), WARM)


def test_neighbouring_seeds_share_no_random_numbers():
    seeds = np.concatenate(
        [sample_seeds(range(500), seed, step) for seed in (10, 11) for step in (1, 2)]
    )
    numbers = np.concatenate([uniforms(seeds, position) for position in range(20)])
    assert len(set(numbers)) == len(numbers)
    assert kstest(numbers, "uniform").pvalue > 1e-3
    assert sample_seeds(range(7, 9), 10, 1).tolist() == seeds[7:9].tolist()


@pytest.mark.parametrize("autocast", [False, True])
def test_decoding_in_bfloat16_survives_large_attention_scores(autocast):
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 21, 2, 32)
    q, k, v = (q + 20).bfloat16(), (k / 4 + 20).bfloat16(), v.bfloat16()
    cache = SharedCache([20], 1, 4, torch.device("cpu"))
    with torch.autocast("cpu", enabled=autocast):
        cache.prefill(0, q[:20], k[:20], v[:20], Rule(0.1))
        found = cache.decode(0, q[20:], k[20:], v[20:], Rule(0.1))
    weights = (0.1 * torch.einsum("hd,thd->ht", q[20].double(), k.double())).softmax(-1)
    assert (found[0] - torch.einsum("ht,thd->hd", weights, v.double())).abs().max() < 0.02
