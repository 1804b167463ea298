"""With a pretrained model."""

import shutil

import numpy as np
import polars as pl
import pytest
import torch
from transformers import AutoModelForCausalLM

from commands import edit, fgrpo, init, repro, rows, run_all, stale
from fgrpo.config.rollout import Sampling
from fgrpo.config.runtime import Runtime
from fgrpo.formats.problems import Prompt
from fgrpo.model.loading import load_model
from fgrpo.model.scoring import response_logprobs
from fgrpo.model.sequences import Episode
from fgrpo.model.source import locate, point_to_hub
from fgrpo.sampling.registry import open_sampler
from fgrpo.sampling.sampler import SampleRequest
from fgrpo.sampling.workload import Workload
from fgrpo.seeds import sample_seeds
from tiny_models import Notes, plain_logprobs

pytestmark = pytest.mark.full
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_sampler_trainer_and_stock_model_agree_on_a_real_model(tmp_path):
    point_to_hub(tmp_path, SMOL, None)
    given = (locate(tmp_path, tmp_path), Runtime(device="cpu"), Notes())
    lm = load_model(*given)
    engine = open_sampler(Workload(*given, Sampling(), samples=6, trained=lm))
    chats = [
        [{"role": "user", "content": text}] for text in ("Hi", "What is 12 times 12? Say why.")
    ]
    prompts = engine.codec.encode_prompts([Prompt("p", chat) for chat in chats])
    requests = [
        SampleRequest(prompt, sample_seeds(range(3), i)) for i, prompt in enumerate(prompts)
    ]
    samples = engine.sampler.sample(requests, Sampling(temperature=0.7, max_new_tokens=24))
    episodes = [Episode(prompts[i // 3], response) for i, response in enumerate(samples.tokens)]

    stock = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    with torch.no_grad():
        plain = plain_logprobs(stock, episodes, 0.7)
        trainer = response_logprobs(lm, episodes, 0.7)
    torch.testing.assert_close(trainer, torch.cat(plain), atol=5e-4, rtol=0)
    np.testing.assert_allclose(samples.logprob, [p.sum() for p in plain], atol=1e-3, rtol=0)


def test_a_hub_model_goes_through_all_five_stages_on_gsm8k(reference_data, tmp_path):
    problems = reference_data / "problems"
    test_rows = (problems / "gsm8k_test.jsonl").read_text().splitlines(keepends=True)[:4]
    (tmp_path / "test.jsonl").write_text("".join(test_rows))
    settings = {
        "data": {
            "train": {"task": "math", "file": str(problems / "gsm8k_train_2000.jsonl"), "limit": 8},
            "test": {"task": "math", "file": "../test.jsonl"},
        },
        "benchmarks": ["test"],
        "runs": {"fgrpo": {"gamma": 1.0}},
        "train.data": "train",
        "train.steps": 2,
        "train.prompts": 2,
        "train.group_size": 4,
        "train.max_new_tokens": 32,
        "train.cut_off": "grade",
        "rollout": {"n": 4, "max_new_tokens": 32},
        "eval.cut_off": "grade",
    }
    folder = init(tmp_path / "lab", settings, preset="small-llm")
    assert {job.partition("@")[0] for job in run_all(folder)} >= {
        *("prepare", "train", "rollout", "eval", "compare")
    }
    assert [row["k"] for row in rows("compare", "base", "fgrpo", cwd=folder)] == [1]
    verdicts = pl.read_parquet(folder / "artifacts/evals/fgrpo-0-test/verdicts/*")
    assert verdicts["status"].to_list() == ["graded"] * 16
    assert verdicts["extracted"].is_not_null().any()
    trained = AutoModelForCausalLM.from_pretrained(folder / "artifacts/weights/fgrpo-0")
    assert trained.lm_head.weight is trained.model.embed_tokens.weight

    # Mending a gold regrades, and samples nothing.
    (tmp_path / "test.jsonl").write_text("".join(test_rows).replace("#### 18", "#### 19"))
    regraded = {
        "prepare@test",
        "overlap",
        "eval@fgrpo-0-test",
        "eval_base@base-smol-test",
        "compare",
    }
    assert repro(folder) == regraded

    # The trained checkpoint serves as another start model, by content.
    shutil.copytree(folder / "artifacts/weights/fgrpo-0", folder / "again")
    edit(folder, {"models.again.source": "again", "compare.baseline": "fgrpo"})
    fgrpo("eval", "base_again", cwd=folder)
    assert stale(folder) == {"compare"}
