"""Trying, on a real model, the paths that only a GPU takes."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch

from fgrpo.config.rollout import Sampling
from fgrpo.config.runtime import Runtime
from fgrpo.config.train import Train
from fgrpo.errors import InputError
from fgrpo.formats.problems import Prompt
from fgrpo.jobs.check.findings import size
from fgrpo.jobs.check.machine import Machine
from fgrpo.jobs.check.memory import ModelJob
from fgrpo.jobs.specs import Spec
from fgrpo.jobs.specs.job import Job
from fgrpo.model.codec import load_codec
from fgrpo.model.language_model import LanguageModel
from fgrpo.model.loading import load_model, prepare_model
from fgrpo.model.scoring import MAX_LOGPROB_GAP, response_logprobs
from fgrpo.model.sequences import Episode, Tokens
from fgrpo.model.shape import Shape, read_shape
from fgrpo.progress import Reporter
from fgrpo.sampling.engine import Engine
from fgrpo.sampling.sampler import SampleRequest
from fgrpo.sampling.torch_sampler import BATCH_ROWS, TorchSampler
from fgrpo.seeds import sample_seeds
from fgrpo.train.learner import Learner
from fgrpo.train.loss import Loss
from fgrpo.train.update import StepGroups, update

_PROMPTS, _SHORT_RESPONSE = 8, 32
_RATES = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
_NATS = "nats a token"


class CheckResult(NamedTuple):
    check: str
    status: Literal["passed", "failed", "measured", "not run"]
    value: float | None
    detail: str


def run_checks(
    folder: Path, train: Train, machine: Machine, report: Reporter
) -> Iterator[CheckResult]:
    shape, runtime = read_shape(folder), machine.runtime
    job = ModelJob(shape, folder, machine, 1, train.max_new_tokens, 1, train.group_size, train)
    least = job.memory().least
    if least > (machine.memory or 0):
        raise InputError(
            f"Training this model needs at least {size(least)}, and the checks use one device "
            f"with {size(machine.memory or 0)}. Add --set train.lora_rank=32, or name a smaller "
            "--model."
        )
    report.note("Comparing bfloat16 with float32.")
    yield _bfloat16(folder, shape, machine, report)
    torch.cuda.empty_cache()

    report.note("Starting the trainer and the sampler.")
    spec = Spec(stage="check", version=1, key="gpu", outputs={})
    learner = Learner(folder, train, 0, Job(spec, Path(), Path(), runtime, report))
    with learner.engine as engine:
        prompts = _prompts(engine)
        room = (engine.codec.context_length or np.inf) - max(map(len, prompts))
        train = train.model_copy(update={"max_new_tokens": int(min(train.max_new_tokens, room))})
        yield _sampling_speed(engine, prompts, train)
        yield _sleep(learner, shape, machine)
        yield _weight_update(learner, prompts, runtime)
        expected = replace(job, prompt_tokens=len(prompts[0])).memory().expected
        yield from _training(learner, prompts[0], train, expected, machine)


def _bfloat16(folder: Path, shape: Shape, machine: Machine, report: Reporter) -> CheckResult:
    if 6 * shape.parameters > (machine.memory or 0):
        return CheckResult("bfloat16", "not run", None, "the float32 weights do not fit")
    exact, mixed = (
        machine.runtime.model_copy(update={"dtype": dtype}) for dtype in ("float32", "bfloat16")
    )
    lm, codec = load_model(folder, exact, report), load_codec(folder, exact.trust_remote_code)
    engine = Engine(codec, TorchSampler(lm, codec.stop_ids, BATCH_ROWS), report)
    episodes = _draw(engine, _prompts(engine)[:2], 2, _SHORT_RESPONSE)
    gap = _gap(prepare_model(lm.module, mixed), episodes)
    limit = MAX_LOGPROB_GAP[torch.bfloat16]
    detail = f"{gap:.2g} {_NATS} from float32; the limit is {limit:g}"
    return CheckResult("bfloat16", "passed" if gap <= limit else "failed", gap, detail)


def _sampling_speed(engine: Engine, prompts: list[Tokens], train: Train) -> CheckResult:
    _draw(engine, prompts[:1], 2, 2)  # the first call compiles kernels
    began = time.perf_counter()
    episodes = _draw(engine, prompts, train.group_size, train.max_new_tokens)
    speed = sum(len(e.response) for e in episodes) / (time.perf_counter() - began)
    used = ", ".join(str(engine.sampler.describe()[key]) for key in ("sampler", "dtype"))
    detail = f"{speed:,.0f} tokens/s over {len(episodes)} responses ({used})"
    return CheckResult("sampling", "measured", speed, detail)


def _sleep(learner: Learner, shape: Shape, machine: Machine) -> CheckResult:
    if not machine.gpu or learner.engine.sampler.describe()["sampler"] != "vllm":
        return CheckResult("sleep", "not run", None, "needs vLLM on a GPU")
    torch.cuda.empty_cache()
    awake = _used(learner)
    learner.engine.sampler.sleep()
    freed, weights = awake - _used(learner), shape.parameters * machine.value_bytes
    learner.refresh_sampler()
    detail = f"vLLM gave back {size(max(0, freed))}; its weights are {size(weights)}"
    return CheckResult("sleep", "passed" if freed >= 0.9 * weights else "failed", freed, detail)


def _weight_update(learner: Learner, prompts: list[Tokens], runtime: Runtime) -> CheckResult:
    """The weights are moved until a sampler that had kept the old ones would be caught."""
    limit = runtime.max_logprob_gap or MAX_LOGPROB_GAP[learner.lm.dtype]
    before = _draw(learner.engine, prompts[:2], 4, _SHORT_RESPONSE)
    for rate in _RATES:
        learner.update(StepGroups([[(e._replace(sampled_logp=None), -1.0) for e in before]]), rate)
        if (moved := _gap(learner.lm, before)) > 3 * limit:
            break
    gap = _gap(learner.lm, _draw(learner.engine, prompts[:2], 4, _SHORT_RESPONSE))
    detail = (
        f"the sampler is {gap:.2g} {_NATS} from the trainer, after updates that moved it by "
        f"{moved:.2g}; the limit is {limit:g}"
    )
    return CheckResult("weight update", "passed" if gap <= limit < moved else "failed", gap, detail)


def _training(
    learner: Learner, prompt: Tokens, train: Train, expected: int, machine: Machine
) -> Iterator[CheckResult]:
    """Measures an update on one group, with every response as long as it may be."""
    responses = np.random.default_rng(0).choice(prompt, (train.group_size, train.max_new_tokens))
    group = [(Episode(prompt, response), 1.0) for response in responses]
    torch.cuda.empty_cache()
    learner.passes.plan(len(prompt) + train.max_new_tokens)
    began, loss, step = time.perf_counter(), Loss(learner.lm, train), StepGroups([group])
    metrics = update(loss, learner.optimizer, step, _RATES[0], learner.passes.retrying)
    used = _used(learner) if machine.gpu else 0
    speed = responses.size / (time.perf_counter() - began)
    learner.refresh_sampler()
    if metrics["skipped_updates"]:
        yield CheckResult("training", "failed", speed, "the gradient was not finite")
    else:
        detail = f"{speed:,.0f} tokens/s over {len(group)} responses of {train.max_new_tokens:,}"
        yield CheckResult("training", "measured", speed, detail)
    if not machine.gpu:
        yield CheckResult("peak memory", "not run", None, "needs a GPU")
        return
    detail = f"{size(used)} of {size(machine.memory or 0)}; the estimate is {size(expected)}"
    yield CheckResult("peak memory", "measured", used, detail)


def _used(learner: Learner) -> int:
    """The memory in use, by the driver's count, since torch counts a sleeping vLLM."""
    torch.cuda.synchronize(learner.lm.device)
    free, total = torch.cuda.mem_get_info(learner.lm.device)
    return total - free


def _prompts(engine: Engine) -> list[Tokens]:
    """Prompts of over 128 tokens, so that a stale prefix cache would show."""
    terms = (" + ".join(str(i * j % 97) for j in range(1, 70)) for i in range(2, 2 + _PROMPTS))
    chats = [[{"role": "user", "content": f"Work out {text} step by step."}] for text in terms]
    return engine.encode_prompts([Prompt("of the check", chat) for chat in chats], _SHORT_RESPONSE)


def _draw(engine: Engine, prompts: list[Tokens], n: int, limit: int) -> list[Episode]:
    requests = [SampleRequest(p, sample_seeds(range(n), "check", i)) for i, p in enumerate(prompts)]
    samples = engine.sampler.sample(requests, Sampling(max_new_tokens=limit))
    logps = np.split(samples.token_logprobs, np.cumsum([len(t) for t in samples.tokens])[:-1])
    pairs = enumerate(zip(samples.tokens, logps, strict=True))
    return [Episode(prompts[row // n], tokens, logp) for row, (tokens, logp) in pairs]


def _gap(lm: LanguageModel, episodes: list[Episode]) -> float:
    """Between the model's log-probabilities and those that the episodes were sampled with."""
    sampled = np.concatenate([e.sampled_logp for e in episodes if e.sampled_logp is not None])
    with torch.no_grad():
        return float(np.abs(response_logprobs(lm, episodes, 1.0).cpu().numpy() - sampled).mean())
