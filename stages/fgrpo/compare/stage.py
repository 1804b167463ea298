"""The compare stage: pass@k of runs against their baselines, with three tests and a report."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from statistics import fmean

from fgrpo.compare.build import Comparison, compare
from fgrpo.config.rollout import Sampling
from fgrpo.files import remove
from fgrpo.formats.counts import COUNTS
from fgrpo.formats.results import Results, read_results
from fgrpo.formats.scores import Scoring
from fgrpo.pipeline import layout
from fgrpo.pipeline.job import Details, Job
from fgrpo.pipeline.manifest import read_manifest
from fgrpo.pipeline.specs import CompareSpec


def run(spec: CompareSpec, job: Job) -> Details:
    from fgrpo.compare.report.page import write_report

    def paths(roles: Mapping[str, list[str]]) -> dict[str, list[Path]]:
        return {name: list(map(job.input, listed)) for name, listed in roles.items()}

    baseline, *others = spec.runs
    pairs = [(own, name) for name, own in spec.compare.pairs.items()]
    runs = {name: load_evaluations(job.root, keys) for name, keys in spec.runs.items()}
    compared = compare(runs, pairs or [(baseline, name) for name in others], spec.compare)
    compared.comparison["drift"] = mean_drift(paths(spec.drift))
    remove(job.output("comparison"))
    write_report(compared, paths(spec.steps), job.output("comparison"))
    return {}


def read_comparison(root: Path) -> Comparison:
    comparison: Comparison = json.loads((root / layout.COMPARISON / "comparison.json").read_bytes())
    return comparison


def load_evaluations(root: Path, keys: Iterable[str]) -> Results:
    results = Results()
    for key in keys:
        part = read_results([root / layout.evaluation(key) / COUNTS], Scoring())
        for setting, value in _how_made(root, key).items():
            part.settings[part.benchmarks[0], setting].add(str(value))
        results.extend(part)
    results.start_model = not any(count.seed for count in results.counts)
    return results


def mean_drift(files: Mapping[str, Iterable[Path]]) -> dict[str, dict[str, float]]:
    """By run and data set, over the seeds that have a value."""
    found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name, paths in files.items():
        for measured in (json.loads(path.read_bytes()) for path in paths):
            if measured["drift"] is not None:
                found[name][measured["data"]].append(measured["drift"])
    return {name: {data: fmean(v) for data, v in by.items()} for name, by in found.items()}


def _how_made(root: Path, key: str) -> dict[str, object]:
    """Devices, dtypes, samplers and libraries are in no cache key, so cached runs can differ."""
    rollout, graded = (read_manifest(root / layout.manifest(s, key)) for s in ("rollout", "eval"))
    used = rollout["spec"]["rollout"] | rollout["details"]
    spec = graded["spec"]
    grading = (spec["judging"] or {}) | spec["eval"]
    if spec["judging"]:
        grading["math-verify"] = graded["versions"]["math-verify"]
        grading["code"] = " ".join(checksum[:8] for checksum in spec["sources"].values())
    return {
        **{name: str(used[name]).removesuffix(".0") for name in Sampling.model_fields},
        **{name: str(used[name]).partition(":")[0] for name in ("device", "dtype", "sampler")},
        **{f"the grader's {name}": value for name, value in grading.items()},
    }
