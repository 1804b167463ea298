"""Each path that only a GPU takes, held to its plain reference. `make test-gpu` runs these."""

import copy
import subprocess
import time

import numpy as np
import polars as pl
import pytest
import torch

from commands import ACTIVE, BIN, fgrpo
from fgrpo.config.rollout import Sampling
from fgrpo.config.runtime import Runtime
from fgrpo.errors import JobError
from fgrpo.jobs.specs.job import Job
from fgrpo.model.language_model import LanguageModel
from fgrpo.model.scoring import MAX_LOGPROB_GAP
from fgrpo.model.sequences import Episode
from fgrpo.model.sharding import allow_recomputing
from fgrpo.sampling.gpu.sampler import TritonSampler
from fgrpo.sampling.sampler import SampleRequest
from fgrpo.sampling.torch_sampler import TorchSampler
from fgrpo.seeds import sample_seeds
from fgrpo.train.loss import Loss
from fgrpo.train.passes import PassPlanner
from fgrpo.train.update import MiniBatch
from groups import make_groups, settings
from job_runs import assert_same_training, details, do, planned, steps
from scripted_replies import Script, converse
from tiny_models import Notes, assert_same_samples, plain_logprobs, tokens, varied

pytestmark = pytest.mark.gpu
SHAPE = {"vocab_size": 1000, "hidden_size": 256, "head_dim": 64, "initializer_range": 0.05}
SHAPE |= {"max_position_embeddings": 1024}
WINDOWS = {"mistral": {"sliding_window": 90}, "gemma2": {"sliding_window": 90}}
STOPS, TRAIN = range(10), "train@fgrpo-0"
EXACT = {"runtime.dtype": "float32", "train.steps": 12, "train.lr": 3e-5}


def requests_of(lengths, n):
    rng = np.random.default_rng(0)
    return [SampleRequest(tokens(rng, size), sample_seeds(range(n), size)) for size in lengths]


@pytest.fixture(autouse=True)
def _needs_a_gpu():
    assert torch.cuda.is_available(), "These tests need a GPU, and FGRPO_TEST_GPU=1."


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3", "gemma2", "olmo2"])
@pytest.mark.parametrize(
    ("options", "rows", "pages"),
    [({}, 300, None), ({"temperature": 0.8, "top_k": 200, "top_p": 0.9}, 16, 24)],
)
def test_in_float32_it_draws_the_torch_samplers_tokens(architecture, options, rows, pages):
    lm, stock = varied(architecture, **SHAPE | WINDOWS.get(architecture, {}))
    requests, sampling = requests_of((200, 1, 65, 30), 100), Sampling(max_new_tokens=200, **options)
    ours = TritonSampler(stock.cuda(), STOPS, rows, pages).sample(requests, sampling)
    theirs = TorchSampler(lm, STOPS, 400).sample(requests, sampling)
    # One draw in some tens of thousands lies within rounding of a boundary.
    same = np.flatnonzero(list(map(np.array_equal, ours.tokens, theirs.tokens)))
    assert len(same) >= 0.95 * 400
    ours, theirs = ours.take(same), theirs.take(same)
    assert np.abs(ours.token_logprobs - theirs.token_logprobs).mean() < 1e-4
    assert np.abs(ours.entropy - theirs.entropy).sum() / len(ours.token_ids) < 1e-4


@pytest.mark.parametrize("architecture", ["llama", "mistral"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_later_turns_have_the_stock_models_log_probabilities(architecture, dtype):
    stock = varied(architecture, **SHAPE | WINDOWS.get(architecture, {}))[1]
    requests, sampling = requests_of((200, 1), 16), Sampling(max_new_tokens=400)
    modules = [copy.deepcopy(stock).to("cuda", dtype) for _ in range(2)]
    for sampler in (
        TritonSampler(modules[0], range(50), 16),
        TorchSampler(LanguageModel(modules[1], dtype), range(50), 32),
    ):
        samples = converse(sampler, requests, sampling, Script(sizes=(0, 5, 70), delay=0.01))
        episodes = [samples.episode(i, requests[i // 16].prompt) for i in range(32)]
        plain = torch.cat(plain_logprobs(stock, episodes, 1.0)).detach().numpy()
        gap = np.abs(samples.token_logprobs - plain)[samples.drawn].mean()
        assert gap < MAX_LOGPROB_GAP[dtype]


def test_in_bfloat16_it_follows_new_weights_and_gives_its_cache_back():
    _, stock = varied("qwen3", **SHAPE)
    sampler = TritonSampler(copy.deepcopy(stock).cuda().bfloat16(), STOPS)
    requests = requests_of((130, 7), 32)
    for _ in range(2):
        samples = sampler.sample(requests, Sampling(max_new_tokens=300))
        episodes = [Episode(requests[i // 32].prompt, t) for i, t in enumerate(samples.tokens)]
        with torch.no_grad():
            gap = torch.cat(plain_logprobs(stock, episodes, 1.0)).numpy() - samples.token_logprobs
            for parameter in stock.parameters():
                parameter.add_(0.05 * torch.randn_like(parameter))
        assert np.abs(gap).mean() < MAX_LOGPROB_GAP[torch.bfloat16] / 2
        held = torch.cuda.memory_allocated()
        sampler.sleep()
        assert torch.cuda.memory_allocated() < held
        sampler.load_weights(stock.state_dict().items())


def test_a_real_shortage_while_sampling_gives_the_same_samples():
    stock = varied(**SHAPE)[1].cuda()
    requests, sampling = requests_of((200, 65), 1000), Sampling(max_new_tokens=800)
    roomy = TritonSampler(stock, STOPS)
    expected = roomy.sample(requests, sampling)
    roomy.close()
    room = torch.cuda.memory_reserved() + 2**28  # which the driver does not know of
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        found = TritonSampler(stock, STOPS).sample(requests, sampling)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert np.mean(list(map(np.array_equal, found.tokens, expected.tokens))) >= 0.95


def test_a_model_that_waits_for_the_gpu_leaves_it_fit_for_the_torch_sampler():
    lm, stock = varied("olmo2", **SHAPE)
    stock.cuda().model.norm.register_forward_hook(lambda _, __, out: out * bool(out.any()))
    work = requests_of((30,), 4), Sampling(max_new_tokens=4)
    with pytest.raises(JobError, match="waits for the GPU"):
        TritonSampler(stock, STOPS).sample(*work)
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert_same_samples(
        *(TorchSampler(m, STOPS, 4).sample(*work) for m in (LanguageModel(stock), lm))
    )


def gradient(lm, groups, budget):
    lm.module.zero_grad()
    MiniBatch(Loss(lm, settings()), groups).backward(budget)
    return torch.cat([p.grad.flatten() for p in lm.module.parameters()])


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("architecture", ["qwen2", "qwen3", "mistral", "gemma2"])
def test_flash_passes_give_the_plain_gradient_with_no_wait_or_recompiling(architecture, compiles):
    torch.compiler.reset()
    _, stock = varied(architecture, **SHAPE | WINDOWS.get(architecture, {}))
    lm = LanguageModel(copy.deepcopy(stock).cuda(), torch.bfloat16)
    allow_recomputing(lm)
    lm.compiles, groups = compiles, make_groups((70, 1, 130, 9), longest=300)
    plain = gradient(LanguageModel(stock, share_prompt=False), groups, 10_000)
    gradient(lm, make_groups(), 10_000)
    for budget, lm.recompute_above in [(10_000, np.inf), (400, 0)]:
        torch.cuda.set_sync_debug_mode("error")
        try:
            with torch.compiler.set_stance("fail_on_recompile"):
                found = gradient(lm, groups, budget)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert (found.cpu() - plain).norm() < 0.05 * plain.norm()


def test_a_real_shortage_of_memory_loses_nothing(tmp_path):
    lm = LanguageModel(varied(**SHAPE, intermediate_size=8192)[1].cuda())
    groups = make_groups([50] * 40, longest=500)
    expected = gradient(lm, groups, 10**6)
    job = Job(None, tmp_path, tmp_path, Runtime(micro_batch_tokens=10**6), Notes())
    allow_recomputing(lm)
    planner, found = PassPlanner(lm, job), []
    planner.plan(longest=550)
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 2**30
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        planner.retrying(lambda n: found.append(gradient(lm, groups, n)))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert job.report.notes[0].startswith("Out of memory")
    assert (found[0] - expected).norm() < 1e-3 * expected.norm()


def test_a_killed_run_resumes_to_what_a_cpu_trains(lab):
    plain, folder = lab(), lab()
    do(plain, TRAIN, EXACT | {"runtime.device": "cpu"})
    spec = planned(folder, TRAIN, EXACT | {"runtime.checkpoint_seconds": 0})
    fgrpo("plan", cwd=folder)
    with subprocess.Popen([BIN / "fgrpo", "train", "--spec", spec], cwd=folder, env=ACTIVE) as job:
        while not any(folder.glob(".work/train/*/*/scratch/state/*/state.json")):
            assert job.poll() is None
            time.sleep(0.002)
        job.kill()
    assert "Resuming after step" in fgrpo("train", "--spec", spec, cwd=folder).stderr
    assert details(folder, TRAIN)["sampler"] == "triton"
    assert_same_training(plain, folder)


@pytest.mark.parametrize("sampler", ["triton", "vllm", "torch"])
def test_each_sampler_trains_and_rolls_out_in_bfloat16(lab, sampler):
    plain, folder, name = lab(), lab(), "rollout@base-tiny-maze_test"
    do(plain, name, {"runtime.device": "cpu"})
    for job in (TRAIN, name):
        spec = planned(folder, job, {"runtime.sampler": sampler, "runtime.sample_batch": 256})
        fgrpo("plan", cwd=folder)
        fgrpo(job.partition("@")[0], "--spec", spec, cwd=folder)
    assert steps(folder)["logprob_gap"].max() < 0.02
    path = "artifacts/rollouts/base-tiny-maze_test"
    ours, theirs = (pl.read_parquet(f / path)["logprob"] for f in (folder, plain))
    assert abs(ours.mean() - theirs.mean()) < 5 * theirs.std() * (2 / len(theirs)) ** 0.5
