"""Builds every kernel of a decoding step for cards that are absent, and prints a row for each.

The step runs on tensors with no data, and each launch only compiles. It is a script because the
tests' own process has Triton's interpreter on.
"""

import json
import sys
from unittest.mock import patch

import torch
import triton
from transformers import AutoConfig, AutoModelForCausalLM
from triton.backends.compiler import GPUTarget

from fgrpo.config.rollout import Sampling
from fgrpo.sampling.gpu.runner import Runner

SHAPES = {
    "1.5b": {"hidden_size": 1536, "intermediate_size": 8960, "num_attention_heads": 12},
    "7b": {"hidden_size": 3584, "intermediate_size": 18944, "num_attention_heads": 28},
}
SHAPES["1.5b"] |= {"num_key_value_heads": 2, "vocab_size": 151936}
SHAPES["7b"] |= {"num_key_value_heads": 4, "vocab_size": 152064}
SHAPES["maze"] = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2}
SHAPES["maze"] |= {"num_key_value_heads": 2, "vocab_size": 8}


class AbsentCard:
    def __init__(self, capability):
        self.get_current_target = lambda: GPUTarget("cuda", capability, 32)
        self.get_current_device = lambda: capability
        self.get_current_stream = lambda device: 0


def build(shape, capability, dtype):
    triton.runtime.driver.set_active(AbsentCard(capability))
    built, launch = {}, triton.JITFunction.run

    def only_compile(kernel, *args, warmup, **options):
        compiled = launch(kernel, *args, warmup=True, **options)
        built[compiled.hash] = compiled

    config = AutoConfig.for_model("qwen2", num_hidden_layers=28, **SHAPES[shape])
    with torch.device("meta"):
        module = AutoModelForCausalLM.from_config(config, dtype=dtype)
    runner = Runner(module, [0], 2048, config.max_position_embeddings, programs=264)
    with torch.no_grad(), patch.object(triton.JITFunction, "run", only_compile):
        runner._step(8, Sampling(temperature=0.7, top_k=5, top_p=0.9))
        runner._step(2048, Sampling())
    return list(built.values())


def rows(target):
    shape, capability, dtype = target.split()
    return [
        {
            "kernel": kernel.name,
            "shared": kernel.metadata.shared,
            "binary": len(kernel.asm["cubin"]),
            "tensor_cores": "mma" in kernel.asm["ptx"],
            "wide_copies": "cp.async.cg" in kernel.asm["ptx"],
        }
        for kernel in build(shape, int(capability), dtype)
    ]


if __name__ == "__main__":
    print(json.dumps({target: rows(target) for target in sys.argv[1:]}))
