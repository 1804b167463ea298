"""The model in training, with all that follows its weights: optimiser, sampler and reference."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from fgrpo.config.train import Train
from fgrpo.errors import InputError, JobError
from fgrpo.files import flush, remove
from fgrpo.jobs.specs.job import Job
from fgrpo.model.devices import choose_device
from fgrpo.model.language_model import LanguageModel
from fgrpo.model.loading import load_module, prepare_model
from fgrpo.model.lora import Adapters
from fgrpo.model.saving import StoredForm
from fgrpo.model.scoring import MAX_LOGPROB_GAP, response_logprobs
from fgrpo.model.sequences import Episode
from fgrpo.model.shape import QUANTIZED, read_shape
from fgrpo.model.sharding import allow_recomputing, average_over_ranks, shard, whole
from fgrpo.sampling.registry import candidates, open_sampler, release_engines
from fgrpo.sampling.workload import Workload
from fgrpo.seeds import derive_seed
from fgrpo.train.loss import Loss
from fgrpo.train.optimizer import Optimizer
from fgrpo.train.own_method import OwnSurrogate
from fgrpo.train.passes import PassPlanner, repays_compiling
from fgrpo.train.update import StepGroups, update


def shards_weights(train: Train, ranks: int, sampler: str = "") -> bool:
    """LoRA's frozen weights stay whole on each rank, so that its sampler can read them too."""
    return ranks > 1 and (not train.lora_rank or sampler == "vllm")


class Trainer:
    """The weights on their ranks, with any adapters, and the optimiser."""

    def __init__(self, folder: Path, train: Train, seed: int, job: Job, sharded: bool) -> None:
        if read_shape(folder).quantized:
            raise InputError(f"{folder}: {QUANTIZED}")
        release_engines()
        job.report.phase("Loading the model")
        self._folder, self._train, self._job, self._sharded = folder, train, job, sharded
        # At a learning rate of 1e-6, bfloat16 weights would round the update away. LoRA's frozen
        # weights need no such care, unless FSDP puts them in one buffer with the adapters.
        dtype = None if train.lora_rank and not sharded else torch.float32
        module, several = load_module(folder, job.runtime, dtype), job.ranks.size > 1
        self._adapters = None
        if train.lora_rank:
            lora_seed = derive_seed("lora", seed)
            self._adapters = Adapters(module, train.lora_rank, train.lora_alpha, lora_seed)
        self.lm = self._place(module)
        if several:  # NCCL takes its memory at its first exchange, and later none is free
            average_over_ranks([torch.zeros(1, device=self.lm.device)])
        betas, replicated = (train.beta1, train.beta2), several and not sharded
        self.optimizer = Optimizer(
            module, betas, train.weight_decay, train.max_grad_norm, replicated
        )

    def save(self, folder: Path) -> None:
        """The start model with new weights. Adapters are merged, and also stored in `adapter/`."""
        adapters, first = self._adapters, self._job.ranks.first
        form = StoredForm(self._folder, self._job.runtime.trust_remote_code)
        changed = adapters.merged(self.lm.dtype, frozen=False) if adapters else self._weights()
        weights = {name: weight.cpu() for name, weight in changed if first}
        adapter = adapters.alone(form.full_name) if adapters else {}
        if first:
            remove(folder)
            form.save(weights, self.lm.dtype if adapters else torch.float32, folder)
            if adapters:
                adapters.save_config(folder / "adapter", form.full_name)
                save_file(adapter, folder / "adapter/adapter_model.safetensors")
            flush(folder)

    def _weights(self) -> Iterator[tuple[str, Tensor]]:
        """One tensor at a time. `named_parameters` would leave out a tied head."""
        if self._adapters:
            return self._adapters.merged(self.lm.dtype)
        return ((name, whole(value)) for name, value in self.lm.module.state_dict().items())

    def _place(self, module: Any) -> LanguageModel:
        job, device = self._job, choose_device(self._job.runtime)
        lm = prepare_model(module if self._sharded else module.to(device), job.runtime, job.report)
        # Each rank plans all ranks' passes, and the plan depends on the path.
        lm.shares_prompt = all(job.ranks.gather(lm.shares_prompt))
        allow_recomputing(lm)
        if self._sharded:
            shard(lm, device, job.ranks.size)
        return lm


class Learner(Trainer):
    """A trainer for RL, which keeps a sampler up to date."""

    def __init__(self, folder: Path, train: Train, seed: int, job: Job, steps: int = 0) -> None:
        """`steps` is the job's length, where `train` gives it in epochs."""
        steps, ranks, runtime = steps or train.steps or 1, job.ranks, job.runtime
        samples = steps * train.prompts * train.group_size
        fixed = (folder, runtime, job.report, train.sampling, samples, job.root, ranks)
        work = Workload(*fixed, reloading=True, adapters=bool(train.lora_rank))
        sharded = shards_weights(train, ranks.size, ranks.once(lambda: candidates(work.demand)[0]))
        super().__init__(folder, train, seed, job, sharded)
        self._start = None
        if train.kl_penalty and not train.lora_rank:
            self._start = self._place(load_module(folder, runtime).requires_grad_(False))
        # Ranks decode unequally long, so they cannot sample from weights that they share.
        self.engine = open_sampler(replace(work, trained=None if sharded else self.lm))
        worth_it = work.on_gpu and repays_compiling(work.shape, train, steps, ranks.size)
        compile_it = worth_it if runtime.compile is None else runtime.compile
        self.passes = PassPlanner(self.lm, job, compile_it, sharded, self.engine.sampler.sleep)

    def update(
        self, step: StepGroups, lr: float, own: OwnSurrogate | None = None
    ) -> dict[str, float]:
        runtime, train, ranks = self._job.runtime, self._train, self._job.ranks
        lengths = (len(e.prompt) + len(e.response) for group in step.groups for e, _ in group)
        self.passes.plan(max(lengths, default=0))
        loss = Loss(self.lm, train, self._start_logprobs if train.kl_penalty else None, own)
        metrics = update(loss, self.optimizer, step, lr, self.passes.retrying, ranks)
        limit = runtime.max_logprob_gap or MAX_LOGPROB_GAP[self.lm.dtype]
        if (gap := metrics["logprob_gap"]) > limit:
            raise JobError(
                f"The sampler's log-probabilities are {gap:.3g} nats a token from the trainer's, "
                f"over the limit of {limit:g}. Its weights are probably stale. This step was not "
                "saved. Set runtime.sampler to torch, or, if the gap has been steady since step 1 "
                "and so is rounding, raise runtime.max_logprob_gap."
            )
        self.refresh_sampler()
        return metrics

    def refresh_sampler(self) -> None:
        if not self.engine.sampler.follows(self.lm):
            self.engine.sampler.load_weights(self._weights())

    def _start_logprobs(self, episodes: Sequence[Episode]) -> Tensor:
        if self._start:
            return response_logprobs(self._start, episodes, self._train.temperature)
        assert self._adapters
        with self._adapters.off():
            return response_logprobs(self.lm, episodes, self._train.temperature)
