"""The comparison, as `--format json` prints it. Every table is made from this."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fgrpo.compare import doubts
from fgrpo.compare.averages import averages_of
from fgrpo.compare.bands import bands
from fgrpo.compare.forgetting import earlier_first, forgetting
from fgrpo.compare.matched import distinct_checkpoints, matched
from fgrpo.compare.methods import differing, methods_of
from fgrpo.compare.pairing import Benchmark, Pair, pair
from fgrpo.compare.rows import Row, rows_of
from fgrpo.compare.scores import scores_of
from fgrpo.compare.study import RunRecord, Study, checkpoint_of
from fgrpo.compare.wording import QUESTIONS, disagreement, marked
from fgrpo.config.compare import Compare
from fgrpo.errors import InputError
from fgrpo.formats.results import Results
from fgrpo.progress import Reporter
from fgrpo.stats.holm import holm

Comparison = dict[str, Any]
Known = Mapping[str, RunRecord] | None

_QUICK_ROWS = 40


class Compared(NamedTuple):
    comparison: Comparison
    study: Study
    """The paired counts, from which the report draws its curves."""


def study_of(
    runs: Mapping[str, Results], pairs: Sequence[Pair], settings: Compare, known: Known = None
) -> tuple[Study, list[str]]:
    """The runs lined up, and the reasons to doubt what they show."""
    for baseline, run in pairs:
        if baseline == run:
            raise InputError(f"{run} is paired with itself.")
    runs = {name: runs[name] for both in pairs for name in both} | dict(runs)
    warnings = list(dict.fromkeys(text for results in runs.values() for text in results.warnings))
    warnings += doubts.differing_settings(runs)
    benchmarks = pair(runs, settings, warnings)
    averaged = settings.averages or all(results.averaged for results in runs.values())
    averages = averages_of([b.name for b in benchmarks], settings.averages) if averaged else {}
    starts = [name for name, results in runs.items() if results.start_model]
    study = Study(benchmarks, averages, pairs, starts, settings, known)
    return study, [*warnings, *doubts.failures(study)]


def compare(
    runs: Mapping[str, Results],
    pairs: Sequence[Pair],
    settings: Compare,
    known: Known = None,
    report: Reporter | None = None,
) -> Compared:
    """Runs that are in no pair, such as checkpoints, are scored and not tested."""
    study, warnings = study_of(runs, pairs, settings, known)
    records, facts = study.records, _runs(study)
    trained = [run for run in study.runs if run not in study.start_models]
    steps = {run: facts[run]["step"] for run in trained}
    methods = methods_of(distinct_checkpoints(trained, steps), records, settings.methods)

    size = len(pairs) * sum(map(len, study.ks.values()))
    rows = rows_of(study, report if size > _QUICK_ROWS else None)
    if settings.holm:
        _correct(rows)
    for row in rows:
        row["disagreement"] = disagreement(row, settings.alpha)
        row["significant"] = marked(row, settings.underline, settings.alpha)
        row["settings"] = facts[row["run"]]["settings"]
        row["baseline_settings"] = facts[row["against"]]["settings"]
    at_equal_pass_at_1 = list(matched(study, methods))
    warnings += [
        *doubts.differing_graders({run: records[run] for run in study.tested}),
        *doubts.weak_tests(study, len(rows)),
    ]
    if (settings.match or settings.methods) and not at_equal_pass_at_1:
        warnings.append("No method has a frontier, which takes two runs or checkpoints, and k > 1.")
    starts = {run: fact["start"] for run, fact in facts.items() if fact["start"]}
    comparison = {
        "baseline": study.runs[0],
        "pairs": [{"against": baseline, "run": run} for baseline, run in pairs],
        **settings.model_dump(include={"alpha", "holm", "underline"}),
        "benchmarks": {b.name: _sizes(study, b) for b in study.benchmarks},
        "averages": study.averages,
        "rows": rows,
        "forgetting": [
            forgetting(b, both, max(study.ks[b.name]))
            for b in study.benchmarks
            for both in earlier_first(pairs, starts, study.start_models)
        ],
        "drift": {run: record.drift for run, record in records.items() if record.drift},
        "warnings": warnings,
        "runs": facts,
        "scores": list(scores_of(study)),
        "bands": [entry for both in pairs for entry in bands(study, both)],
        "methods": methods,
        "matched": at_equal_pass_at_1,
    }
    return Compared(comparison, study)


def _runs(study: Study) -> dict[str, dict[str, Any]]:
    records = study.records
    starts = {records[run].start: run for run in study.start_models if records[run].start}
    settings = differing(records)
    return {
        run: {
            "settings": settings[run],
            "training": record.training,
            "step": checkpoint_of(run)[1] or record.step,
            "start": None if run in study.start_models else starts.get(record.start),
            "graders": record.graders,
            "failures": {b.name: b.failures[run] for b in study.benchmarks},
            "stops_early": any(s.stops_early for b in study.benchmarks for s in b.sides[run]),
        }
        for run, record in records.items()
    }


def _sizes(study: Study, benchmark: Benchmark) -> dict[str, Any]:
    return {
        "problems": len(benchmark.problems),
        "n": benchmark.n,
        "m": study.m[benchmark.name],
        "seeds": {run: len(benchmark.sides[run]) for run in study.tested},
    }


def _correct(rows: Sequence[Row]) -> None:
    """Each question is a family of its own."""
    for test in QUESTIONS:
        results = [row[test] for row in rows if row[test]]
        for result, p in zip(results, holm([r["p"] for r in results]), strict=True):
            result |= {"p": p, "p_uncorrected": result["p"]}
