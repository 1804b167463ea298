"""The whole pipeline through the triton sampler, under the interpreter."""

import json
from collections import Counter

import polars as pl
import pytest

from commands import edit
from job_runs import assert_same_training, details, do, steps
from model_folders import save_model

pytestmark = pytest.mark.full
JOBS = (
    "prepare@sums prepare@held start@m train@grpo-0 select@grpo-0 rollout@base-m-held "
    "rollout@grpo-0-held eval@base-m-held eval@grpo-0-held compare@compare"
)


def test_gsm8k_gives_the_torch_samplers_results(reference_data, tmp_path):
    files = [reference_data / f"problems/gsm8k_{part}.jsonl" for part in ("train_2000", "test")]
    rows = [json.loads(line) for file in files for line in file.read_text().splitlines()[:2]]
    common = Counter(word for row in rows for word in row["question"].split()).most_common(4)
    # A model that knows little besides the answers is sometimes right, and so has a gradient.
    words = [*(word for word, _ in common), *(row["answer"].split()[-1] for row in rows)]
    model, results = save_model(tmp_path / "model", words), {}
    params = {
        "data": {
            n: {"file": str(f), "limit": 2} for n, f in zip(("sums", "held"), files, strict=True)
        },
        "models": {"m": {"source": str(model)}},
        "train": {"model": "m", "data": "sums", "steps": 2, "prompts": 2, "group_size": 6}
        | {"max_new_tokens": 2, "cut_off": "grade", "lr": 0.01, "warmup_steps": 0},
        "runs": {"grpo": {}},
        "seeds": [0],
        "benchmarks": ["held"],
        "rollout": {"n": 4, "max_new_tokens": 2, "top_p": 0.95},
        "eval": {"cut_off": "grade"},
    }
    for sampler in ("torch", "triton"):
        (folder := tmp_path / sampler).mkdir()
        (folder / "dvc.yaml").touch()
        (folder / "params.yaml").write_text(json.dumps(params))
        edit(folder, {"runtime": {"sampler": sampler, "sample_batch": 4}})
        for job in JOBS.split():
            do(folder, job)
        samples = pl.read_parquet(folder / "artifacts/rollouts/grpo-0-held")
        counts = (folder / "artifacts/evals/grpo-0-held/counts.csv").read_text()
        results[sampler] = samples.drop("logprob").rows(), counts, steps(folder, "grpo-0")

    assert {details(folder, job)["sampler"] for job in JOBS.split()[3:7:3]} == {"triton"}
    assert (folder / "artifacts/compare/report.html").exists()
    assert results["triton"][:2] == results["torch"][:2]
    ours, theirs = (results[name][2] for name in ("triton", "torch"))
    assert ours["reward"].to_list() == theirs["reward"].to_list()
    assert ours["grad_norm"][0] > 0
    assert ours["entropy"].to_list() == pytest.approx(theirs["entropy"].to_list(), rel=1e-4)
    assert ours["logprob_gap"].max() < 1e-4


def test_two_ranks_train_through_it_with_compiled_lora(lab):
    settings = {"train.steps": 2, "train.prompts": 2, "train.group_size": 4, "train.lora_rank": 2}
    settings |= {"train.max_new_tokens": 3, "train.entropy_bonus": 0.1, "train.lr": 1e-3}
    one, two = lab(), lab()
    do(one, "train@fgrpo-0", settings)
    fast = {"runtime.sampler": "triton", "runtime.processes": 2, "runtime.compile": True}
    do(two, "train@fgrpo-0", settings | fast)
    assert details(two, "train@fgrpo-0")["sampler"] == "triton"
    assert_same_training(one, two)
