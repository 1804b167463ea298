"""A trained model loads wherever its start model did, with stock transformers and peft."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from huggingface_hub import split_torch_state_dict_into_shards
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from fgrpo.config.runtime import Runtime
from fgrpo.config.train import Train
from fgrpo.jobs.specs.job import Job
from fgrpo.model.adapter_folder import merge
from fgrpo.model.loading import load_module
from fgrpo.model.narrowing import link_as
from fgrpo.model.saving import StoredForm
from fgrpo.model.sequences import Episode
from fgrpo.train.checkpoint import Checkpointer, state_folder
from fgrpo.train.learner import Learner
from fgrpo.train.optimizer import Optimizer
from fgrpo.train.update import StepGroups
from job_runs import At, do, interrupt, last_checkpoint, outputs, planned, run
from start_models import start_model
from tiny_models import Notes

IDS = torch.tensor([[3, 4, 5, 2, 6, 7, 3]])
CPU = Runtime(device="cpu")
slow = partial(pytest.param, marks=pytest.mark.full)


def tensors(folder):
    return {n: t for file in folder.glob("*.safetensors") for n, t in load_file(file).items()}


def assert_computes(model, logits):
    torch.testing.assert_close(model(IDS).logits, logits, atol=1e-4, rtol=0)


def assert_like_its_start(trained, start, dtype=torch.float32):
    """The same tensors and files, with a new language model and all else as it was."""
    new, old = tensors(trained), tensors(start)
    assert new.keys() == old.keys()
    changed = {name for name in old if not new[name].equal(old[name].to(dtype))}
    assert changed
    if any("language_model" in name for name in old):
        assert all("language_model" in name or "lm_head" in name for name in changed)
    for file in {*start.glob("*.j*")} - {start / "config.json", *start.glob("*.index.json")}:
        assert (trained / file.name).read_bytes() == file.read_bytes()
    new, old = (json.loads((folder / "config.json").read_bytes()) for folder in (trained, start))
    assert new["architectures"] == old["architectures"]


def train_one_step(folder, runtime=CPU, **settings):
    train = Train(model="m", data="d", weight_decay=0.1, **settings)
    learner = Learner(folder, train, 0, Job(None, folder, folder, runtime, Notes()))
    ids = IDS[0].numpy().astype(np.int32)
    group = [(Episode(ids[:3], ids[3:]), 1.0), (Episode(ids[:3], ids[:2]), -1.0)]
    learner.update(StepGroups([group]), lr=0.01)
    return learner


@pytest.mark.parametrize("rank", [None, 2], ids=["whole", "lora"])
@pytest.mark.parametrize(
    "architecture",
    ["qwen3_5", "gemma3", "qwen3_moe", *map(slow, ["mistral3", "gemma4", "mixtral", "gpt_oss"])],
)
def test_a_trained_model_loads_as_its_start_did(tmp_path, architecture, rank):
    stock = start_model(start := tmp_path / "start", architecture)
    before = stock(IDS).logits
    assert_computes(load_module(start, CPU), before)
    learner = train_one_step(start, lora_rank=rank)
    assert not any("vis" in name for name, _ in learner.lm.module.named_parameters())
    learner.save(trained := tmp_path / "trained")
    assert_like_its_start(trained, start)
    after = learner.lm.module(IDS).logits
    assert (after - before).abs().max() > 0.01
    assert_computes(type(stock).from_pretrained(trained), after)
    if rank:
        assert_computes(PeftModel.from_pretrained(stock, trained / "adapter"), after)
        merge(trained / "adapter", start, merged := tmp_path / "merged", CPU)
        assert_like_its_start(merged, start)
        assert_computes(type(stock).from_pretrained(merged), after)


def test_shards_and_unread_tensors_are_kept_and_other_weights_are_not(tmp_path, monkeypatch):
    stock = start_model(start := tmp_path / "start", "qwen3_5")
    held = tensors(start) | {"mtp.fc.weight": torch.randn(4, 4)}
    (start / "model.safetensors").unlink()
    places = {name: f"part{i % 2}.safetensors" for i, name in enumerate(held)}
    for file in set(places.values()):
        save_file({name: held[name] for name in held if places[name] == file}, start / file)
    index = {"metadata": {}, "weight_map": places}
    (start / "model.safetensors.index.json").write_text(json.dumps(index))
    small = partial(split_torch_state_dict_into_shards, max_shard_size="100KB")
    monkeypatch.setattr("fgrpo.model.saving.split_torch_state_dict_into_shards", small)
    learner = train_one_step(start)
    stale = ["pytorch_model.bin", "pytorch_model.bin.index.json", "trainer_state.json"]
    for name in stale:
        (start / name).write_text("{}")
    learner.save(trained := tmp_path / "trained")
    for name in stale:
        assert not (trained / name).exists()
        (start / name).unlink()
    assert_like_its_start(trained, start)
    assert len(list(trained.glob("*.safetensors"))) > 2
    assert_computes(type(stock).from_pretrained(trained), learner.lm.module(IDS).logits)

    link_as("bfloat16", trained, narrow := tmp_path / "narrow")
    assert_like_its_start(narrow, start, torch.bfloat16)
    assert {p.dtype for p in type(stock).from_pretrained(narrow).parameters()} == {torch.bfloat16}


def test_a_bfloat16_start_keeps_the_small_steps_of_float32_training(tmp_path):
    stock = start_model(wide := tmp_path / "wide", "gemma3")
    link_as("bfloat16", wide, start := tmp_path / "start")
    (learner := train_one_step(start)).save(trained := tmp_path / "trained")
    assert_computes(type(stock).from_pretrained(trained), learner.lm.module(IDS).logits)


def test_an_adapter_of_the_language_model_alone_merges_with_its_own_head(tmp_path):
    stock = start_model(start := tmp_path / "start", "qwen3_5", tie_word_embeddings=True)
    config = LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    config.modules_to_save = ["lm_head"]
    adapted = get_peft_model(load_module(start, CPU), config)
    torch.nn.init.normal_(adapted.lm_head.modules_to_save["default"].weight, std=0.1)
    adapted.save_pretrained(tmp_path / "adapter")
    merge(tmp_path / "adapter", start, tmp_path / "merged", CPU)
    assert_computes(type(stock).from_pretrained(tmp_path / "merged"), adapted(IDS).logits)


@pytest.mark.parametrize("architecture", ["qwen3_5", "mixtral"])
def test_vllm_gets_the_tensors_that_it_read_from_the_files(tmp_path, architecture):
    start_model(tmp_path, architecture)
    weights = load_module(tmp_path, CPU).state_dict().items()
    stored = {name: t for name, t in tensors(tmp_path).items() if "visual" not in name}
    torch.testing.assert_close(dict(StoredForm(tmp_path, False).convert(weights)), stored)


def test_a_state_that_was_saved_with_the_tower_is_resumed(tmp_path):
    """Version 0.2.0 trained the class that AutoModelForCausalLM gives."""
    start_model(start := tmp_path / "start", "gemma3")
    job = Job(None, tmp_path, tmp_path, CPU, Notes())
    optimizer = Optimizer(old := AutoModelForCausalLM.from_pretrained(start))
    old(IDS, labels=IDS).loss.backward()
    optimizer.step(0.01)
    with Checkpointer(job, optimizer) as checkpointer:
        checkpointer.save(1, state_folder(job, 1))
    optimizer = Optimizer(new := load_module(start, CPU))
    assert Checkpointer(job, optimizer).restore() == 1
    assert_computes(new, old(IDS).logits)


def planned_run(folder, architecture, settings):
    """Random weights solve no maze, so the entropy bonus is what moves them."""
    stock = start_model(folder / "start", architecture)
    train = {"entropy_bonus": 0.01, "lr": 0.01, "prompts": 2, "group_size": 2, "max_new_tokens": 4}
    settings = settings | {f"train.{name}": value for name, value in train.items()}
    do(folder, "start@tiny", settings | {"models.tiny": {"source": "start"}})
    return type(stock), planned(folder, "train@fgrpo-0")


@pytest.mark.full
def test_a_resumed_job_writes_the_same_checkpoints(lab):
    settings = {"runtime.checkpoint_seconds": 0, "train.checkpoint_dtype": "bfloat16"}
    kind, spec = planned_run(folder := lab(), "gemma3", settings)
    killed = shutil.copytree(folder, folder.with_name("killed"))
    run(folder, spec)
    with pytest.raises(KeyboardInterrupt):
        run(killed, spec, At(2, interrupt))
    assert "Resuming after step 2." in run(killed, spec)
    assert outputs(killed, spec) == outputs(folder, spec)
    assert_like_its_start(last_checkpoint(killed), folder / "start", torch.bfloat16)
    assert kind.from_pretrained(last_checkpoint(killed)).dtype == torch.bfloat16


@pytest.mark.full
def test_two_ranks_write_the_whole_model(lab):
    _, spec = planned_run(folder := lab(), "mistral3", {"runtime.processes": 2})
    run(folder, spec)
    assert_like_its_start(last_checkpoint(folder), folder / "start")
