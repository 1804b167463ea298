"""The compare job: loads the planned runs from the store, tests them and writes the report."""

from fgrpo.compare.load.study import study_of
from fgrpo.compare.report.page import write_report
from fgrpo.compare.testing.build import compare
from fgrpo.files import remove
from fgrpo.jobs.specs import CompareSpec
from fgrpo.jobs.specs.job import Details, Job
from fgrpo.jobs.store.runs import load_runs


def run(spec: CompareSpec, job: Job) -> Details:
    baseline, *others = spec.runs
    pairs = [(own, name) for name, own in spec.compare.pairs.items()]
    pairs = pairs or [(baseline, name) for name in others]
    drift = [job.input(role) for roles in spec.drift.values() for role in roles]
    runs, records = load_runs(job.root, spec.runs | spec.checkpoints, spec.runs, drift)
    study = study_of(runs, pairs, spec.compare, records)
    comparison = compare(study, job.report)
    job.report.phase("Drawing the report")
    remove(job.output("comparison"))
    write_report(study, comparison, job.output("comparison"))
    return {}
