"""Sampling with a vLLM engine that lives in this process."""

import gc
import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fgrpo.config.rollout import Sampling
from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError, JobError, import_extra
from fgrpo.model.devices import choose_device, choose_dtype
from fgrpo.ranks import Ranks
from fgrpo.sampling.sampler import Sampler, SampleRequest, Samples
from fgrpo.seeds import signed

BATCH_ROWS = 4096
_PARALLEL = ("tensor_parallel_size", "pipeline_parallel_size")
_SHARE_OF_FREE_MEMORY = 0.85
_ENVIRONMENT = {
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_NO_USAGE_STATS": "1",
}


class VllmSampler(Sampler):
    def __init__(
        self,
        folder: Path,
        stop_ids: Collection[int],
        runtime: Runtime,
        ranks: Ranks,
        reloading: bool,
    ) -> None:
        """An engine that is to be given new weights is never split over devices."""
        for name, value in _ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # weights are handed over in memory
        self._vllm = import_extra("vllm", "vllm")
        self._device, self._stop_ids = choose_device(runtime), sorted(stop_ids)
        self._dtype = str(choose_dtype(runtime)).removeprefix("torch.")
        self._sleeps, self._asleep = reloading and self._device.type == "cuda", False
        self._shared = ranks.size > 1
        self.batch_rows = runtime.sample_batch or BATCH_ROWS
        options = self._options(folder, runtime, ranks, reloading)
        if self._shared:
            self.ranks = int(np.prod([options.get(name, 1) for name in _PARALLEL]))
            if ranks.size % self.ranks:
                raise InputError(f"{ranks.size} processes do not form engines of {self.ranks}.")
        try:
            self._llm = self._vllm.LLM(**options)
        except (TypeError, ValueError, RuntimeError) as error:
            raise JobError(
                f"vLLM did not start: {error}\nCheck runtime.vllm, or set runtime.sampler to torch."
            ) from None
        if self.ranks > 1 and self._device.type == "cpu":
            # These have fixed names and outlive the ranks, and the next job would fail on them.
            ranks.wait()
            for segment in Path("/dev/shm").glob("-[tp]p:*-cpushm_*"):
                segment.unlink(missing_ok=True)

    def sample(self, requests: Sequence[SampleRequest], sampling: Sampling) -> Samples:
        limit = self._llm.llm_engine.model_config.max_model_len
        if (needed := max(len(r.prompt) for r in requests) + sampling.max_new_tokens) > limit:
            raise InputError(  # vLLM would cut the response off without a word
                f"A prompt and its response need {needed:,} tokens, and vLLM holds {limit:,}. "
                "Lower max_new_tokens, or raise max_model_len under runtime.vllm."
            )
        if not 0.01 <= sampling.temperature <= 2:
            raise InputError(
                "vLLM takes temperatures from 0.01 to 2. Set runtime.sampler to torch."
            )
        # One request a sample: vLLM seeds the samples of a request by their place in it.
        prompts, params = [], []
        for prompt, seeds in requests:
            prompts += [{"prompt_token_ids": prompt.tolist()}] * len(seeds)
            params += [self._params(sampling, seed) for seed in signed(seeds)]
        outputs = [done.outputs[0] for done in self._llm.generate(prompts, params, use_tqdm=False)]
        return Samples.of(
            [np.array(output.token_ids, dtype=np.int32) for output in outputs],
            [output.token_ids[-1] in self._stop_ids for output in outputs],
            [[o.logprobs.logprobs[i] for i in o.logprobs.start_indices] for o in outputs],
        )

    def describe(self) -> dict[str, object]:
        used = {"device": str(self._device), "dtype": self._dtype}
        return used | {"sampler": "vllm", "vllm": self._vllm.__version__}

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        if self._asleep:
            torch.cuda.empty_cache()
            self._llm.wake_up(tags=["weights"])
        self._llm.collective_rpc("reload_weights", kwargs={"weights_iterator": iter(weights)})
        if self._asleep:
            torch.cuda.empty_cache()
            self._llm.wake_up(tags=["kv_cache"])
        self._asleep = False
        self._llm.reset_prefix_cache()

    def sleep(self) -> None:
        if self._sleeps and not self._asleep:
            self._llm.sleep(level=2)
            self._asleep = True

    def close(self) -> None:
        # Shutting down destroys the process groups, and under NCCL waits for the other ranks.
        if self._shared or self._asleep:
            return
        self._llm.llm_engine.engine_core.shutdown()
        del self._llm
        gc.collect()
        torch.cuda.empty_cache()

    def _options(self, folder: Path, runtime: Runtime, ranks: Ranks, reloading: bool) -> Any:
        defaults: dict[str, Any] = {"max_model_len": -1, "use_tqdm_on_load": False}  # -1: what fits
        if self._device.type == "cuda":
            if self._device.index:
                raise InputError("With vLLM, choose the GPU by CUDA_VISIBLE_DEVICES.")
            torch.cuda.empty_cache()
            free, total = torch.cuda.mem_get_info()  # a trainer has taken its part by now
            defaults["gpu_memory_utilization"] = _SHARE_OF_FREE_MEMORY * free / total
        else:
            # On a CPU, a seeded request crashes the engine if its prompt is cut into chunks.
            defaults |= {"enforce_eager": True, "enable_chunked_prefill": False}
        fixed = {
            "model": str(folder),
            "dtype": self._dtype,
            "generation_config": "vllm",  # not the model's own sampling settings
            "logprobs_mode": "processed_logprobs",  # after temperature
            "load_format": "safetensors",
            "trust_remote_code": runtime.trust_remote_code,
            "enable_sleep_mode": self._sleeps,
        }
        if ranks.size > 1:
            fixed |= {"distributed_executor_backend": "external_launcher", "seed": 0}
        if taken := sorted(set(fixed) & set(runtime.vllm)):
            raise InputError(f"runtime.vllm.{taken[0]} is set by fgrpo.")
        return defaults | runtime.vllm | fixed | dict.fromkeys(_PARALLEL if reloading else (), 1)

    def _params(self, sampling: Sampling, seed: int) -> Any:
        return self._vllm.SamplingParams(
            seed=seed,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            top_k=sampling.top_k or 0,
            max_tokens=sampling.max_new_tokens,
            stop_token_ids=list(self._stop_ids),
            logprobs=0,
            flat_logprobs=True,
            detokenize=False,
        )
