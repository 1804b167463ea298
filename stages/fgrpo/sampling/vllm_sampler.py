"""Sampling with a vLLM engine that this process starts."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fgrpo.config.rollout import Sampling
from fgrpo.errors import InputError, import_extra
from fgrpo.model.codec import Codec
from fgrpo.model.devices import choose_device, choose_dtype, free_memory
from fgrpo.model.saving import StoredForm
from fgrpo.sampling.sampler import Finished, Sampler, SampleRequest, Samples
from fgrpo.sampling.stopping import StopStrings
from fgrpo.sampling.vllm_options import engine_options, set_environment
from fgrpo.sampling.workload import Demand, Fit, SamplerError, Workload
from fgrpo.seeds import signed

BATCH_ROWS = 4096
_LEAST_PARAMETERS, _LEAST_TOKENS = 5e7, 2e5
"""Below either, the torch sampler has finished before vLLM has started."""
_LARGE_MODEL, _LONG_RESPONSE, _LONG_JOB = 3e9, 2048, 2e7
"""From here on arithmetic and the cache take the time, and not vLLM's work for each request."""


def fit(demand: Demand) -> Fit:
    parameters, tokens = demand.shape.parameters, demand.samples * demand.max_new_tokens
    if not (demand.on_gpu and find_spec("vllm")) or parameters < _LEAST_PARAMETERS:
        return Fit.NONE
    heavy = parameters >= _LARGE_MODEL and demand.max_new_tokens >= _LONG_RESPONSE
    # vLLM needs its own copy of the weights, where the other samplers read LoRA's frozen ones.
    if _is_asked_for(demand) or (heavy and tokens >= _LONG_JOB and not demand.adapters):
        return Fit.BEST
    return Fit.FAIR if tokens >= _LEAST_TOKENS else Fit.NONE


def _is_asked_for(demand: Demand) -> bool:
    """Whether the settings name an option that no other sampler has."""
    options = demand.runtime.vllm
    parallel = not demand.reloading and demand.runtime.vllm_gpus > 1
    return parallel or "quantization" in options or "cpu_offload_gb" in options


def start(work: Workload, codec: Codec) -> Sampler:
    return VllmSampler(work, codec.stop_ids)


class VllmSampler(Sampler):
    def __init__(self, work: Workload, stop_ids: Collection[int]) -> None:
        if not 0.01 <= work.sampling.temperature <= 2:
            raise SamplerError("vLLM takes temperatures from 0.01 to 2.")
        options, ranks = engine_options(work), work.ranks
        self._device, self._dtype = choose_device(work.runtime), choose_dtype(work.runtime)
        self._sleeps, self._asleep = options["enable_sleep_mode"], False
        self._shared, self._stop_ids = ranks.size > 1, sorted(stop_ids)
        self.batch_rows = self.piece_rows = work.runtime.sample_batch or BATCH_ROWS
        if self._shared:
            self.ranks = options.get("tensor_parallel_size", 1)
            if ranks.size % self.ranks:
                raise InputError(f"{ranks.size} processes do not form engines of {self.ranks}.")
        trusted = work.runtime.trust_remote_code
        self._form = StoredForm(work.folder, trusted) if work.reloading else None
        self._log = set_environment(work)
        self._vllm = import_extra("vllm", "vllm")
        with self._explained("did not start (check runtime.vllm)"):
            self._llm = self._vllm.LLM(**options)
        if self.ranks > 1 and self._device.type == "cpu":
            # These have fixed names and outlive the ranks, and the next job would fail on them.
            ranks.wait()
            for segment in Path("/dev/shm").glob("-[tp]p:*-cpushm_*"):
                segment.unlink(missing_ok=True)

    def stream(self, requests: Sequence[SampleRequest], sampling: Sampling) -> Iterator[Finished]:
        engine = self._llm.llm_engine
        limit = engine.model_config.max_model_len
        if (needed := max(len(r.prompt) for r in requests) + sampling.max_new_tokens) > limit:
            raise InputError(  # vLLM would cut the response off without a word
                f"A prompt and its response need {needed:,} tokens, and vLLM holds {limit:,}. "
                "Lower max_new_tokens, or raise max_model_len under runtime.vllm."
            )
        # One request a sample: vLLM seeds the samples of a request by their place in it.
        waiting = enumerate((r, seed) for r in requests for seed in signed(r.seeds))
        room = self.batch_rows
        while True:
            with self._explained("failed"):
                for number, (request, seed) in islice(waiting, room):
                    prompt = {"type": "token", "prompt_token_ids": request.prompt.tolist()}
                    params = self._params(sampling, seed, request.stop)
                    engine.add_request(str(number), prompt, params)
                if not engine.has_unfinished_requests():
                    return
                done = [output for output in engine.step() if output.finished]
            if room := len(done):
                yield self._finished(done)

    def describe(self) -> dict[str, object]:
        used = {"device": str(self._device), "dtype": str(self._dtype).removeprefix("torch.")}
        return used | {"sampler": "vllm", "vllm": self._vllm.__version__}

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        if self._asleep:
            torch.cuda.empty_cache()
            self._llm.wake_up(tags=["weights"])
        assert self._form
        stored = self._form.convert((name, weight.to(self._dtype)) for name, weight in weights)
        self._llm.collective_rpc("reload_weights", kwargs={"weights_iterator": stored})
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
        free_memory()

    @contextmanager
    def _explained(self, what: str) -> Iterator[None]:
        """vLLM fails with errors of its own, and with bare assertions."""
        try:
            yield
        except Exception as error:
            cause = str(error) or type(error).__name__
            raise SamplerError(f"vLLM {what}: {cause}\nIts log is {self._log}.") from error

    def _finished(self, done: Sequence[Any]) -> Finished:
        outputs = [request.outputs[0] for request in done]
        # Each is read whole: from vLLM 0.35 on, every access to these builds a view.
        flat = [(o.logprobs.logprobs[:], o.logprobs.start_indices[:]) for o in outputs]
        samples = Samples.of(
            [output.token_ids for output in outputs],
            [o.token_ids[-1] in self._stop_ids or isinstance(o.stop_reason, str) for o in outputs],
            [[values[i] for i in starts] for values, starts in flat],
        )
        return Finished(np.array([int(request.request_id) for request in done]), samples)

    def _params(self, sampling: Sampling, seed: int, stop: StopStrings | None) -> Any:
        return self._vllm.SamplingParams(
            seed=seed,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            top_k=sampling.top_k or 0,
            max_tokens=sampling.max_new_tokens,
            stop_token_ids=list(self._stop_ids),
            logprobs=0,
            flat_logprobs=True,
            stop=stop and list(stop.strings),
            detokenize=bool(stop),
            skip_special_tokens=False,
            spaces_between_special_tokens=False,
            output_kind=self._vllm.sampling_params.RequestOutputKind.FINAL_ONLY,
        )
