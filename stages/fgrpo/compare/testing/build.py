"""The comparison, as `--format json` prints it. Every table is made from this."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from fgrpo.compare.load.pairing import Benchmark, Pair, pair
from fgrpo.compare.load.study import RunRecord, Study, averages_of, checkpoint_of
from fgrpo.compare.testing.bands import bands
from fgrpo.compare.testing.forgetting import earlier_first, forgetting
from fgrpo.compare.testing.methods import differing, distinct_checkpoints, matched, methods_of
from fgrpo.compare.testing.significance import Row, rows_of
from fgrpo.compare.testing.wording import QUESTIONS, disagreement, marked
from fgrpo.config.compare import Compare
from fgrpo.errors import InputError
from fgrpo.formats.results import Results
from fgrpo.progress import Reporter
from fgrpo.stats.holm import holm
from fgrpo.stats.votes import distinct_correct, majority

Comparison = dict[str, Any]
Known = Mapping[str, RunRecord] | None

_QUICK_ROWS = 40
_VOTES = 2**16
"""Over all of a run's problems and seeds, which puts maj@k's standard error below 0.2 points."""
_MOST_KS = 4
_FAILED = {
    "cut_off": (0.05, "Responses were cut off at the length limit"),
    "timeouts": (0.005, "Grader timeouts count as wrong answers"),
    "errors": (0.005, "Grader errors count as wrong answers"),
}
"""The share of a run's responses from which it is a warning, and not only a column."""
_MOST_NAMED = 3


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
    warnings += differing_settings(runs)
    benchmarks = pair(runs, settings, warnings)
    averaged = settings.averages or all(results.averaged for results in runs.values())
    averages = averages_of([b.name for b in benchmarks], settings.averages) if averaged else {}
    starts = [name for name, results in runs.items() if results.start_model]
    study = Study(benchmarks, averages, pairs, starts, settings, known)
    return study, [*warnings, *failures(study)]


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
        *differing_graders({run: records[run] for run in study.tested}),
        *weak_tests(study, len(rows)),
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


def scores_of(study: Study) -> Iterator[dict[str, Any]]:
    @cache
    def votes(b: Benchmark, run: str, k: int) -> tuple[float, float]:
        seeds = study.records[run].answers[b.name]
        problems = [seed[problem.problem_id] for seed in seeds for problem in b.problems]
        rng, draws = np.random.default_rng(0), -(-_VOTES // len(problems))
        return fmean(majority(p, k, draws, rng) for p in problems), distinct_correct(problems, k)

    for name, members in study.members.items():
        ks = sorted({1, *study.ks[name]})
        for run in study.runs:
            for k in ks:
                maj = distinct = None
                wanted = len(ks) <= _MOST_KS or k.bit_count() == 1
                if wanted and all(b.name in study.records[run].answers for b in members):
                    found = zip(*(votes(b, run, k) for b in members), strict=True)
                    maj, distinct = map(fmean, found)
                yield {
                    "run": run,
                    "benchmark": name,
                    "k": k,
                    "value": fmean(b.scores(run, k).mean() for b in members),
                    "seeds": study.by_seed(name, run, k),
                    "maj": maj,
                    "distinct_correct": distinct,
                }


def differing_settings(runs: Mapping[str, Results]) -> Iterator[str]:
    # A lone benchmark's name may be a guess, and differ between runs.
    several = any(len(results.benchmarks) > 1 for results in runs.values())
    users: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for run, results in runs.items():
        for (benchmark, setting), values in results.settings.items():
            for value in sorted(values):
                users[benchmark if several else "", setting][value].append(run)
    yield from dict.fromkeys(
        f"The results differ in {setting}: {_by_value(by_value)}."
        for (_, setting), by_value in users.items()
        if len(by_value) > 1
    )


def differing_graders(records: Mapping[str, RunRecord]) -> Iterator[str]:
    users: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    outdated = defaultdict(list)
    for run, record in records.items():
        if record.outdated:
            outdated[record.outdated].append(run)
        for grader, version in record.graders.items():
            users[grader][version].append(run)
    for grader, versions in users.items():
        if len(versions) > 1:
            yield f"The runs were trained with different graders ({grader}): {_by_value(versions)}."
    for how, runs in outdated.items():
        yield f"{_some(runs)}: {how}, which has been corrected since."


def failures(study: Study) -> Iterator[str]:
    for kind, (least, sentence) in _FAILED.items():
        shares = [
            (found[kind], run, b.name)
            for b in study.benchmarks
            for run, found in b.failures.items()
        ]
        high = sorted((s for s in shares if s[0] >= least), key=lambda share: -share[0])
        if named := [f"{_percent(share)} for {run} on {b}" for share, run, b in high]:
            yield f"{sentence}: {_some(named)}."


def weak_tests(study: Study, rows: int) -> Iterator[str]:
    settings = study.settings
    if 2 * (rows if settings.holm else 1) / (settings.resamples + 1) >= settings.alpha:
        yield "The bootstrap has too few draws to reach alpha. Raise compare.resamples."
    for b in study.benchmarks:
        if 2 * study.m[b.name] > b.n > study.m[b.name]:
            yield f"With m over n / 2, the subsampling test understates the noise in {b.name}."


def _by_value(users: Mapping[str, list[str]]) -> str:
    return "; ".join(f"{value} in {_some(names)}" for value, names in users.items())


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names if more < 2 else [*names[:_MOST_NAMED], f"and {more} more"])


def _percent(share: float) -> str:
    return f"{100 * share:.{0 if share >= 0.1 else 1}f}%"
