"""The compare stage: pass@k of runs against their baselines, with three tests and a report."""

from fgrpo.compare.stored import load_runs
from fgrpo.compare.testing.build import compare
from fgrpo.files import remove
from fgrpo.jobs.specs import CompareSpec
from fgrpo.jobs.specs.job import Details, Job


def run(spec: CompareSpec, job: Job) -> Details:
    from fgrpo.compare.report.page import write_report

    baseline, *others = spec.runs
    pairs = [(own, name) for name, own in spec.compare.pairs.items()]
    pairs = pairs or [(baseline, name) for name in others]
    drift = [job.input(role) for roles in spec.drift.values() for role in roles]
    runs, records = load_runs(job.root, spec.runs | spec.checkpoints, spec.runs, drift)
    compared = compare(runs, pairs, spec.compare, records, job.report)
    job.report.phase("Drawing the report")
    remove(job.output("comparison"))
    write_report(compared, job.output("comparison"))
    return {}
