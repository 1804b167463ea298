"""Reads a workspace's runs for a comparison: their counts, and what their manifests say."""

import csv
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import polars as pl

from fgrpo import layout
from fgrpo.compare.load.study import Evaluation, RunRecord
from fgrpo.config.names import BASE, JobKey, job_key
from fgrpo.config.rollout import Rollout, Sampling
from fgrpo.config.train import Train
from fgrpo.files import files_under
from fgrpo.formats.counts import COUNTS, checked_counts
from fgrpo.formats.graded import ANSWER
from fgrpo.formats.problems import GOLDS, read_table
from fgrpo.formats.record import Record
from fgrpo.formats.results import Results
from fgrpo.jobs.specs import EvalSpec
from fgrpo.jobs.store.manifest import outdated_graders, read_manifest, trained_with
from fgrpo.stats.votes import Answers
from fgrpo.tasks.registry import TASKS


def load_runs(
    root: Path, keys: Mapping[str, Sequence[str]], voted: Collection[str], drift: Sequence[Path]
) -> tuple[dict[str, Results], dict[str, RunRecord]]:
    """Each run's counts and record, from the evaluations in `keys` and its own `drift` files.

    The answers are read only for the runs in `voted`.
    """
    runs = {name: load_evaluations(root, own) for name, own in keys.items()}
    records = {name: _record(root, own, drift) for name, own in keys.items()}
    for name in voted:
        if not any(count.stop_after_correct for count in runs[name].counts):
            records[name] = replace(records[name], answers=_answers(records[name].evaluations))
    return runs, records


def load_evaluations(root: Path, keys: Iterable[str]) -> Results:
    results = Results()
    for key in keys:
        path = root / layout.evaluation(key) / COUNTS
        with path.open(encoding="utf-8", newline="") as file:
            counts = checked_counts(Record(str(path), row) for row in csv.DictReader(file))
        results.counts += counts
        for setting, value in _how_made(root, key).items():
            results.settings[counts[0].benchmark, setting].add(str(value))
        results.start_model = bool(JobKey.parse(key).model)
    return results


def mean_drift(paths: Iterable[Path]) -> dict[str, float]:
    """The drift on each data set, as a mean over the seeds that have a value."""
    found = defaultdict(list)
    for measured in (json.loads(path.read_bytes()) for path in paths):
        if measured["drift"] is not None:
            found[measured["data"]].append(measured["drift"])
    return {data: fmean(values) for data, values in found.items()}


def _how_made(root: Path, key: str) -> dict[str, object]:
    """Devices, dtypes, samplers and libraries are in no cache key, so cached runs can differ."""
    rollout, graded = (read_manifest(root / layout.manifest(s, key)) for s in ("rollout", "eval"))
    used = Rollout.model_validate(rollout["spec"]["rollout"]).model_dump() | rollout["details"]
    spec = EvalSpec.model_validate(graded["spec"])
    grading = spec.eval.model_dump() | {"version": spec.grader_version}
    if spec.judging:
        grading |= spec.judging.model_dump() | {"math-verify": graded["versions"]["math-verify"]}
        grading["code"] = " ".join(checksum[:8] for checksum in spec.sources.values())
    return {
        **{name: str(used[name]).removesuffix(".0") for name in Sampling.model_fields},
        **{name: str(used[name]).partition(":")[0] for name in ("device", "dtype", "sampler")},
        **{f"the grader's {name}": value for name, value in grading.items()},
    }


def _record(root: Path, keys: Sequence[str], drift: Sequence[Path]) -> RunRecord:
    parts = [JobKey.parse(key) for key in keys]
    evaluations = [
        Evaluation(
            part.data,
            root / layout.problems(part.data),
            root / layout.rollouts(key),
            root / layout.evaluation(key),
        )
        for key, part in zip(keys, parts, strict=True)
    ]
    if parts[0].seed is None:
        seeds = {p.policy: start_seed(root, key) or 0 for key, p in zip(keys, parts, strict=True)}
        starts = sorted(seeds, key=seeds.__getitem__)
        return RunRecord(starts=tuple(starts), evaluations=evaluations)
    parts.sort(key=lambda part: part.seed or 0)
    trained = list(dict.fromkeys(job_key(part.run, str(part.seed)) for part in parts))
    selected = [_stored(root, "select", part.policy).get("details", {}) for part in parts]
    steps = {details.get("step") for details in selected}
    policies = dict.fromkeys(part.policy for part in parts)
    logged = [policy for policy in policies if (root / layout.steps(policy)).exists()]
    groups = [root / layout.run(policy) / "groups.parquet" for policy in logged]
    record = RunRecord(
        step=steps.pop() if len(steps) == 1 else None,
        evaluations=evaluations,
        steps=[root / layout.steps(policy) for policy in logged],
        groups=groups if all(path.exists() for path in groups) else [],
        drift=mean_drift(path for path in drift if JobKey.parse(path.stem).policy in policies),
    )
    specs = (_stored(root, "train", policy).get("spec") for policy in trained)
    if not (by_seed := [Train.model_validate(spec["train"]) for spec in specs if spec]):
        return record
    models = list(dict.fromkeys(model for train in by_seed for model in train.models))
    train = by_seed[0].model_copy(update={"model": ",".join(models)})
    return replace(
        record,
        training={
            name: value if _has_effect(train, name) else None
            for name, value in train.model_dump(mode="json").items()
        },
        implied=frozenset(filter(lambda name: _implied(train, name), Train.model_fields)),
        starts=tuple(job_key(BASE, model) for model in models),
        graders=_graders(root, trained),
        outdated=next(filter(None, (outdated_graders(root, policy) for policy in trained)), None),
    )


def start_seed(root: Path, key: str) -> int | None:
    """The seed that an evaluated start model stands for, if `train.model` lists it."""
    seed: int | None = _stored(root, "eval", key)["spec"].get("seed")
    return seed


def _graders(root: Path, policies: Iterable[str]) -> dict[str, str]:
    versions = defaultdict(set)
    for policy in policies:
        for grader, version in trained_with(root, policy).items():
            versions[grader].add(version)
    return {grader: " and ".join(sorted(found)) for grader, found in versions.items()}


def _stored(root: Path, stage: str, key: str) -> dict[str, Any]:
    """The job's manifest. One that is unfinished has only its spec."""
    manifest, spec = root / layout.manifest(stage, key), root / layout.spec(stage, key)
    if manifest.exists():
        return read_manifest(manifest)
    return {"spec": json.loads(spec.read_bytes())} if spec.exists() else {}


def _has_effect(train: Train, name: str) -> bool:
    """Whether a setting affects this run. Another estimator's coefficient does not."""
    if type(value := getattr(train, name)) not in (int, float):
        return True
    others = (
        train.model_copy(update={name: other}).effective() for other in (value - 1, value + 1)
    )
    return any(getattr(other, name) != value for other in others)


def _implied(train: Train, name: str) -> bool:
    """Whether leaving the setting out would give the same value."""
    if (field := Train.model_fields[name]).is_required():
        return False
    without = train.model_copy(update={name: field.get_default(call_default_factory=True)})
    return bool(getattr(without.resolved(), name) == getattr(train, name))


def _answers(evaluations: Iterable[Evaluation]) -> dict[str, list[dict[str, Answers]]]:
    found = defaultdict(list)
    for evaluation in evaluations:
        if (golds := evaluation.problems / GOLDS).exists():
            given = answers_given(read_table(golds), evaluation.graded / "verdicts")
            found[evaluation.benchmark].append(given)
    return {
        benchmark: seeds
        for benchmark, seeds in found.items()
        if all(seeds) and any(a.correct or a.wrong for seed in seeds for a in seed.values())
    }


def answers_given(golds: pl.DataFrame, verdicts: Path) -> dict[str, Answers]:
    """How often each answer was given to each problem. Empty if the task names no answers."""
    kinds = {problem: TASKS[task].answers for problem, task in golds["problem_id", "task"].rows()}
    if "none" in kinds.values():
        return {}
    counted = (
        pl.scan_parquet(files_under(verdicts), glob=False)
        .group_by("problem_id", "correct", answer=ANSWER)
        .len()
        .group_by("problem_id", "correct", pl.col("answer").str.replace_all(r"\s", ""))
        .agg(pl.sum("len"))
        .sort("len", descending=True)
        .collect()
    )
    n, given = defaultdict[str, int](int), defaultdict[tuple[str, bool], list[int]](list)
    for problem, correct, text, times in counted.iter_rows():
        if correct and not text:  # a reward function that names no answer
            return {}
        n[problem] += times
        if text:
            given[problem, correct].append(times)
    for problem, kind in kinds.items():
        if kind == "one" and given[problem, True]:  # however each was spelt
            given[problem, True] = [sum(given[problem, True])]
    return {p: Answers(n[p], given[p, True], given[p, False]) for p in n}
