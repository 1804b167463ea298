"""Samples of many turns from the torch sampler."""

from itertools import count

import numpy as np
import pytest
import torch

from architectures import HYBRID, fast_and_stock
from fgrpo.config.rollout import Sampling
from fgrpo.model import attention, kv_cache
from fgrpo.model.language_model import LanguageModel
from fgrpo.sampling.sampler import SampleRequest
from fgrpo.sampling.stopping import StopStrings
from fgrpo.sampling.torch_sampler import TorchSampler
from fgrpo.seeds import sample_seeds, uniforms
from model_folders import first_end, letter_codec
from scripted_replies import Script, assert_stock_logprobs, converse
from tiny_models import assert_same_samples, count_tokens, tiny, tokens

STOPS, WARM = (0, 5, 9), Sampling(temperature=1.5, max_new_tokens=30)
QUICK = ["llama", "gemma3_text", "qwen3_5_text"]
OTHERS = ["gpt_oss", "gemma2", "gemma4_text", "gpt2", "deepseek_v3", *HYBRID[3:]]


def make_requests(n=5, stop=None):
    rng = np.random.default_rng(0)
    return [SampleRequest(tokens(rng, k), sample_seeds(range(n), k), stop) for k in (8, 1, 3)]


def draw(lm, script=None, rows=64, sampling=WARM):
    return converse(TorchSampler(lm, STOPS, rows), make_requests(), sampling, script or Script())


@pytest.mark.parametrize(
    "architecture", [*QUICK, *(pytest.param(name, marks=pytest.mark.full) for name in OTHERS)]
)
def test_every_turn_has_the_stock_models_log_probabilities(architecture, monkeypatch):
    monkeypatch.setattr(attention, "_QUERIES_AT_ONCE", 4)
    monkeypatch.setattr(kv_cache, "_KEYS_AT_ONCE", 64)
    lm, stock = fast_and_stock(architecture)
    assert lm.shares_prompt
    samples = draw(lm)
    assert_stock_logprobs(stock, make_requests(), samples, WARM.temperature)
    assert 0 < samples.stopped.mean() < 1


def test_a_tokens_random_number_is_that_of_its_seed_and_position():
    lm, stock = tiny()
    samples = draw(lm)
    starts = [(request.prompt, seed) for request in make_requests() for seed in request.seeds]
    for i, (prompt, seed) in enumerate(starts):
        _, stream, _, drawn = samples.episode(i, prompt)
        with torch.no_grad():
            logits = stock(torch.tensor(np.r_[prompt, stream])[None]).logits[
                0, len(prompt) - 1 : -1
            ]
        p = (logits.double() / WARM.temperature).softmax(-1).numpy()[drawn]
        numbers = uniforms(np.array([seed]), np.flatnonzero(drawn))
        assert (p.cumsum(1) <= numbers[:, None]).sum(1).tolist() == stream[drawn].tolist()
        assert samples.entropy[i] == pytest.approx(-(p * np.log(p)).sum(), abs=1e-3)


@pytest.mark.full
def test_the_batch_and_the_path_change_no_sample():
    lm, stock = tiny()
    assert_same_samples(draw(lm, rows=4), expected := draw(lm))
    assert_same_samples(draw(LanguageModel(stock, share_prompt=False)), expected)


def test_the_plain_path_takes_turns_too():
    stock, requests = tiny()[1], make_requests(2)
    sampler = TorchSampler(LanguageModel(stock, share_prompt=False), STOPS, 64)
    assert_stock_logprobs(stock, requests, converse(sampler, requests, WARM, Script(2)), 1.5)


def test_late_replies_change_no_bit():
    lm, _ = tiny()
    prompt, late = draw(lm), draw(lm, Script(delay=0.02))
    for name in ("token_ids", "token_logprobs", "entropy", "drawn"):
        assert getattr(late, name).tobytes() == getattr(prompt, name).tobytes()


def test_a_reply_is_asked_for_while_other_rows_still_decode():
    (lm, _), script, asked = tiny(), Script(turns=1), []
    passes = count_tokens(lm.module)

    def reply(number, turn):
        asked.append((len(passes), len(turn)))
        return script(number, turn)

    (found,) = TorchSampler(lm, STOPS, 64).converse(make_requests(), WARM, reply)
    assert all(step == length for step, length in asked)
    single = TorchSampler(lm, STOPS, 64).sample(make_requests(), WARM)
    assert found.samples.token_logprobs.tobytes() == single.token_logprobs.tobytes()


@pytest.mark.parametrize("turns", [2, 20])
def test_each_distinct_token_is_run_once_and_a_turns_observations_in_one_pass(turns):
    (lm, _), script = tiny(), Script(turns, sizes=range(1, 8))
    passes = count_tokens(lm.module)
    samples = draw(lm, script, sampling=Sampling(temperature=1.5, max_new_tokens=999))
    assert samples.stopped.all()
    assert sum(passes) < 8 + 1 + 3 + (samples.lengths - 1).sum(), "no row was shared"
    lengths = np.array([[len(turn) for turn, _ in said] for said in script.said.values()])
    assert len(passes) == lengths.max(0).sum()


def test_stop_strings_look_only_at_the_present_turn():
    codec, script, strings = letter_codec(), Script(turns=9), ["ab", "cb"]
    requests = make_requests(8, StopStrings(codec, strings))
    converse(TorchSampler(tiny()[0], [0], 64), requests, WARM, script)
    turns = [turn for said in script.said.values() for turn, _ in said]
    ends = [first_end(codec.tokenizer, turn, strings) for turn in turns]
    assert all(end == len(t) if end else t[-1] == 0 for t, end in zip(turns, ends, strict=True))
    assert sum(map(bool, ends)) > 24


@pytest.mark.parametrize(
    ("failing", "shared"),
    [({0, 3}, True), ({12, 15}, True), pytest.param({0, 3, 12}, False, marks=pytest.mark.full)],
)
def test_running_out_of_memory_repeats_no_reply_and_changes_no_sample(failing, shared, monkeypatch):
    monkeypatch.setattr("fgrpo.sampling.torch_sampler.free_memory", lambda: None)  # it is slow
    (roomy, stock), calls = tiny(), count()
    tight = LanguageModel(stock, share_prompt=shared)

    def fail(*_):
        if next(calls) in failing:
            raise torch.OutOfMemoryError

    tight.module.lm_head.register_forward_pre_hook(fail)
    assert_same_samples(draw(tight), draw(roomy))
    assert next(calls) > max(failing)
