"""Real vLLM on a CPU. `make test-full` runs these in an environment of their own."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import polars as pl
import psutil
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from commands import ACTIVE, BIN, fgrpo
from faults import assert_ended
from fgrpo.config.rollout import Sampling
from fgrpo.config.runtime import Runtime
from fgrpo.config.train import Train
from fgrpo.errors import InputError, JobError
from fgrpo.formats.problems import Prompt, read_prompts
from fgrpo.jobs.specs.job import Job
from fgrpo.model.codec import load_codec
from fgrpo.model.sequences import Episode
from fgrpo.sampling.sampler import SampleRequest
from fgrpo.sampling.stopping import StopStrings
from fgrpo.seeds import sample_seeds, signed
from fgrpo.train.learner import Learner
from fgrpo.train.update import StepGroups
from job_runs import assert_same_training, details, do, planned, steps
from model_folders import assert_cut_at_strings, checkpoint
from scripted_replies import Script, assert_stock_logprobs, converse
from start_models import start_model
from tiny_models import Notes, plain_logprobs, tiny, tokens

pytestmark = pytest.mark.vllm
ONE_ENGINE = pytest.mark.xdist_group("engine")
VLLM = {"runtime.sampler": "vllm", "runtime.vllm.max_model_len": 128}
WARM = Sampling(temperature=0.7, max_new_tokens=12)
PROMPT = tokens(np.random.default_rng(0), 300)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Tied embeddings, two stop tokens, and sampling settings of its own that must not apply."""
    folder = checkpoint(tmp_path_factory.mktemp("model"))
    model = tiny(head_dim=32, tie_word_embeddings=True, max_position_embeddings=512)[1]
    model.generation_config.update(eos_token_id=[0, 7], do_sample=True, top_k=2)
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module", params=[None, 4], ids=["whole", "lora"])
def learner(request, folder):
    train = Train(model="m", data="d", temperature=0.7, lora_rank=request.param)
    learner = Learner(folder, train, 0, Job(None, folder, folder, Runtime(sampler="vllm"), Notes()))
    with learner.engine:
        yield learner


def draw(learner, seeds):
    samples = learner.engine.sampler.sample([SampleRequest(PROMPT, seeds)], WARM)
    logps = np.split(samples.token_logprobs, np.cumsum([len(t) for t in samples.tokens])[:-1])
    return samples, [Episode(PROMPT, *pair) for pair in zip(samples.tokens, logps, strict=True)]


def step(learner, episodes):
    return learner.update(StepGroups([[(e, (-1.0) ** i) for i, e in enumerate(episodes)]]), lr=0.01)


def pack_experts(model):
    """vLLM's CPU backend does this for its first weights, and forgets it for later ones."""
    for layer in (m for m in model.modules() if hasattr(m, "w13_weight")):
        layer.quant_method.moe_kernel.fused_experts.process_weights_after_loading(layer)


@ONE_ENGINE  # first, since engines that are open at once share their process groups
def test_a_mixture_of_experts_gets_its_new_weights(tmp_path):
    """transformers fuses Mixtral's experts on loading, and renames them."""
    start_model(tmp_path, "mixtral")
    train, runtime = Train(model="m", data="d", temperature=0.7), Runtime(sampler="vllm")
    learner = Learner(tmp_path, train, 0, Job(None, tmp_path, tmp_path, runtime, Notes()))
    with learner.engine:
        for seed in range(2):
            episodes = draw(learner, sample_seeds(range(8), seed))[1]
            assert step(learner, episodes)["logprob_gap"] < 1e-4
            learner.engine.sampler._llm.apply_model(pack_experts)


@ONE_ENGINE
def test_after_an_update_it_agrees_with_transformers(learner, folder, tmp_path):
    seeds = sample_seeds(range(16), "parity")
    assert step(learner, draw(learner, seeds)[1])["logprob_gap"] < 1e-4
    samples, episodes = draw(learner, seeds)
    learner.save(tmp_path / "new")
    new, old = (
        torch.cat(
            plain_logprobs(AutoModelForCausalLM.from_pretrained(path), episodes, 0.7)
        ).detach()
        for path in (tmp_path / "new", folder)
    )
    assert np.abs(samples.token_logprobs - new.numpy()).max() < 1e-4
    assert (new - old).abs().mean() > 0.05
    assert [t[-1] in (0, 7) for t in samples.tokens] == samples.stopped.tolist()
    assert all(len(t) == 12 for t, s in zip(samples.tokens, samples.stopped, strict=True) if not s)
    assert not np.isin(np.concatenate([t[:-1] for t in samples.tokens]), [0, 7]).any()


@ONE_ENGINE
def test_stale_weights_stop_training(learner, folder):
    step(learner, draw(learner, sample_seeds(range(8), 1))[1])
    start = AutoModelForCausalLM.from_pretrained(folder).state_dict()
    learner.engine.sampler.load_weights(start.items())
    with pytest.raises(JobError, match="weights are probably stale"):
        step(learner, draw(learner, sample_seeds(range(8), 2))[1])
    learner.refresh_sampler()


@ONE_ENGINE
def test_samples_drawn_in_chunks_repeat_no_seed(learner):
    hot, sampler = Sampling(temperature=2.0, max_new_tokens=12), learner.engine.sampler
    chunks = [sample_seeds(range(start, start + 128), "chunks") for start in range(0, 1024, 128)]
    assert len({seed for chunk in chunks for seed in signed(chunk)}) == 1024
    drawn = [
        t.tobytes()
        for c in chunks
        for t in sampler.sample([SampleRequest(PROMPT[:5], c)], hot).tokens
    ]
    # Short responses repeat by chance; two of 10 tokens would need one seed.
    long = [response for response in drawn if len(response) >= 40]
    assert len(set(long)) == len(long) > 100
    again = sampler.sample(
        [SampleRequest(PROMPT[:5], sample_seeds(range(120, 136), "chunks"))], hot
    )
    assert [t.tobytes() for t in again.tokens] == drawn[120:136]
    with pytest.raises(InputError, match="need 600 tokens, and vLLM holds 512"):
        sampler.sample([SampleRequest(PROMPT, chunks[0])], Sampling(max_new_tokens=300))


@ONE_ENGINE
def test_it_stops_at_strings(learner):
    codec, seeds = learner.engine.codec, sample_seeds(range(24), "strings")
    requests = [
        SampleRequest(PROMPT[:5], seeds, StopStrings(codec, strings))
        for strings in (["a b", "b a"], ["<think>", "02"])
    ]
    hot = Sampling(temperature=2.0, max_new_tokens=12)
    assert_cut_at_strings(learner.engine.sampler, requests, hot, codec.tokenizer)


@ONE_ENGINE
def test_a_later_turn_finds_its_context_in_the_prefix_cache(learner, tmp_path, monkeypatch):
    sampler, script, turns = learner.engine.sampler, Script(sizes=(3, 130), delay=0.02), []
    requests, finished = (
        [SampleRequest(PROMPT[:5], sample_seeds(range(8), "turns"))],
        sampler._finished,
    )
    with pytest.raises(ZeroDivisionError):  # which leaves requests in the engine
        list(sampler.converse(requests, WARM, lambda *_: 1 / 0))
    monkeypatch.setattr(sampler, "_finished", lambda done: turns.extend(done) or finished(done))
    samples = converse(sampler, requests, Sampling(temperature=2.0, max_new_tokens=330), script)
    learner.save(tmp_path / "now")
    stock = AutoModelForCausalLM.from_pretrained(tmp_path / "now")
    assert_stock_logprobs(stock, requests, samples, 2.0)

    block, ends, reused = sampler._llm.llm_engine.vllm_config.cache_config.block_size, {}, 0
    for turn in turns:
        known = ends.get(turn.request_id, 0) // block * block
        assert turn.num_cached_tokens >= known
        ends[turn.request_id] = len(turn.prompt_token_ids) + len(turn.outputs[0].token_ids) - 1
        reused += known
    assert reused


def test_a_tekken_tokenizer_works_where_mistral_common_is_installed(tmp_path):
    import mistral_common
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    tekken = Path(mistral_common.__file__).with_name("data") / "tekken_240911.json"
    shutil.copyfile(tekken, tmp_path / "tekken.json")
    AutoConfig.for_model("mistral").save_pretrained(tmp_path)
    (tmp_path / "chat_template.jinja").write_text("<s>[INST]{{ messages[0].content }}[/INST]")
    codec, text = load_codec(tmp_path), "What is 12 × 345?"
    (ids,) = codec.encode_prompts([Prompt("p", [{"role": "user", "content": text}])])
    assert ids.tolist() == [1, 3, *Tekkenizer.from_file(tekken).encode(text, False, False), 4]
    assert codec.decode([np.r_[ids[2:-1], 2]]) == [text]


def job(folder, command, name, settings):
    spec = planned(folder, name, settings)
    fgrpo("plan", cwd=folder)
    assert fgrpo(command, "--spec", spec, cwd=folder).stdout == ""


def test_it_trains_through_vllm_and_two_ranks_give_the_same_update(lab):
    one, two, settings = lab(), lab(), VLLM | {"train.lr": 1e-4, "train.importance_cap": 2.0}
    job(one, "train", "train@fgrpo-0", settings)
    job(two, "train", "train@fgrpo-0", settings | {"runtime.processes": 2})
    assert details(two, "train@fgrpo-0")["sampler"] == "vllm"
    scored = steps(one).filter(pl.col("active_groups") > 0)  # idle groups are never run
    assert 0 < scored["logprob_gap"].min() <= steps(two)["logprob_gap"].max() < 1e-4
    assert_same_training(one, two)


def check_rollouts(folder):
    """Stored log-probabilities are those of the stored tokens, and no two problems share noise."""
    weights = folder / "artifacts/weights/base-tiny"
    problems = read_prompts(folder / "data/prepared/maze_test/prompts.parquet")
    ids = [problem.problem_id for problem in problems]
    prompts = dict(zip(ids, load_codec(weights).encode_prompts(problems), strict=True))
    rows = pl.read_parquet(folder / "artifacts/rollouts/base-tiny-maze_test")
    assert rows.select("problem_id", "sample").rows() == [(i, j) for i in ids for j in range(20)]
    episodes = [Episode(prompts[i], np.array(t)) for i, t in rows["problem_id", "token_ids"].rows()]
    plain = plain_logprobs(AutoModelForCausalLM.from_pretrained(weights), episodes, 0.7)
    np.testing.assert_allclose(rows["logprob"], [p.sum().item() for p in plain], atol=1e-4)
    characters = rows["text"].str.replace_all("<go>", "g").str.len_chars()
    assert (characters + (rows["finish_reason"] == "stop")).equals(rows["tokens"])
    assert rows["text"].n_unique() > 5


ROLLOUT = {"rollout.n": 20, "rollout.temperature": 0.7}


def test_a_rollout_with_tensor_parallelism_over_two_ranks(lab):
    parallel = {"runtime.processes": 2, "runtime.vllm.tensor_parallel_size": 2}
    job(folder := lab(), "rollout", "rollout@base-tiny-maze_test", VLLM | ROLLOUT | parallel)
    check_rollouts(folder)
    assert list(Path("/dev/shm").glob("-tp*")) == []


def test_a_rollouts_own_engine_process_is_quiet_and_dies_with_the_job(lab):
    name = "rollout@base-tiny-maze_test"
    spec = planned(folder := lab(), name, ROLLOUT | VLLM | {"runtime.sample_batch": 8})
    fgrpo("plan", cwd=folder)
    with psutil.Popen(
        [BIN / "fgrpo", "rollout", "--spec", spec],
        cwd=folder,
        env=ACTIVE,
        stderr=subprocess.DEVNULL,
    ) as job:
        while not any(folder.glob(".work/rollout/*/*/scratch/pieces/*.parquet")):
            assert job.poll() is None
            time.sleep(0.01)
        children = job.children(recursive=True)
        assert any("VLLM::EngineCor" in child.name() for child in children)
        job.kill()
    assert_ended(children)

    said = fgrpo("rollout", "--spec", spec, cwd=folder).stderr
    assert "Resuming with" in said
    assert "WARNING" not in said
    assert "INFO" not in said
    assert "INFO" in (folder / ".work/vllm/rank0.log").read_text()
    assert details(folder, name)["sampler"] == "vllm"
    check_rollouts(folder)


def test_a_rollout_from_a_real_server(lab, monkeypatch):
    folder = lab()
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", "--host", "127.0.0.1"]
    model = str(folder / "artifacts/weights/base-tiny")  # which is also its served name
    command += ["--port", str(port), "--model", model]
    command += ["--dtype", "float32", "--enforce-eager", "--max-model-len", "128"]
    command += ["--logprobs-mode", "processed_logprobs", "--api-key", "sesame"]
    command += ["--no-enable-chunked-prefill"]
    env = os.environ | {"VLLM_ENABLE_V1_MULTIPROCESSING": "1"}
    with psutil.Popen(command, env=env, stdout=subprocess.DEVNULL) as server:
        try:
            while not healthy(port):
                assert server.poll() is None
                time.sleep(0.5)
            settings = ROLLOUT | {
                "runtime.servers.base-tiny": {"url": f"http://127.0.0.1:{port}", "retries": 1}
            }
            with pytest.raises(InputError, match="Set FGRPO_API_KEY"):
                do(folder, "rollout@base-tiny-maze_test", settings)
            monkeypatch.setenv("FGRPO_API_KEY", "sesame")
            assert len(do(folder, "rollout@base-tiny-maze_test")) == 1, "it fell back"
            chat = settings["runtime.servers.base-tiny"] | {"chat": True, "model": model}
            check_chat(lab, settings | {"runtime.servers.base-tiny": chat})
        finally:
            processes = [*server.children(recursive=True), server]
            server.terminate()  # a kill would leave its shared memory behind
            for process in psutil.wait_procs(processes, timeout=30)[1]:
                process.kill()
    check_rollouts(folder)


def check_chat(lab, settings):
    """The server applies the chat template itself, and so must agree with greedy decoding here."""
    name, greedy = "rollout@base-tiny-maze_test", {"rollout.top_k": 1, "rollout.n": 1}

    def sampled(settings):
        notes = do(folder := lab(), name, settings)
        assert "Warning" not in str(notes) and "chooses its own" not in str(notes)
        table = pl.read_parquet(folder / "artifacts/rollouts/base-tiny-maze_test")
        return table.with_columns(pl.col("text").str.replace_all(" ", ""))

    columns = ("text", "tokens", "finish_reason")
    assert sampled(settings | greedy)[columns].equals(sampled(greedy)[columns])
    assert sampled(settings).n_unique(["problem_id", "text"]) > 24


def healthy(port):
    try:
        with urlopen(f"http://127.0.0.1:{port}/health", timeout=5):
            return True
    except OSError:
        return False
