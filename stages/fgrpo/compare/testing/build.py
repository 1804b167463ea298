"""Runs every test on a study, and gathers the results into one record."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache
from statistics import fmean

import numpy as np

from fgrpo.compare.load.pairing import Benchmark
from fgrpo.compare.load.study import Study, by_value, checkpoint_of, some
from fgrpo.compare.record import ComparisonRecord, RunSummary, Score, Sizes, TestedPair
from fgrpo.compare.testing.curves import bands
from fgrpo.compare.testing.forgetting import forgetting
from fgrpo.compare.testing.matching import matched
from fgrpo.compare.testing.methods import Methods, differing_settings, methods_of
from fgrpo.compare.testing.significance import changes
from fgrpo.errors import InputError
from fgrpo.progress import Reporter
from fgrpo.stats.votes import distinct_correct, majority

_VOTES = 2**16
"""Over all of a run's problems and seeds, which puts maj@k's standard error below 0.2 points."""
_MOST_KS = 4


def compare(study: Study, report: Reporter | None = None) -> ComparisonRecord:
    """Runs that are in no pair, such as checkpoints, are scored and not tested."""
    settings, methods = study.settings, methods_of(study)
    rows, at_equal_pass_at_1 = changes(study, report), list(matched(study, methods))
    warnings = [*study.warnings, *_differing_graders(study), *_weak_tests(study, len(rows))]
    if (settings.match or settings.methods) and not at_equal_pass_at_1:
        warnings.append("No method has a frontier, which takes two runs or checkpoints, and k > 1.")
    names = _display_names(study, methods, warnings)
    return ComparisonRecord(
        baseline=study.runs[0],
        pairs=[TestedPair(*pair) for pair in study.pairs],
        alpha=settings.alpha,
        holm=settings.holm,
        underline=settings.underline,
        benchmarks={b.name: _sizes(study, b) for b in study.benchmarks},
        averages=dict(study.averages),
        rows=rows,
        forgetting=list(forgetting(study)),
        drift={run: record.drift for run, record in study.records.items() if record.drift},
        warnings=warnings,
        runs=_summaries(study),
        scores=[score for part in study.by_turns for score in _scores(part)],
        bands=[
            band for pair in study.pairs for part in study.by_turns for band in bands(part, pair)
        ],
        methods=methods,
        matched=at_equal_pass_at_1,
        names=names,
    )


def _display_names(study: Study, methods: Methods, warnings: list[str]) -> dict[str, str]:
    """params.yaml may also name runs that this comparison leaves out, so a slip only warns."""
    names, runs = study.settings.names, [checkpoint_of(run)[0] for run in study.runs]
    for kind in (runs, study.runs, study.members, methods):
        for text, times in Counter(names.get(name, name) for name in set(kind)).items():
            if times > 1:
                raise InputError(f"compare.names: '{text}' would be the name of {times} things.")
    known = {*runs, *study.runs, *study.members, *methods}
    for name in names:
        if name not in known and (near := get_close_matches(name, known - names.keys(), 1)):
            warnings.append(f"compare.names: nothing is called '{name}'. Is it '{near[0]}'?")
    return dict(names)


def _sizes(study: Study, b: Benchmark) -> Sizes:
    seeds = {run: len(b.sides[run]) for run in study.tested}
    return Sizes(len(b.problems), b.n, study.m[b.name], seeds)


def _summaries(study: Study) -> dict[str, RunSummary]:
    settings = differing_settings(study.records)
    return {
        run: RunSummary(
            settings[run],
            record.training,
            checkpoint_of(run)[1] or record.step,
            study.start_of(run),
            record.graders,
            failures={b.name: b.failures[run] for b in study.benchmarks},
            stops_early=any(seed.stops_early for b in study.benchmarks for seed in b.sides[run]),
        )
        for run, record in study.records.items()
    }


def _scores(study: Study) -> Iterator[Score]:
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
                wanted = not study.turns and (len(ks) <= _MOST_KS or k.bit_count() == 1)
                if wanted and all(b.name in study.records[run].answers for b in members):
                    found = zip(*(votes(b, run, k) for b in members), strict=True)
                    maj, distinct = map(fmean, found)
                value = fmean(b.scores(run, k).mean() for b in members)
                seeds = study.by_seed(name, run, k)
                yield Score(run, name, k, value, seeds, maj, distinct, turns=study.turns)


def _differing_graders(study: Study) -> Iterator[str]:
    users: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    outdated = defaultdict(list)
    for run in study.tested:
        if how := study.records[run].outdated:
            outdated[how].append(run)
        for grader, version in study.records[run].graders.items():
            users[grader][version].append(run)
    for grader, versions in users.items():
        if len(versions) > 1:
            yield f"The runs were trained with different graders ({grader}): {by_value(versions)}."
    for how, runs in outdated.items():
        yield f"{some(runs)}: {how}, which has been corrected since."


def _weak_tests(study: Study, rows: int) -> Iterator[str]:
    settings = study.settings
    family = rows if settings.holm else max(Counter(a for a, _ in study.pairs).values(), default=1)
    if 2 * family / (settings.resamples + 1) >= settings.alpha:
        yield "The bootstrap has too few draws to reach alpha. Raise compare.resamples."
    for b in study.benchmarks:
        if 2 * study.m[b.name] > b.n > study.m[b.name]:
            yield f"With m over n / 2, the subsampling test understates the noise in {b.name}."
