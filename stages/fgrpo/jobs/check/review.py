"""The whole check: the models, the data, and the jobs' estimates held against this machine."""

import shutil
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from math import log2
from typing import NamedTuple

from fgrpo import layout
from fgrpo.config.data import Dataset
from fgrpo.config.train import Train
from fgrpo.errors import InputError
from fgrpo.files import files_under
from fgrpo.jobs.check.facts import LONG, Facts, data_of
from fgrpo.jobs.check.findings import Finding, amount, size
from fgrpo.jobs.check.machine import Machine, survey
from fgrpo.jobs.check.memory import ModelJob
from fgrpo.jobs.specs import RolloutSpec, Spec, StartSpec, TrainSpec
from fgrpo.model.codec import Codec, load_codec, load_config
from fgrpo.model.loading import auto_class
from fgrpo.model.shape import Shape, missing_weights
from fgrpo.model.source import with_template

_TOO_LONG_FOR_A_CPU = 100 * LONG
COPIES = 2
"""An output, and its copy in DVC's cache."""
_SAMPLE_BYTES, _VERDICT_BYTES, _PROBLEM_BYTES, _PLAIN_BYTES = 12, 4, 200, 50


class Estimate(NamedTuple):
    """What one job will cost. None stands for what cannot be known yet."""

    job: str
    samples: int | None
    tokens: int | None
    memory: int | None
    disk: int | None
    least_memory: int = 0
    least_disk: int = 0
    passing_disk: int = 0
    """Beyond `disk`, and free again when the job is done."""
    sampler: str | None = None
    remedy: str | None = None
    """For a job that cannot fit its device, a setting with which it would."""


def estimate(job: Spec, facts: Facts, machine: Machine) -> Estimate:
    work = job.sample_count(facts)
    row = Estimate(job.name, work.samples, work.tokens, memory=0, disk=0)
    if not (model := facts.model_of(job)):
        return row._replace(disk=_bytes_without_model(job, facts, machine))
    if not (shape := facts.shape(model)):
        return row._replace(memory=None, disk=None)
    if isinstance(job, StartSpec):
        return _start(row, job, shape, facts, machine)
    if isinstance(job, TrainSpec):
        return _training(row, job.train, _trainer(job.train, shape, facts, machine), facts)
    if isinstance(job, RolloutSpec):
        # A compressed token takes at most its share of the vocabulary's bits, as id and as text.
        each = _SAMPLE_BYTES + work.max_new_tokens * 2 * log2(max(2, shape.vocabulary)) / 8
        row = row._replace(disk=work.samples and round(COPIES * work.samples * each))
        if job.policy in machine.runtime.servers:
            return row
    data = data_of(job)[0]
    problems = facts.count(data) or 1
    sizes = (
        facts.prompt_tokens(data),
        work.max_new_tokens,
        problems,
        -(-(work.samples or 1) // problems),
    )
    return _with_memory(row, ModelJob(shape, facts.folder(model), machine, *sizes))


def _trainer(train: Train, shape: Shape, facts: Facts, machine: Machine) -> ModelJob:
    longest = max(map(facts.prompt_tokens, train.shares))
    sizes = longest, train.max_new_tokens, train.prompts, train.group_size
    steps = max(facts.checkpoints(train), default=1)
    return ModelJob(shape, facts.folder(train.models[0]), machine, *sizes, train, steps)


def _with_memory(row: Estimate, job: ModelJob) -> Estimate:
    least, expected = job.memory()
    remedy = job.remedy() if least > (job.machine.memory or least) else None
    return row._replace(memory=expected, least_memory=least, sampler=job.sampler, remedy=remedy)


def _training(row: Estimate, train: Train, trainer: ModelJob, facts: Facts) -> Estimate:
    row = _with_memory(row, trainer)
    if not (kept := facts.checkpoints(train)):
        return row._replace(disk=None)
    trained = trainer.trained_parameters
    checkpoint = _checkpoint_bytes(train, trainer)
    checkpoint += 4 * trained if train.lora_rank else 0
    state = 12 * trained
    outputs = len(kept) * checkpoint + state * train.keep_optimizer
    # The work folder holds two states while it trains, and the outputs until DVC has copied them.
    passing = max(2 * state - outputs, outputs)
    return row._replace(disk=COPIES * outputs, least_disk=outputs, passing_disk=passing)


def _checkpoint_bytes(train: Train, trainer: ModelJob) -> int:
    each = 2 if train.checkpoint_dtype == "bfloat16" else trainer.weight_bytes
    return each * (trainer.shape.parameters + trainer.shape.untrained)


def _start(row: Estimate, job: StartSpec, shape: Shape, facts: Facts, machine: Machine) -> Estimate:
    folder, start = facts.folder(job.key), job.model.warm_start
    absent = job.model.source and (not folder or missing_weights(folder))
    download, trained = 2 * shape.parameters * bool(absent), 4 * shape.parameters * bool(start)
    if start and job.model.source:
        sizes = facts.prompt_tokens(start.data), 1, start.batch, 1
        row = _with_memory(
            row, ModelJob(shape, folder, machine, *sizes, start.train, samples=False)
        )
        remedy = row.remedy and row.remedy.replace("train.", f"models.{job.key}.warm_start.")
        row = row._replace(sampler=None, remedy=remedy)
    return row._replace(disk=download + COPIES * trained)


def _bytes_without_model(job: Spec, facts: Facts, machine: Machine) -> int | None:
    if job.stage == "select":  # the cache has these weights already
        train = facts.params.all_runs[job.parts.run]
        shape = facts.shape(train.models[0])
        return _checkpoint_bytes(train, _trainer(train, shape, facts, machine)) if shape else None
    if job.stage == "prepare":
        each = _PROBLEM_BYTES if isinstance(facts.params.data[job.key], Dataset) else _PLAIN_BYTES
        return (problems := facts.count(job.key)) and COPIES * each * problems
    if job.stage == "eval":
        samples = facts.plan.job("rollout", job.key).sample_count(facts).samples
        return samples and COPIES * _VERDICT_BYTES * samples
    return 0


def review(jobs: Sequence[Spec], facts: Facts) -> tuple[list[Estimate], list[Finding]]:
    machine = survey(facts.params.runtime)
    estimates = [estimate(job, facts, machine) for job in jobs]
    on_vllm = {row.job for row in estimates if row.sampler == "vllm"}
    findings = [*check_models(jobs, facts, on_vllm), *facts.untrainable(jobs)]
    findings += [*check_data(jobs, facts), *facts.faults]
    if any(row.memory != 0 for row in estimates):
        findings += [*machine.findings(), *check_memory(estimates, machine)]
        if not machine.gpu and facts.effort(jobs) > _TOO_LONG_FOR_A_CPU:
            text = (
                "with no GPU, this may take days or far longer. The memory shown is for a CPU. "
                "For 8 GPUs, add --set runtime.device=cuda --set runtime.processes=8."
            )
            findings.append(Finding("warning", "runtime.device", text))
    begun = {job.name: _bytes_in_progress(job, facts) for job in jobs}
    findings += check_disk(estimates, begun, shutil.disk_usage(facts.root).free)
    if facts.params.runtime.slurm:
        here = ("runtime.device", "runtime.nodes", "memory")
        findings = [finding for finding in findings if finding.subject not in here]
        findings.append(Finding("unchecked", "runtime.slurm", "the nodes' devices and memory"))
    return estimates, findings


def check_memory(estimates: Sequence[Estimate], machine: Machine) -> Iterator[Finding]:
    if machine.memory is None:
        return
    there = f"and there are {size(machine.memory)}"
    heaviest = max(estimates, key=lambda row: row.least_memory)
    largest = max(estimates, key=lambda row: row.memory or 0)
    if heaviest.least_memory > machine.memory:
        remedy = f"It fits with {heaviest.remedy}." if heaviest.remedy else "Use a smaller model."
        yield Finding(
            "error",
            "memory",
            f"{heaviest.job} needs at least {size(heaviest.least_memory)} a device, {there}. "
            + remedy,
        )
    elif largest.memory and largest.memory > machine.memory:
        yield Finding(
            "warning",
            "memory",
            f"{largest.job} may need {size(largest.memory)} a device, {there}. If it runs out, "
            "lower max_new_tokens, runtime.sample_batch or runtime.micro_batch_tokens.",
        )


def check_disk(
    estimates: Sequence[Estimate], begun: dict[str, int], free: int
) -> Iterator[Finding]:
    """Checks the free space. Room can be made between jobs, so only one job's excess fails."""
    there = f"and {size(free)} are free"
    for row in estimates:
        if row.least_disk - begun[row.job] > free:
            text = f"{row.job} alone writes {size(row.least_disk)}, {there}"
            yield Finding("error", "disk", f"{text}. Free some, or keep fewer checkpoints.")
            return
    passing = max((row.passing_disk for row in estimates), default=0)
    peak = sum(max(0, (row.disk or 0) - begun[row.job]) for row in estimates) + passing
    text = f"up to {size(peak)} at the peak, {there}"
    yield Finding("warning" if peak > free else "ok", "disk", text)


def _bytes_in_progress(job: Spec, facts: Facts) -> int:
    """What a job that resumes, or replaces a result, has on the disk already."""
    places = [facts.root / layout.WORK / job.stage / job.key]
    places += [facts.root / path for path in job.outputs.values()]
    files = (file for place in places if place.exists() for file in files_under(place))
    return sum(file.stat().st_size for file in files)


def check_data(jobs: Sequence[Spec], facts: Facts) -> Iterator[Finding]:
    read = {name for job in jobs for name in data_of(job)}
    read |= {job.key for job in jobs if job.stage == "prepare"}
    absent = []
    for name, data in facts.params.data.items():
        if name in read and facts.prompts(name):
            yield Finding("ok", f"data.{name}", f"{facts.count(name):,} problems")
        elif name in read and not (data.count or getattr(data, "file", None)):
            absent.append(f"{name} ({f'{n:,}' if (n := facts.count(name)) else 'size unknown'})")
    if absent:
        text = f"not downloaded yet, so these sizes are assumed: {', '.join(absent)}"
        yield Finding("unchecked", "data", text)


def check_models(jobs: Sequence[Spec], facts: Facts, on_vllm: Container[str]) -> Iterator[Finding]:
    """`on_vllm` has the names of the jobs that will sample with vLLM."""
    for name in facts.params.models:
        if own := [job for job in jobs if facts.model_of(job) == name]:
            try:
                yield from _check_model(name, own, facts, any(j.name in on_vllm for j in own))
            except InputError as error:
                yield Finding("error", f"models.{name}", str(error))


def _check_model(name: str, jobs: list[Spec], facts: Facts, vllm: bool) -> Iterator[Finding]:
    subject, shape, folder = f"models.{name}", facts.shape(name), facts.folder(name)
    if folder and not shape:
        return  # `facts` has the fault
    described = f"{amount(shape.parameters)} parameters" if shape else "size unknown"
    codec, absent = None, missing_weights(folder) if folder else []
    if absent and facts.is_local(name):
        raise InputError(f"{folder} has no {absent[0]}. Only safetensors weights are read.")
    if folder and not absent:
        templated = with_template(folder, facts.params.models[name], facts.root)
        codec = load_codec(templated, facts.params.runtime.trust_remote_code)
        if any(job.stage == "train" for job in jobs):
            auto_class(load_config(folder, facts.params.runtime.trust_remote_code))
        yield Finding("ok", subject, f"{described}; config, weight files and tokenizer read")
        sampled = {data for job in jobs if job.samples for data in data_of(job)}
        warnings = {text for data in sampled for text in codec.warnings(facts.prompts(data) or [])}
        yield from (Finding("warning", subject, text) for text in sorted(warnings))
    else:
        state = "downloaded" if facts.params.models[name].source else "built"
        text = f"{described}; not {state} yet, so its files and the prompts' lengths are not read"
        yield Finding("unchecked", subject, text)
    context = codec.context_length if codec else shape and shape.context
    held = facts.params.runtime.vllm.get("max_model_len") if vllm else None
    if isinstance(held, int) and 0 < held < (context or held + 1):
        context = held
    if context:
        yield from _check_context(subject, context, codec, jobs, facts)


def _check_context(
    subject: str, context: int, codec: Codec | None, jobs: list[Spec], facts: Facts
) -> Iterator[Finding]:
    limits: dict[str, tuple[int, str]] = defaultdict(lambda: (0, ""))
    for job in jobs:
        for data in data_of(job) if job.samples else ():
            limits[data] = max(limits[data], (job.sample_count(facts).max_new_tokens, job.name))
    needed = []
    for data, (limit, job_name) in limits.items():
        longest = _longest_prompt(data, codec, facts)
        if (longest or 1) + limit > context:
            prompt = f"a prompt of {longest:,} tokens" if longest else "a prompt"
            yield Finding(
                "error",
                job_name,
                f"{prompt} in {data} and max_new_tokens = {limit:,} exceed the context of "
                f"{context:,}.{codec.why_no_longer if codec else ''} Lower max_new_tokens, or set "
                "the data's max_prompt_tokens.",
            )
        elif longest:
            needed.append(longest + limit)
    if needed and len(needed) == len(limits):
        yield Finding("ok", subject, f"needs {max(needed):,} of {context:,} tokens of context")


def _longest_prompt(data: str, codec: Codec | None, facts: Facts) -> int | None:
    if not codec or not (prompts := facts.prompts(data)):
        return None
    lengths = list(map(len, codec.encode_prompts(prompts)))
    cap = getattr(facts.params.data[data], "max_prompt_tokens", None)
    if cap and not facts.finished("prepare", data):
        lengths = [length for length in lengths if length <= cap]
    return max(lengths, default=None)
