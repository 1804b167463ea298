"""The real sampler and trainer at full size, against the ledger of a card that is absent."""

import sys
from importlib.machinery import ModuleSpec
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from fgrpo.config.rollout import Sampling
from fgrpo.config.runtime import Runtime
from fgrpo.config.train import Train
from fgrpo.errors import JobError
from fgrpo.jobs.check.machine import Machine
from fgrpo.jobs.check.memory import ModelJob
from fgrpo.jobs.specs.job import Job
from fgrpo.model.sequences import Episode
from fgrpo.model.shape import read_shape
from fgrpo.sampling.gpu import self_check
from fgrpo.sampling.gpu.graphs import graph_rows
from fgrpo.sampling.gpu.sampler import TritonSampler
from fgrpo.sampling.sampler import SampleRequest
from fgrpo.train.learner import Learner
from fgrpo.train.update import StepGroups
from paper_card import CARDS, config_of, meta_model, model_folder, paper_card
from tiny_models import Notes

PROMPT, RESPONSE = 1024, 2048


def requests(problems, n, prompt=PROMPT):
    return [SampleRequest(np.ones(prompt, np.int32), np.arange(n, dtype=np.uint64))] * problems


def first_round(sampler, problems, n, limit=RESPONSE, prompt=PROMPT):
    """That round has the most rows and the largest prefill."""
    stream = sampler.stream(requests(problems, n, prompt), Sampling(max_new_tokens=limit))
    return list(islice(stream, 1))


def one_step(learner, train):
    """Samples, then updates on one full pass and on one response of the greatest length."""
    first_round(learner.engine.sampler, train.prompts, train.group_size)
    learner.passes.plan(PROMPT + RESPONSE)
    prompt, each = np.ones(PROMPT, np.int32), (learner.passes.tokens - PROMPT) // 16
    full = [(Episode(prompt, np.full(each, i, np.int32)), 1.0) for i in range(16)]
    longest = [(Episode(2 * prompt, np.ones(RESPONSE, np.int32)), 1.0)]
    learner.update(StepGroups([full, longest]), 1e-6)


def checked(folder, gigabytes, train=None, value_bytes=2, limit=RESPONSE, sizes=None, **runtime):
    machine = Machine(Runtime(**runtime), True, 1, value_bytes, int(CARDS[gigabytes][0]), "")
    sizes = sizes or (train.prompts, train.group_size)
    return ModelJob(read_shape(folder), folder, machine, PROMPT, limit, *sizes, train, steps=100)


def training(**settings):
    return Train(model="m", data="d", max_new_tokens=RESPONSE, **settings)


@pytest.fixture
def with_vllm(monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", SimpleNamespace(__spec__=ModuleSpec("vllm", None)))


@pytest.mark.parametrize(
    ("gigabytes", "model", "settings"),
    [
        (24, "7b", {"lora_rank": 32}),
        (12, "1.5b", {"lora_rank": 32}),
        (80, "1.5b", {"prompts": 32}),
        pytest.param(16, "1.5b", {"lora_rank": 32}, marks=pytest.mark.full),
        pytest.param(80, "7b", {"lora_rank": 32}, marks=pytest.mark.full),
        pytest.param(24, "7b", {"lora_rank": 32, "prompts": 1}, marks=pytest.mark.full),
    ],
)
def test_a_step_fits_and_check_predicts_its_peak(
    gigabytes, model, settings, tmp_path, monkeypatch, with_vllm
):
    monkeypatch.setattr(self_check, "check", lambda *_: None)
    folder, train = model_folder(tmp_path, model), training(**settings)
    with paper_card(gigabytes) as card:
        job = Job(None, folder, folder, card.runtime(compile=False), Notes())
        learner = Learner(folder, train, 0, job, steps=100)
        held, dtype = card.live, learner.lm.dtype
        one_step(learner, train)
    assert (card.refusals, job.report.notes) == (0, [])
    assert set(card.products) == {torch.float32 if gigabytes == 16 else torch.bfloat16}
    if train.lora_rank:
        assert held < 1.4 * dtype.itemsize * learner.lm.shape.parameters, (
            "two copies of the weights"
        )
    predicted = checked(folder, gigabytes, train, dtype.itemsize)
    assert predicted.sampler == learner.engine.sampler.describe()["sampler"] == "triton"
    assert predicted.memory().expected == pytest.approx(card.peak, rel=0.15)
    assert predicted.memory().least < card.peak


def sampler_on(card, model, **changes):
    dtype = torch.bfloat16 if card.capability >= 80 else torch.float32
    return TritonSampler(meta_model(config_of(model, **changes), dtype).requires_grad_(False), [0])


@pytest.mark.parametrize(
    ("gigabytes", "model"), [(12, "1.5b"), (16, "1.5b"), (24, "7b"), (80, "7b")]
)
def test_a_rollout_fits_and_check_predicts_its_peak(gigabytes, model, tmp_path):
    with paper_card(gigabytes) as card:
        sampler = sampler_on(card, model)
        first_round(sampler, 10, 1024, limit=8192)
    assert card.refusals == 0
    size = sampler.module.dtype.itemsize
    job = checked(model_folder(tmp_path, model), gigabytes, None, size, 8192, (10, 1024))
    assert job.memory().expected == pytest.approx(card.peak, rel=0.15)
    assert card.peak > 0.85 * card.total


def test_sampling_shrinks_into_what_the_card_really_gives():
    with paper_card(12) as card:
        sampler = sampler_on(card, "1.5b", num_hidden_layers=2)
        card.hidden = card.total - card.live - 4 * 10**8
        samples = sampler.sample(requests(4, 64, 100), Sampling(max_new_tokens=8192))
        assert (len(samples.lengths), card.refusals > 0) == (256, True)
        sampler.sleep()
        card.refusals = 0
        first_round(sampler, 4, 64, 8192, 100)
        assert card.refusals == 0, "it forgot what did not fit"
        sampler.sleep()
        card.hidden = card.total
        with pytest.raises(JobError, match="Lower max_new_tokens"):
            first_round(sampler, 4, 512)


@pytest.mark.parametrize(("gigabytes", "kept"), [(80, True), (12, False)])
def test_the_cache_is_freed_for_the_update_only_where_memory_is_short(
    gigabytes, kept, tmp_path, monkeypatch
):
    monkeypatch.setattr(self_check, "check", lambda *_: None)
    folder, train = model_folder(tmp_path, "1.5b"), training(lora_rank=8, prompts=16)
    with paper_card(gigabytes) as card:
        learner = Learner(folder, train, 0, Job(None, folder, folder, card.runtime(), Notes()))
        first_round(learner.engine.sampler, 16, 8, prompt=10)
        card.emptied = 0
        learner.passes.plan(PROMPT + RESPONSE)
        first_round(learner.engine.sampler, 16, 8, prompt=10)
    assert (card.emptied == 0) == kept


def test_the_self_check_runs_every_build_of_the_attention_kernel():
    with paper_card(24) as card:
        sampler = sampler_on(card, "1.5b", num_hidden_layers=1, vocab_size=1)
        self_check.check(sampler, np.zeros(9, np.int32), Sampling())
        checked_builds, card.kernel_builds = card.kernel_builds, set()
        for rows in {graph_rows(rows) for rows in range(1, 2049)}:
            first_round(sampler, 1, rows, limit=8, prompt=1)
    assert checked_builds == card.kernel_builds
    assert sum(name == "_attend" for name, *_ in checked_builds) == 3


@pytest.mark.parametrize(
    ("gigabytes", "model", "train", "options", "remedy"),
    [
        (24, "7b", training(lora_rank=32), {}, None),
        (12, "1.5b", training(lora_rank=32, kl_penalty=0.1), {}, None),
        (24, "7b", training(), {}, "train.lora_rank=32"),
        (24, "7b", training(lora_rank=32), {"sampler": "vllm"}, "runtime.sampler=auto"),
        (24, "7b", training(lora_rank=32), {"value_bytes": 4}, "runtime.dtype=bfloat16"),
        (12, "7b", None, {"sizes": (30, 1024)}, "runtime.vllm.tensor_parallel_size=2"),
        (24, "7b", None, {"sizes": (30, 8), "limit": 200_000}, "rollout.max_new_tokens=100000"),
    ],
)
def test_check_refuses_only_what_cannot_fit_and_names_a_remedy(
    gigabytes, model, train, options, remedy, tmp_path, with_vllm
):
    job = checked(model_folder(tmp_path, model), gigabytes, train, **options)
    assert (job.memory().least > job.machine.memory) == bool(remedy)
    assert not remedy or job.remedy() == remedy
