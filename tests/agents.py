"""Tiny models that take many turns, and workspaces in which they do."""

import json
import shutil
from pathlib import Path

import polars as pl
import torch
import yaml
from transformers import LlamaConfig, LlamaForCausalLM

from job_runs import do
from model_folders import byte_tokenizer

GUESS = Path(__file__).parent / "episodes/guess.py"


def call(name, **arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


def choosing_model(folder, phrases, noise=0.02):
    """A Llama whose every turn is one of `phrases`. With noise, the context tilts its choice."""
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(list(phrases))
    ids, end = tokenizer.convert_tokens_to_ids(list(phrases)), tokenizer.eos_token_id
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=len(tokenizer), num_hidden_layers=1, eos_token_id=end, bos_token_id=None, **sizes
    )
    model = LlamaForCausalLM(config)
    with torch.no_grad():
        for weight in (p for p in model.parameters() if p.dim() == 2):
            weight.normal_(0, noise)
        into, out = model.model.embed_tokens.weight, model.lm_head.weight
        into[:, 0] += 1
        into[ids, :2] += torch.tensor([-1.0, 1.0])
        out[ids, 0] += 4
        out[end, 1] += 4
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def workspace(folder, phrases, data, rows=(), code="", noise=0.02, template="tools", **sections):
    """One data set `d`, one model `m` and one run `r`. `own.py` holds `code`."""
    folder.mkdir(exist_ok=True)
    choosing_model(folder / "model", phrases, noise)
    shutil.copy(GUESS, folder)
    (folder / "own.py").write_text(code)
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "dvc.yaml").touch()
    train = {"model": "m", "data": "d", "steps": 3, "prompts": 4, "group_size": 4, "lr": 1e-3}
    params = {
        "data": {"d": data | ({"file": "rows.jsonl"} if rows else {})},
        "models": {"m": {"source": "model", "chat_template": template}},
        "train": train | {"max_new_tokens": 300, "warmup_steps": 0} | sections.pop("train", {}),
        "runs": {"r": {}},
        "benchmarks": ["d"],
        "rollout": {"n": 8, "max_new_tokens": 300} | sections.pop("rollout", {}),
        "runtime": {"device": "cpu", "checkpoint_seconds": 0} | sections.pop("runtime", {}),
    }
    (folder / "params.yaml").write_text(yaml.safe_dump(params | sections))
    return folder


def evaluated(folder):
    """The start model's episodes with their verdicts. `said` has each one's messages."""
    for name in ("prepare@d", "start@m", "rollout@base-m-d", "eval@base-m-d"):
        do(folder, name)
    samples, verdicts = (
        pl.read_parquet(folder / f"artifacts/{part}/*.parquet").to_dicts()
        for part in ("rollouts/base-m-d", "evals/base-m-d/verdicts")
    )
    return [
        sample | verdict | {"said": json.loads(sample["transcript"]["messages"])}
        for sample, verdict in zip(samples, verdicts, strict=True)
    ]
