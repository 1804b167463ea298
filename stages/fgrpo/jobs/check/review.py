"""The whole check: estimates for the jobs still to do, held against this machine."""

import shutil
from collections.abc import Iterator, Sequence

from fgrpo import layout
from fgrpo.files import files_under
from fgrpo.jobs.check.estimates import Estimate, estimate
from fgrpo.jobs.check.facts import LONG, Facts
from fgrpo.jobs.check.findings import Finding, size
from fgrpo.jobs.check.inputs import check_data, check_models
from fgrpo.jobs.check.machine import Machine, survey
from fgrpo.jobs.specs import Spec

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
