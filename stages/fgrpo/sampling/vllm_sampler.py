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
from fgrpo.sampling.dialogues import Dialogues
from fgrpo.sampling.sampler import Finished, Reply, Sampler, SampleRequest, Samples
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
        self._rank, self._shared, self._stop_ids = ranks.rank, ranks.size > 1, sorted(stop_ids)
        self._open: set[str] = set()
        """The ids of the requests that have not finished."""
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
        # One request a sample: vLLM seeds the samples of a request by their place in it.
        waiting = enumerate((r, seed) for r in requests for seed in signed(r.seeds))
        engine, room = self._engine_for(requests, sampling), self.batch_rows
        while True:
            done = self._step(self._request(i, *one, sampling) for i, one in islice(waiting, room))
            if room := len(done):
                yield self._finished(done)
            elif not engine.has_unfinished_requests():
                return

    def converse(
        self, requests: Sequence[SampleRequest], sampling: Sampling, reply: Reply
    ) -> Iterator[Finished]:
        """Each turn is a request, whose context vLLM finds in its prefix cache.

        The ranks of one engine must take the same requests at the same step. So only the first
        asks for replies and gives samples, and it tells the others what to take.
        """
        tell = self._vllm.distributed.get_tp_group().broadcast_object if self.ranks > 1 else None
        engine = self._engine_for(requests, sampling)
        if tell and self._rank % self.ranks:
            while (new := tell(None)) is not None:
                self._step(new)
            return
        dialogues = Dialogues(requests, sampling, reply, self.batch_rows)
        while dialogues.left:
            if not engine.has_unfinished_requests():
                dialogues.wait()
            new = [self._request(i, r, signed(r.seeds)[0], s) for i, r, s in dialogues.turns()]
            if tell:
                tell(new)
            for output in self._step(new):
                dialogues.add(int(output.request_id), self._finished([output]).samples)
            yield from dialogues.finished()
        if tell:
            tell(None)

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

    def _engine_for(self, requests: Sequence[SampleRequest], sampling: Sampling) -> Any:
        """The engine, without what a failed call left in it, whose ids this call would use."""
        engine = self._llm.llm_engine
        limit = engine.model_config.max_model_len
        if (needed := max(len(r.prompt) for r in requests) + sampling.max_new_tokens) > limit:
            raise InputError(  # vLLM would cut the response off without a word
                f"A prompt and its response need {needed:,} tokens, and vLLM holds {limit:,}. "
                "Lower max_new_tokens, or raise max_model_len under runtime.vllm."
            )
        if self._open:
            engine.abort_request(list(self._open))
            self._open.clear()
        return engine

    def _step(self, new: Iterable[tuple[str, Any, Any]]) -> list[Any]:
        """Adds these requests and takes a step. Gives the outputs of those that it finished."""
        engine = self._llm.llm_engine
        with self._explained("failed"):
            for request in new:
                self._open.add(request[0])
                engine.add_request(*request)
            outputs = engine.step() if engine.has_unfinished_requests() else ()
        done = [output for output in outputs if output.finished]
        self._open.difference_update(output.request_id for output in done)
        return done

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

    def _request(
        self, number: int, request: SampleRequest, seed: int, sampling: Sampling
    ) -> tuple[str, Any, Any]:
        prompt, stop = {"type": "token", "prompt_token_ids": request.prompt.tolist()}, request.stop
        params = self._vllm.SamplingParams(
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
        return str(number), prompt, params
