"""The compare stage: pass@k of runs against their baselines, with three tests and a report."""

import json
from collections.abc import Mapping
from pathlib import Path

from fgrpo.compare.build import Comparison, compare
from fgrpo.compare.stored import load_runs, mean_drift
from fgrpo.files import remove
from fgrpo.pipeline import layout
from fgrpo.pipeline.job import Details, Job
from fgrpo.pipeline.specs import CompareSpec


def run(spec: CompareSpec, job: Job) -> Details:
    from fgrpo.compare.report.page import write_report

    def paths(roles: Mapping[str, list[str]]) -> dict[str, list[Path]]:
        return {name: list(map(job.input, listed)) for name, listed in roles.items()}

    baseline, *others = spec.runs
    pairs = [(own, name) for name, own in spec.compare.pairs.items()]
    pairs = pairs or [(baseline, name) for name in others]
    runs, records = load_runs(job.root, spec.runs | spec.checkpoints, voted=spec.runs)
    compared = compare(runs, pairs, spec.compare, records, job.report)
    compared.comparison["drift"] = mean_drift(paths(spec.drift))
    job.report.phase("Drawing the report")
    remove(job.output("comparison"))
    write_report(compared, paths(spec.steps), job.output("comparison"))
    return {}


def read_comparison(root: Path) -> Comparison:
    comparison: Comparison = json.loads((root / layout.COMPARISON / "comparison.json").read_bytes())
    return comparison
