"""Sizes read from a model's files, against the tensors of the model that transformers builds."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from architectures import stock_model
from fgrpo.config.runtime import Runtime
from fgrpo.model.loading import load_module
from fgrpo.model.lora import Adapters
from fgrpo.model.shape import read_shape, shape_of
from fgrpo.train.footprint import Footprint, Passes
from start_models import start_model


@pytest.mark.parametrize("architecture", ["qwen3_5", "mistral3", "mixtral", "qwen3_next"])
def test_parameters_and_adapters_are_those_that_training_has(tmp_path, architecture):
    stock = start_model(tmp_path, architecture)
    shape, module = read_shape(tmp_path), load_module(tmp_path, Runtime())
    assert shape.parameters == module.num_parameters()
    assert shape.parameters + shape.untrained == stock.num_parameters()
    Adapters(module, rank=3, alpha=1, seed=0)
    assert shape.adapter_parameters(3) == module.num_parameters(only_trainable=True)


@pytest.mark.parametrize("architecture", ["qwen3_5_text", "lfm2", "nemotron_h", "qwen3_moe"])
def test_only_attention_layers_have_a_cache(architecture):
    model = stock_model(architecture)
    cache = model.generate(
        torch.tensor([[3, 4, 5]]), max_new_tokens=1, return_dict_in_generate=True
    )
    keys = [getattr(layer, "keys", None) for layer in cache.past_key_values.layers]
    held = sum(2 * tensor.numel() for tensor in keys if tensor is not None)
    assert held == 3 * shape_of(model.config.to_dict()).cached_values > 0


def test_a_mixture_is_sized_before_its_weights_are_downloaded():
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model("qwen3_moe"))
    shape = shape_of(model.config.to_dict())
    assert shape.parameters == pytest.approx(model.num_parameters(), rel=1e-3)


def kept_for_the_gradient(model, tokens):
    weights, kept = {p.untyped_storage().data_ptr() for p in model.parameters()}, {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        model.set_attn_implementation("sdpa")
        model(torch.ones(1, tokens, dtype=torch.long), use_cache=False)
    return sum(size for place, size in kept.items() if place not in weights)


MOE = {"num_experts": 64, "num_local_experts": 64, "num_experts_per_tok": 8}
DELTA = {"linear_key_head_dim": 128, "linear_value_head_dim": 128}


@pytest.mark.parametrize(
    ("architecture", "sizes", "lora", "tokens"),
    [
        ("qwen3_moe", MOE, False, 128),
        ("qwen3_moe", MOE, True, 8),
        ("qwen3_5_text", DELTA, False, 128),
    ],
)
def test_a_pass_is_planned_for_about_what_autograd_keeps(architecture, sizes, lora, tokens):
    model = stock_model(architecture, **sizes)
    if lora:
        Adapters(model, rank=1, alpha=1, seed=0)
    footprint = Footprint(shape_of(model.config.to_dict()), 4, False, 0, adapts_experts=lora)
    planned = footprint.pass_bytes(Passes(tokens, tokens), tokens)
    assert 0.9 < planned / kept_for_the_gradient(model, tokens) < 1.7
