"""The three tests of each change, and whether it gets a mark."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import count
from statistics import fmean, stdev
from typing import Any, NamedTuple

import numpy as np

from fgrpo.compare.load.pairing import Benchmark, Pair
from fgrpo.compare.load.study import Study
from fgrpo.compare.record import TESTS, Change, Corrected
from fgrpo.compare.testing.methods import differing_settings
from fgrpo.config.compare import Compare
from fgrpo.formats.counts import FAILURES
from fgrpo.progress import Reporter
from fgrpo.stats.bootstrap import problem_test, resample_each
from fgrpo.stats.result import Floats, Significance, holm
from fgrpo.stats.seeds import paired_seed_test, seed_scores, seed_test
from fgrpo.stats.subsampling import Spread, average, draw, of_draws, shuffle, subsample

FEW_SAMPLES = 16
"""Below this n, a problem can be all wrong in one run and all right in the other by chance."""
_CASES_AT_ONCE, _KEPT_KS, _QUICK_ROWS = 256, 256, 40
_PASSED = {
    "subsampling": "is more than sampling noise",
    "problems": "should hold on other problems",
    "seeds": "should hold with other seeds",
}
_FAILED = {
    "seeds": "may be particular to these training seeds",
    "problems": "may be particular to these problems",
    "subsampling": "a subsample of m is too noisy to show it",
}


class Resampled(NamedTuple):
    test: Significance | None = None
    method: str | None = None
    grid_error: float | None = None


def changes(study: Study, report: Reporter | None = None) -> list[Change]:
    """The table's rows: one for each column, T, pair and k, in that order."""
    parts = [_columns(part, report) for part in study.by_turns]
    rows = [row for name in study.members for columns in parts for row in columns[name]]
    if study.settings.holm:
        _correct(rows)
    _mark(rows, study.settings)
    settings = differing_settings(study.records)
    for row in rows:
        row.disagreement = _disagreement(row, study.settings.alpha)
        row.settings, row.baseline_settings = settings[row.run], settings[row.against]
    return rows


def _columns(study: Study, report: Reporter | None) -> dict[str, list[Change]]:
    steps, total = count(), len(study.pairs) * len(study.benchmarks)
    slow = len(study.pairs) * sum(map(len, study.ks.values())) > _QUICK_ROWS

    def advance() -> None:
        if report and slow:
            report.progress(next(steps), total, {})

    resampling, columns = Resampling(study, advance), {name: list[Change]() for name in study.ks}
    at_once = max(1, _CASES_AT_ONCE // max(map(len, study.ks.values())))
    for done, pair in enumerate(study.pairs):
        if done % at_once == 0:
            over_problems = _over_problems(study, study.pairs[done : done + at_once])
        resampled = resampling.of(pair)
        for name, ks in study.ks.items():
            for k in ks:
                tests = resampled.get((name, k), Resampled()), over_problems.get((name, pair, k))
                columns[name].append(_change(study, name, pair, k, *tests))
    advance()
    return columns


def _change(
    study: Study, name: str, pair: Pair, k: int, resampled: Resampled, problems: Significance | None
) -> Change:
    members = study.members[name]
    before, after = (fmean(b.by_problem(run, k).mean() for b in members) for run in pair)
    beside: dict[str, Any] = {"turns": study.turns, "seeds_paired": study.paired(pair)}
    for prefix, run in (("", pair[1]), ("baseline_", pair[0])):
        values = study.by_seed(name, run, k).values()
        beside[f"{prefix}sd"] = stdev(values) if len(values) > 1 else None
        for kind in FAILURES:
            beside[prefix + kind] = fmean(b.failures.get(run, {}).get(kind, 0) for b in members)
    tests = resampled.test, problems, _over_seeds(study, name, pair, k)
    scores = before, after, after - before
    return Change(pair[1], name, k, *scores, *tests, pair[0], *resampled[1:], **beside)


def _correct(rows: Sequence[Change]) -> None:
    """Holm's correction over the whole table, with each test as a family of its own."""
    for test in TESTS:
        tested = [(row, row.tests[test]) for row in rows if test in row.tests]
        for (row, result), p in zip(tested, holm([r.p for _, r in tested]), strict=True):
            setattr(row, test, Corrected(p, result.low, result.high, result.p))


def _mark(rows: Sequence[Change], settings: Compare) -> None:
    """A baseline's runs are one family at each benchmark and k, or many would earn a lucky mark."""
    families = defaultdict(list)
    for row in rows:
        families[row.against, row.benchmark, row.k, row.turns].append(row)
    for family in families.values():
        ps = [_deciding_p(row, settings.underline) for row in family]
        for row, p in zip(family, ps if settings.holm else holm(ps), strict=True):
            row.significant = p < settings.alpha


def _deciding_p(row: Change, underline: str) -> float:
    """The largest p among the tests that must agree for a mark."""
    return max((r.p for test, r in row.tests.items() if underline in ("all", test)), default=1)


def _disagreement(row: Change, alpha: float) -> str | None:
    passed = {test: result.p < alpha for test, result in row.tests.items()}
    yes = [text for test, text in _PASSED.items() if passed.get(test)]
    no = [text for test, text in _FAILED.items() if not passed.get(test, True)]
    return f"The change {' and '.join(yes)}, but {' and '.join(no)}." if yes and no else None


def _over_seeds(study: Study, name: str, pair: Pair, k: int) -> Significance | None:
    if not study.has_seeds(name, pair):
        return None
    before, after = (seed_scores([b.sides[run] for b in study.members[name]], k) for run in pair)
    test = paired_seed_test if study.paired(pair) else seed_test
    return test(before, after, study.settings.alpha)


def _over_problems(
    study: Study, pairs: Sequence[Pair]
) -> dict[tuple[str, Pair, int], Significance]:
    """One set of draws serves every pair and k, since drawing is most of the cost."""
    means, alpha = {}, study.settings.alpha
    for b in study.benchmarks:
        changes = {(p, k): b.change(p, k) for p in pairs for k in study.ks_needed(b, study.ks)}
        means[b] = resample_each(changes, b.name, study.settings.resamples)
    return {
        (name, pair, k): problem_test(np.mean([means[b][pair, k] for b in members], axis=0), alpha)
        for name, members in study.members.items()
        if all(len(b.problems) > 1 for b in members)
        for pair in pairs
        for k in study.ks[name]
    }


class Resampling:
    """The subsampling test for every cell of the table, sharing what cells have in common."""

    def __init__(self, study: Study, advance: Callable[[], None]) -> None:
        """`advance` is called once for each pair and benchmark."""
        self._study, self._advance = study, advance
        most = max(map(len, study.ks.values()))
        self._baseline_draws = lru_cache(max(1, _KEPT_KS // most))(self._draws)

    def of(self, pair: Pair) -> dict[tuple[str, int], Resampled]:
        """A pair's results by column and k, where the test applies."""
        return {
            (name, k): self._test(spread, name, pair, k) for name, k, spread in self._spreads(pair)
        }

    def _spreads(self, pair: Pair) -> Iterator[tuple[str, int, Spread]]:
        study, literal = self._study, self._study.settings.monte_carlo

        @cache
        def exact(b: Benchmark, k: int) -> Spread:
            return subsample(b.sides[pair[0]], b.sides[pair[1]], k, study.m[b.name])

        drawn: dict[str, list[int]] = {name: [] for name in study.members}
        for name, members in study.members.items():
            for k in study.ks[name]:
                if not all(self._applies(b, pair, k) for b in members):
                    continue
                if all(k in (1, study.m[b.name]) for b in members) and not literal:
                    yield name, k, average([exact(b, k) for b in members])
                else:
                    drawn[name].append(k)

        # Draws are large, so an average keeps a running sum and not its benchmarks' own.
        sums: dict[tuple[str, int], Floats] = {}
        for b in study.benchmarks:
            self._advance()
            if not (ks := tuple(study.ks_needed(b, drawn))):
                continue
            changes = self._draws(b, pair[1], ks, 1) - self._baseline_draws(b, pair[0], ks, 0)
            for name, k in ((own, size) for own in study.columns_with(b) for size in drawn[own]):
                if name == b.name:
                    yield name, k, of_draws(changes[ks.index(k)])
                else:
                    sums[name, k] = sums.get((name, k), 0.0) + changes[ks.index(k)]
        for (name, k), summed in sums.items():
            yield name, k, of_draws(summed / len(study.members[name]))

    def _applies(self, benchmark: Benchmark, pair: Pair, k: int) -> bool:
        # Drawing all n samples varies nothing, and would call every difference significant.
        fixed_n = not any(seed.stops_early for run in pair for seed in benchmark.sides[run])
        return fixed_n and k <= self._study.m[benchmark.name] < benchmark.n

    def _draws(self, b: Benchmark, run: str, ks: tuple[int, ...], side: int) -> Floats:
        rng = np.random.default_rng([zlib.crc32(b.name.encode(errors="replace")), side])
        literal = self._study.settings.monte_carlo
        return draw(b.sides[run], ks, self._study.m[b.name], rng, literal)

    def _test(self, spread: Spread, name: str, pair: Pair, k: int) -> Resampled:
        alpha, members = self._study.settings.alpha, self._study.members[name]
        found = spread.test(alpha)
        if found.p < alpha and any(b.n < FEW_SAMPLES for b in members):
            shuffled = average([shuffle(b.sides[pair[0]], b.sides[pair[1]], k) for b in members])
            if (exact := shuffled.test(alpha)).p >= alpha:
                return Resampled(exact, "shuffled")
        return Resampled(found, spread.method, spread.error if spread.method == "grid" else None)
