"""Tiny random models of any architecture, with windows shorter than the tests' sequences."""

import copy

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from fgrpo.model.language_model import LanguageModel
from tiny_models import SHAPE

DENSE = [
    "gemma3_text",
    "llama",
    "mistral",
    "qwen2",
    "qwen3",
    "gemma",
    "gemma2",
    "gemma4_text",
    "olmo2",
    "olmo3",
    "smollm3",
    "phi",
    "phi3",
    "granite",
    "cohere2",
    "starcoder2",
    "glm4",
    "exaone4",
    "gpt2",
    "gpt_neox",
]
MOE = [
    "gpt_oss",
    "qwen3_moe",
    "qwen2_moe",
    "mixtral",
    "olmoe",
    "deepseek_v3",
    "granitemoe",
    "glm4_moe",
]
HYBRID = [
    "qwen3_5_text",
    "qwen3_5_moe_text",
    "qwen3_next",
    "olmo_hybrid",
    "lfm2",
    "nemotron_h",
    "falcon_h1",
]

_SIZES = SHAPE | {"num_hidden_layers": 4, "n_embd": 32, "n_layer": 2, "n_head": 4}
_SIZES |= dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts"], 4)
_SIZES |= {"num_experts_per_tok": 2, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1}
_SIZES |= dict.fromkeys(["moe_intermediate_size", "shared_expert_intermediate_size"], 16)
_SIZES |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
_SIZES |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
_OWN = {
    "gemma2": {"attn_logit_softcapping": 1.0, "final_logit_softcapping": 2.0},
    "gemma3_text": {"layer_types": ["sliding_attention", "full_attention"] * 2},
    "gemma4_text": {"vocab_size_per_layer_input": 13, "hidden_size_per_layer_input": 8}
    | {"global_head_dim": 16},
    "granite": {"logits_scaling": 3.0, "residual_multiplier": 0.5, "attention_multiplier": 0.2},
    "deepseek_v3": {"num_key_value_heads": 4, "q_lora_rank": 8, "kv_lora_rank": 8}
    | {"qk_rope_head_dim": 8, "qk_nope_head_dim": 4, "v_head_dim": 6},
    "lfm2": {"full_attn_idxs": [1, 3]},
    "nemotron_h": {"mamba_num_heads": 4, "mamba_head_dim": 8, "ssm_state_size": 8, "n_groups": 2}
    | {"chunk_size": 8, "moe_shared_expert_intermediate_size": 16},
    "falcon_h1": {"mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 8},
}


def stock_model(architecture, **options):
    defaults = AutoConfig.for_model(architecture).to_dict()
    sizes = {name: value for name, value in _SIZES.items() if name in defaults}
    sizes |= {"sliding_window": 5} if defaults.get("sliding_window") else {}
    config = AutoConfig.for_model(architecture, **sizes | _OWN.get(architecture, {}) | options)
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def fast_and_stock(architecture, **options):
    stock = stock_model(architecture, **options)
    return LanguageModel(copy.deepcopy(stock)), stock
