"""The memory that a job takes on each device."""

from typing import NamedTuple

from fgrpo.config.train import Train
from fgrpo.jobs.check.machine import Machine
from fgrpo.model.language_model import LOGITS_AT_ONCE
from fgrpo.model.sequences import PASS_TOKENS
from fgrpo.model.shape import Shape
from fgrpo.sampling.torch_sampler import BATCH_ROWS
from fgrpo.sampling.vllm_options import PARALLEL

_PAGED_SEQUENCES = 16
"""A paged sampler waits for room. With room for fewer than these it is of little use."""


class Memory(NamedTuple):
    least: int
    """Weights and optimiser state, which no runtime setting lowers."""
    expected: int


def for_sampling(shape: Shape, length: int, rows: int, machine: Machine) -> Memory:
    """`rows` sequences of `length` tokens are wanted."""
    options = machine.runtime.vllm if machine.vllm else {}
    parts = 1
    for name in PARALLEL:
        parts *= value if isinstance(value := options.get(name), int) and value > 0 else 1
    weights = shape.parameters * machine.value_bytes // parts
    smaller = "quantization" in options or "cpu_offload_gb" in options
    return Memory(0 if smaller else weights, weights + _cache(shape, length, rows, machine))


def for_training(shape: Shape, train: Train, prompt_tokens: int, machine: Machine) -> Memory:
    ranks, length = machine.ranks, prompt_tokens + train.max_new_tokens
    copy, trained = shape.parameters * machine.value_bytes, trained_parameters(shape, train)
    held = 12 * trained  # float32 weights and two moments
    if train.lora_rank:
        held += shape.parameters * weight_bytes(train, machine)
    elif train.kl_penalty:
        held += copy
    updating = (held + 4 * trained) // ranks
    # vLLM sleeps during the update; the other samplers keep their copy.
    sampler = copy if machine.paged or ranks > 1 else 0
    sampling = held // ranks + sampler
    extra = _activations(shape, train, length, machine)
    extra += 0 if machine.vllm and machine.gpu else sampler
    if ranks > 1:  # the embeddings and their gradient are whole during a pass
        extra += shape.embeddings * (machine.value_bytes + 4)
    elif machine.value_bytes < weight_bytes(train, machine):
        extra += copy  # autocast's
    cache = _cache(shape, length, -(-train.prompts // ranks) * train.group_size, machine)
    return Memory(max(updating, sampling), max(updating + extra, sampling + cache))


def trained_parameters(shape: Shape, train: Train) -> int:
    return shape.adapter_parameters(train.lora_rank) if train.lora_rank else shape.parameters


def weight_bytes(train: Train, machine: Machine) -> int:
    """Of one weight in the trainer, and so in its checkpoints."""
    return machine.value_bytes if train.lora_rank and machine.ranks == 1 else 4


def _cache(shape: Shape, length: int, rows: int, machine: Machine) -> int:
    at_once = _PAGED_SEQUENCES if machine.paged else machine.runtime.sample_batch or BATCH_ROWS
    return min(rows, at_once) * length * shape.cached_values * machine.value_bytes


def _activations(shape: Shape, train: Train, length: int, machine: Machine) -> int:
    runtime, rows = machine.runtime, train.mini_batch_prompts * train.group_size
    # On a GPU the passes follow the free memory, so what counts is the smallest.
    asked = runtime.micro_batch_tokens or (0 if machine.gpu else PASS_TOKENS)
    tokens, wanted = min(max(asked, length), rows * length), runtime.activation_checkpointing
    kept = shape.activation_bytes(machine.value_bytes, machine.gpu if wanted is None else wanted)
    return tokens * kept + 16 * min(LOGITS_AT_ONCE, tokens * shape.vocabulary)
