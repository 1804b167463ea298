"""Checks of the models and the data, and that every prompt leaves room for its response."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

from fgrpo.errors import InputError
from fgrpo.jobs.check.facts import Facts, data_of
from fgrpo.jobs.check.findings import Finding, amount
from fgrpo.jobs.specs import Spec
from fgrpo.model.codec import Codec, load_codec
from fgrpo.model.shape import missing_weights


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
            limits[data] = max(limits[data], (job.workload(facts).max_new_tokens, job.name))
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
