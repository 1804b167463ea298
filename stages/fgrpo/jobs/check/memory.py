"""The memory that a job takes on each device, worked out with the planners that it will use."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from fgrpo.config.train import Train
from fgrpo.jobs.check.machine import Machine
from fgrpo.model.shape import Shape
from fgrpo.sampling.gpu.budget import ROWS, fit_sampling
from fgrpo.sampling.registry import candidates
from fgrpo.sampling.torch_sampler import BATCH_ROWS
from fgrpo.sampling.vllm_options import SHARE_OF_FREE_MEMORY
from fgrpo.sampling.workload import Demand
from fgrpo.train.footprint import Footprint
from fgrpo.train.learner import shards_weights

CUDA_CONTEXT_BYTES = 500_000_000
_USUAL_CARD_BYTES = 80 * 10**9
"""Assumed where the job's GPUs are on another machine."""


class Memory(NamedTuple):
    least: int
    """Below this, the job cannot run however short its responses turn out."""
    expected: int
    """Its peak on this device. On a GPU, the cache and the passes grow into what is free."""


@dataclass(frozen=True)
class ModelJob:
    """A job that samples from a model, trains it, or both."""

    shape: Shape
    folder: Path | None
    machine: Machine
    prompt_tokens: int
    max_new_tokens: int
    problems: int
    n: int
    """This and `problems` are those of one step, or of a whole rollout."""
    train: Train | None = None
    steps: int = 1
    samples: bool = True

    @cached_property
    def sampler(self) -> str:
        if not self.samples:
            return "torch"
        machine, train = self.machine, self.train
        sizes = self.max_new_tokens, self.steps * self._rows
        where = self.shape, self.folder, machine.runtime, machine.gpu
        return candidates(Demand(*where, *sizes, bool(train), bool(train and train.lora_rank)))[0]

    @property
    def trained_parameters(self) -> int:
        rank = self.train and self.train.lora_rank
        return self.shape.adapter_parameters(rank) if rank else self.shape.parameters

    @property
    def weight_bytes(self) -> int:
        """The size of one weight in the trainer, and so in its checkpoints."""
        frozen = self.train and self.train.lora_rank and self._shards == 1
        return self.machine.value_bytes if frozen else 4

    def memory(self) -> Memory:
        least, expected = self._training(self.train) if self.train else self._rollout()
        return Memory(least + self._context_bytes, max(least, expected) + self._context_bytes)

    def remedy(self) -> str | None:
        """A setting that alone lets the job fit, with the least change to the experiment."""
        room = self.machine.memory or 0
        return next((text for text, job in self._variants() if job.memory().least <= room), None)

    @property
    def _rows(self) -> int:
        return -(-self.problems * self.n // self.machine.ranks)

    @property
    def _shards(self) -> int:
        ranks = self.machine.ranks
        return ranks if self.train and shards_weights(self.train, ranks, self.sampler) else 1

    @property
    def _context_bytes(self) -> int:
        return CUDA_CONTEXT_BYTES * self.machine.gpu

    @property
    def _room(self) -> int:
        return (self.machine.memory or _USUAL_CARD_BYTES) - self._context_bytes

    def _rollout(self) -> Memory:
        runtime, vllm = self.machine.runtime, self.sampler == "vllm"
        parts = runtime.vllm_gpus if vllm else 1
        weights = self.shape.parameters * self.machine.value_bytes // parts
        least, expected = self._sampling(weights)
        if vllm and {"quantization", "cpu_offload_gb"} & set(runtime.vllm):
            return Memory(0, min(self._room, weights + expected))
        return Memory(weights + least // parts, weights + expected)

    def _sampling(self, held: int) -> Memory:
        """What the sampler takes beside `held` bytes of weights and optimiser state."""
        machine, shape, free = self.machine, self.shape, max(0, self._room - held)
        value_bytes, asked = machine.value_bytes, machine.runtime.sample_batch
        one = (self.prompt_tokens + self.max_new_tokens) * shape.cached_values * value_bytes
        one += 4 * shape.state_values  # in float32
        if self.sampler == "triton":
            rows = min(self._rows, asked or ROWS)
            prompts = np.full(min(self.problems, rows), self.prompt_tokens)
            budget = fit_sampling(shape, value_bytes, prompts, self.max_new_tokens, rows, free)
            return Memory(one, budget.bytes)
        if self.sampler == "vllm" and machine.gpu:
            return Memory(one, int(SHARE_OF_FREE_MEMORY * free))
        wanted = min(self._rows, asked or BATCH_ROWS) * one
        return Memory(0, max(one, min(wanted, free)) if machine.gpu else wanted)

    def _training(self, train: Train) -> Memory:
        machine, shape, shards = self.machine, self.shape, self._shards
        value_bytes, trained = machine.value_bytes, self.trained_parameters
        copy, mixed = shape.parameters * value_bytes, value_bytes < self.weight_bytes
        held = 12 * trained  # float32 weights and two moments
        if train.lora_rank:
            held += shape.parameters * self.weight_bytes
        elif train.kl_penalty:
            held += copy
        held //= shards
        shared = shards == 1 and (
            self.sampler == "torch" or (self.sampler == "triton" and not mixed)
        )
        own = copy if self.samples and not shared else 0
        sampling = self._sampling(held + own) if self.samples else Memory(0, 0)

        # vLLM sleeps during the update; the other samplers keep their weights.
        updating = held + own * (self.sampler != "vllm" or not machine.gpu)
        footprint = Footprint(shape, value_bytes, mixed, trained, shards, bool(train.lora_rank))
        passes = self._passes(train, footprint, self._room - updating, sampling.expected)
        updating += footprint.fixed_bytes
        return Memory(
            max(held + own + sampling.least, updating),
            max(held + own + sampling.expected, updating + passes),
        )

    def _passes(self, train: Train, footprint: Footprint, free: int, cache: int) -> int:
        """The peak of the update's passes, with the sampler's cache if that is kept meanwhile."""
        machine, longest = self.machine, self.prompt_tokens + self.max_new_tokens
        passes = footprint.fit(machine.runtime, free - cache if machine.gpu else None)
        if not (machine.gpu and self.sampler == "triton" and footprint.is_ample(passes, longest)):
            passes, cache = footprint.fit(machine.runtime, free if machine.gpu else None), 0
        group = self.prompt_tokens + self.n * self.max_new_tokens
        tokens = min(train.mini_batch_prompts, train.prompts) * group // machine.ranks
        sizes = longest, min(tokens, passes.tokens)
        return cache + max(footprint.pass_bytes(passes, size) for size in sizes)

    def _variants(self) -> Iterator[tuple[str, Self]]:
        machine, train = self.machine, self.train

        def with_runtime(**settings: Any) -> Machine:
            return replace(machine, runtime=machine.runtime.model_copy(update=settings))

        yield "runtime.sampler=auto", replace(self, machine=with_runtime(sampler="auto"))
        if machine.gpu:
            yield "runtime.dtype=bfloat16", replace(self, machine=replace(machine, value_bytes=2))
        if train and not train.lora_rank:
            lora = train.model_copy(update={"lora_rank": 32})
            yield "train.lora_rank=32", replace(self, train=lora)
        for limit in (self.max_new_tokens // part for part in (2, 4, 8)):
            section = "train" if train else "rollout"
            yield f"{section}.max_new_tokens={limit}", replace(self, max_new_tokens=limit)
        for gpus in (2, 4, 8) if machine.gpu else ():
            if train:
                yield (
                    f"runtime.processes={gpus}",
                    replace(self, machine=replace(machine, processes=gpus)),
                )
            else:
                split = with_runtime(vllm={"tensor_parallel_size": gpus})
                yield f"runtime.vllm.tensor_parallel_size={gpus}", replace(self, machine=split)
