"""The whole check: the models, the data, and the jobs' estimates held against this machine."""

import shutil
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

from fgrpo import layout
from fgrpo.errors import InputError
from fgrpo.files import files_under
from fgrpo.jobs.check.estimates import Estimate, estimate
from fgrpo.jobs.check.facts import LONG, Facts, data_of
from fgrpo.jobs.check.findings import Finding, amount, size
from fgrpo.jobs.check.machine import Machine, survey
from fgrpo.jobs.specs import Spec
from fgrpo.model.codec import Codec, load_codec
from fgrpo.model.shape import missing_weights

_TOO_LONG_FOR_A_CPU = 100 * LONG


def review(jobs: Sequence[Spec], facts: Facts) -> tuple[list[Estimate], list[Finding]]:
    machine = survey(facts.params.runtime)
    estimates = [estimate(job, facts, machine) for job in jobs]
    on_vllm = {row.job for row in estimates if row.sampler == "vllm"}
    findings = [*check_models(jobs, facts, on_vllm), *check_data(jobs, facts), *facts.faults]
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
    """Only one job that cannot fit is an error: room can be made between jobs."""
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
        codec = load_codec(folder, facts.params.runtime.trust_remote_code)
        yield Finding("ok", subject, f"{described}; config, weight files and tokenizer read")
        sampled = {data for job in jobs if job.samples for data in data_of(job)}
        warnings = {text for data in sampled for text in codec.warnings(facts.prompts(data) or [])}
        yield from (Finding("warning", subject, text) for text in sorted(warnings))
    else:
        state = "built" if facts.params.models[name].warm_start else "downloaded"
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
                f"{context:,}. Lower max_new_tokens, or set the data's max_prompt_tokens.",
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
