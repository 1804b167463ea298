"""The GPU sampler under Triton's interpreter, held to the torch sampler."""

import copy

import numpy as np
import pytest
import torch

from architectures import fast_and_stock
from fgrpo.config.rollout import Sampling
from fgrpo.errors import JobError
from fgrpo.model.language_model import LanguageModel
from fgrpo.model.lora import Adapters
from fgrpo.sampling.drawing import Drawing
from fgrpo.sampling.gpu.kernels.draw import draw
from fgrpo.sampling.gpu.kernels.truncate import truncate
from fgrpo.sampling.gpu.runner import Runner
from fgrpo.sampling.gpu.sampler import TritonSampler
from fgrpo.sampling.sampler import SampleRequest
from fgrpo.sampling.torch_sampler import TorchSampler
from fgrpo.seeds import sample_seeds
from scripted_replies import Script, assert_stock_logprobs, converse
from tiny_models import assert_same_samples, tokens, varied

STOPS = (0, 5)
SMALL = {"num_key_value_heads": 1, "max_position_embeddings": 256}
WINDOWS = [("gemma3_text", 70), ("olmo3", 9)]
TWO_KINDS_OF_LAYER = SMALL | {"num_hidden_layers": 2}
TWO_KINDS_OF_LAYER |= {"layer_types": ["sliding_attention", "full_attention"]}


def requests_of(lengths, n):
    rng = np.random.default_rng(0)
    return [SampleRequest(tokens(rng, size), sample_seeds(range(n), size)) for size in lengths]


def both(architecture, requests, sampling, stops=STOPS, shape=SMALL, **options):
    lm, stock = varied(architecture, **shape)
    ours = TritonSampler(stock, stops, **options).sample(requests, sampling)
    assert_same_samples(ours, TorchSampler(lm, stops, 64).sample(requests, sampling))
    return ours


@pytest.fixture
def rounds(monkeypatch):
    seen, start = [], Runner.start

    def recorded(self, round_, *rest):
        seen.append(copy.deepcopy(round_))
        return start(self, round_, *rest)

    monkeypatch.setattr(Runner, "start", recorded)
    return seen


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
def test_it_draws_the_torch_samplers_tokens(architecture, rounds):
    sampling = Sampling(temperature=0.7, max_new_tokens=4)
    samples = both(architecture, requests_of((70, 1), 2), sampling, rows=2)
    assert len(rounds) <= 2 < len(samples.lengths), "no row was refilled on the device"


def with_five_pages(architecture, requests, limit):
    sampling = Sampling(temperature=0.9, top_p=0.9, max_new_tokens=limit)
    shape = SMALL | {"num_hidden_layers": 1 + (architecture == "qwen3")}
    both(architecture, requests, sampling, stops=(), shape=shape, rows=2, most_pages=5)


@pytest.mark.full
@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
def test_with_top_p_and_refills(architecture, rounds):
    with_five_pages(architecture, requests_of((9, 3), 2), 4)
    assert len(rounds) == 1, "no row was refilled on the device"


@pytest.mark.full
@pytest.mark.parametrize(
    ("architecture", "lengths", "n"),
    # Each response must outgrow a page, so only one case has some that wait for a row meanwhile.
    [("llama", (66, 3), 2), ("qwen3", (1, 66), 1)],
)
def test_with_a_cache_that_is_too_small(architecture, lengths, n, rounds):
    with_five_pages(architecture, requests_of(lengths, n), 70)
    assert any(p.first for r in rounds for p in r.prefills), "no response was recomputed"


@pytest.mark.full
@pytest.mark.parametrize("architecture", ["gemma", "mistral", "olmo2"])
def test_the_other_architectures_with_split_rows(architecture):
    shape = {
        "max_position_embeddings": 256,
        "head_dim": 24,
        "attention_bias": architecture == "gemma",
    }
    sampling = Sampling(top_k=6, top_p=0.95, max_new_tokens=3)
    both(architecture, requests_of((131, 2), 1), sampling, shape=shape, rows=2, programs=8)


@pytest.mark.parametrize(
    "shape", [{"head_dim": 128}, pytest.param({"head_dim": 256}, marks=pytest.mark.full)]
)
def test_large_heads_are_read_in_tiles_smaller_than_a_page(shape):
    shape = SMALL | shape | {"num_hidden_layers": 1}
    both("llama", requests_of((100, 33), 1), Sampling(max_new_tokens=2), shape=shape, programs=4)


@pytest.mark.parametrize("failing", [0, 1])
def test_running_out_of_memory_changes_no_sample(failing, monkeypatch):
    calls, start = [], Runner.start

    def short_once(self, round_, sampling, cache, prefill):
        calls.append(len(cache))
        log = start(self, round_, sampling, cache, prefill)
        if len(calls) == failing + 1:
            raise torch.OutOfMemoryError
        return log

    monkeypatch.setattr(Runner, "start", short_once)
    shape = SMALL | {"num_hidden_layers": 1}
    both("llama", requests_of((5, 2), 1), Sampling(max_new_tokens=10), stops=(), shape=shape)
    assert calls[failing + 1] < calls[failing]


def test_the_torch_sampler_halves_a_batch_that_runs_out_of_memory():
    (roomy, _), (tight, _), sampling = varied(), varied(), Sampling(max_new_tokens=6)

    def three_rows(_, inputs):
        if len(inputs[0]) > 3:
            raise torch.OutOfMemoryError

    tight.head.register_forward_pre_hook(three_rows)
    ours, theirs = (TorchSampler(lm, STOPS, 16) for lm in (tight, roomy))
    assert_same_samples(*(one.sample(requests_of((5, 2), 11), sampling) for one in (ours, theirs)))
    assert ours.batch_rows <= 5


def test_it_samples_from_the_trainers_frozen_weights_and_adapters():
    module, requests = varied("qwen2", **SMALL)[1], requests_of((4,), 2)
    Adapters(module, rank=2, alpha=6, seed=0)
    lm, sampling = LanguageModel(module), Sampling(max_new_tokens=2)
    sampler = TritonSampler(module, STOPS)
    assert sampler.follows(lm)
    for _ in range(2):
        for parameter in (p for p in module.parameters() if p.requires_grad):
            parameter.data.normal_(std=0.2)
        expected = TorchSampler(lm, STOPS, 64).sample(requests, sampling)
        assert_same_samples(sampler.sample(requests, sampling), expected)


@pytest.mark.parametrize(
    ("architecture", "window"),
    [("gemma2", 3), *(pytest.param(*case, marks=pytest.mark.full) for case in WINDOWS)],
)
def test_windows_and_soft_caps_through_the_models_own_forward_pass(architecture, window):
    lm, stock = fast_and_stock(architecture, sliding_window=window, **TWO_KINDS_OF_LAYER)
    requests, sampling = requests_of((135, 2), 1), Sampling(max_new_tokens=5)
    ours = TritonSampler(stock, (), rows=2, programs=4).sample(requests, sampling)
    assert_same_samples(ours, TorchSampler(lm, (), 64).sample(requests, sampling))


@pytest.mark.parametrize("architecture", ["llama", pytest.param("gemma2", marks=pytest.mark.full)])
def test_a_later_turn_reads_the_earlier_ones_from_its_pages(architecture, rounds, monkeypatch):
    monkeypatch.setattr("fgrpo.sampling.gpu.runner.STEPS", 2)  # the interpreter is slow
    shape = TWO_KINDS_OF_LAYER if architecture == "gemma2" else SMALL | {"num_hidden_layers": 2}
    lm, stock = fast_and_stock(architecture, **shape)
    requests, sampling, stops = requests_of((70, 1), 1), Sampling(max_new_tokens=150), range(8)
    ours, theirs = (
        converse(sampler, requests, sampling, Script(3, sizes=(2, 66)))
        for sampler in (TritonSampler(stock, stops, rows=2), TorchSampler(lm, stops, 64))
    )
    assert_same_samples(ours, theirs)
    assert_stock_logprobs(stock, requests, ours, 1.0)
    prefilled = sum(len(p.tokens) for r in rounds for p in r.prefills)
    assert prefilled == 69 + (~ours.drawn).sum()


def test_it_takes_new_weights_after_giving_its_cache_back():
    lm, stock = varied(**SMALL)
    sampler, requests = TritonSampler(stock, STOPS), requests_of((4,), 2)
    sampling = Sampling(max_new_tokens=2)
    before = sampler.sample(requests, sampling)
    sampler.sleep()
    with torch.no_grad():
        for parameter in lm.module.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    sampler.load_weights(lm.module.state_dict().items())
    after = sampler.sample(requests, sampling)
    assert_same_samples(after, TorchSampler(lm, STOPS, 64).sample(requests, sampling))
    assert before.logprob.tolist() != pytest.approx(after.logprob.tolist(), abs=0.01)


@pytest.mark.parametrize(
    "options",
    [{}, {"temperature": 0.3}, {"top_k": 40}, {"top_p": 0.6}, {"top_k": 300, "top_p": 0.9}],
)
def test_a_draw_from_many_blocks_of_logits(options):
    torch.manual_seed(0)
    logits, sampling = 3 * torch.randn(4, 4500) - 5, Sampling(max_new_tokens=1, **options)
    seeds, rows = sample_seeds(range(4), "draw"), np.arange(4)
    plain = Drawing(seeds, sampling, ())
    plain.extend(rows, logits, rows)
    truncate(logits, sampling)
    positions = torch.zeros(4, dtype=torch.long)
    drawn = draw(logits, torch.as_tensor(seeds.view(np.int64)), positions, sampling.temperature)
    expected = plain.take(rows)
    assert drawn[0].tolist() == expected.token_ids.tolist()
    np.testing.assert_allclose(drawn[1:], [expected.logprob, expected.entropy], atol=1e-4)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_broken_weights_and_no_room_at_all_are_named():
    stock = varied(**SMALL)[1]
    with pytest.raises(JobError, match="Lower max_new_tokens"):
        TritonSampler(stock, STOPS, most_pages=1).sample(
            requests_of((9,), 1), Sampling(max_new_tokens=9)
        )
    stock.lm_head.weight.data[3] = torch.nan
    with pytest.raises(JobError, match="not finite"):
        TritonSampler(stock, STOPS).sample(requests_of((9,), 1), Sampling(max_new_tokens=1))
