"""Tiny checkpoints of models with a vision tower, experts or recurrent layers, as published."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from model_folders import byte_tokenizer

_SMALL = {
    "vocab_size": 272,
    "vocab_size_per_layer_input": 272,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "max_position_embeddings": 512,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 32,
    "num_experts_per_tok": 2,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "initializer_range": 0.1,
    "bos_token_id": None,
    "eos_token_id": 258,
    "pad_token_id": 256,
    "depth": 1,
    "num_heads": 2,
    "out_hidden_size": 64,
    "image_size": 32,
    "patch_size": 8,
    "num_position_embeddings": 16,
    "position_embedding_size": 16,
} | dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), 4)


def _small(config):
    known = config.to_dict()
    sizes = {name: size for name, size in _SMALL.items() if name in known}
    if "linear_key_head_dim" in known:
        sizes["layer_types"] = ["linear_attention", "full_attention"]
    return sizes | {"model_type": config.model_type}


def start_model(folder, architecture, **options):
    """Writes the checkpoint, and returns the stock model."""
    default = AutoConfig.for_model(architecture)
    parts = {n: _small(getattr(default, n)) for n in default.sub_configs if getattr(default, n)}
    sizes = parts or _small(default)
    config = AutoConfig.for_model(**sizes | options | {"model_type": architecture})
    torch.manual_seed(0)
    auto = AutoModelForImageTextToText if parts else AutoModelForCausalLM
    model = auto.from_config(config).eval()
    model.generation_config.update(do_sample=True, top_k=7)
    model.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    if parts:
        (folder / "preprocessor_config.json").write_text('{"do_resize": false}')
    return model
