"""Lining up the runs' problems."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fgrpo.config.compare import Compare
from fgrpo.errors import InputError
from fgrpo.formats.counts import BY_TURN, FAILURES, ProblemCounts
from fgrpo.formats.results import Results
from fgrpo.stats.result import Counts, Floats, SeedCounts, scores

Pair = tuple[str, str]
"""A baseline and a run."""
_Problems = dict[str, ProblemCounts]
"""One seed's counts, by id or by the hash of the text."""


@dataclass(frozen=True, eq=False)
class Benchmark:
    """Every run's counts over the same problems, in the same order."""

    name: str
    problems: list[ProblemCounts]
    """The first run's rows, for their ids and texts."""
    sides: dict[str, SeedCounts]
    seeds: dict[str, list[str]]
    failures: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each run, the shares of its responses that were cut off, timed out or failed."""
    by_turn: dict[str, list[list[list[int]]]] = field(default_factory=dict)
    """For each run that has them, the correct episodes as [seed][problem][turn]."""
    _scores: dict[tuple[str, int], Floats] = field(default_factory=dict)

    def scores(self, run: str, k: int) -> Floats:
        """pass@k as [seed, problem]."""
        if (run, k) not in self._scores:
            self._scores[run, k] = scores(self.sides[run], k)
        return self._scores[run, k]

    def by_problem(self, run: str, k: int) -> Floats:
        """Each problem's pass@k, as a mean over seeds."""
        return np.asarray(self.scores(run, k).mean(axis=0))

    def change(self, pair: Pair, k: int) -> Floats:
        return self.by_problem(pair[1], k) - self.by_problem(pair[0], k)

    def within(self, turns: int) -> "Benchmark":
        """These counts, with only the episodes that succeeded within so many turns as correct."""
        if not self.by_turn:  # every response is a single turn
            return self
        sides: dict[str, SeedCounts] = {}
        for run, side in self.sides.items():
            if run not in self.by_turn:
                raise InputError(f"{run} has no {BY_TURN} on {self.name}, which --turns needs.")
            if any(seed.stops_early for seed in side):
                raise InputError(
                    f"{run} stopped sampling early on {self.name}, which leaves no unbiased "
                    "pass@(k, T). Sample it without stop_after_correct, or leave out the turns."
                )
            sides[run] = [
                seed._replace(correct=np.array([sum(counts[:turns]) for counts in problems]))
                for seed, problems in zip(side, self.by_turn[run], strict=True)
            ]
        return replace(self, sides=sides, _scores={})

    @cached_property
    def n(self) -> int:
        """The most samples that every problem has, or would have had without stopping early."""
        return min(seed.largest_k for side in self.sides.values() for seed in side)


def pair_problems(
    runs: Mapping[str, Results], settings: Compare, warnings: list[str]
) -> list[Benchmark]:
    grouped = {name: _by_benchmark(results) for name, results in runs.items()}
    if all(len(found) == 1 for found in grouped.values()):
        stated = {run.benchmarks[0] for run in runs.values() if run.named}
        if len(stated) < 2:  # the other names are guesses from file names
            one = stated.pop() if stated else next(iter(runs.values())).benchmarks[0]
            grouped = {name: {one: results.counts} for name, results in runs.items()}
    names = {name: {b: b for b in found} for name, found in grouped.items()}
    return [
        _pair(b, {name: found[b] for name, found in grouped.items()}, runs, settings, warnings)
        for b in _shared("benchmarks", names, settings.overlap, warnings)
    ]


def _pair(
    benchmark: str,
    counts: Mapping[str, list[ProblemCounts]],
    runs: Mapping[str, Results],
    settings: Compare,
    warnings: list[str],
) -> Benchmark:
    by_text = _pairs_by_text(counts, runs, settings.pair_by)
    strict = settings.pair_by == "auto" and not by_text
    if strict and any(results.row_numbers for results in runs.values()):
        warnings.append(f"{benchmark}: some problems have no text, so row numbers pair them.")
    seeds = {name: _by_seed(name, rows, by_text, strict, warnings) for name, rows in counts.items()}
    labelled = {
        f"{name} (seed {seed})" if seed else name: problems
        for name, found in seeds.items()
        for seed, problems in found.items()
    }
    shown = {
        label: {key: c.excerpt[:40] or c.problem_id for key, c in problems.items()}
        for label, problems in labelled.items()
    }
    what = f"{benchmark} problems" + (", paired by their text," if by_text else "")
    keys = sorted(_shared(what, shown, settings.overlap, warnings))
    if strict:
        _require_one_text(keys, labelled)
    sides: dict[str, SeedCounts] = {
        name: [_counts([problems[key] for key in keys]) for problems in found.values()]
        for name, found in seeds.items()
    }
    first = next(iter(labelled.values()))
    labels = {name: list(found) for name, found in seeds.items()}
    failures = {
        name: _failures([problems[key] for problems in found.values() for key in keys])
        for name, found in seeds.items()
    }
    by_turn = {
        name: [[problems[key].by_turn for key in keys] for problems in found.values()]
        for name, found in seeds.items()
        if all(problems[key].correct_by_turn for problems in found.values() for key in keys)
    }
    return Benchmark(benchmark, [first[key] for key in keys], sides, labels, failures, by_turn)


def _failures(rows: list[ProblemCounts]) -> dict[str, float]:
    samples = sum(count.n for count in rows)
    return {kind: sum(getattr(count, kind) for count in rows) / samples for kind in FAILURES}


def _counts(rows: list[ProblemCounts]) -> Counts:
    n, correct, stop, most = np.array(
        [(c.n, c.correct, c.stop_after_correct, c.max_n) for c in rows]
    ).T
    return Counts(n, correct, stop, int(most.min()))


def _pairs_by_text(
    counts: Mapping[str, list[ProblemCounts]], runs: Mapping[str, Results], by: str
) -> bool:
    no_text = [name for name, rows in counts.items() if not all(c.text_hash for c in rows)]
    no_ids = [name for name, rows in counts.items() if not all(c.problem_id for c in rows)]
    if by == "auto" and no_text and no_ids:
        raise InputError(f"Problems cannot be paired: {no_ids[0]} lacks ids, {no_text[0]} texts.")
    if lacking := {"text": no_text, "id": no_ids}.get(by):
        raise InputError(f"Problems cannot be paired by {by}, which {lacking[0]} does not give.")
    if by != "auto":
        return by == "text"
    numbered = (runs[name].row_numbers or _numbered(rows) for name, rows in counts.items())
    return not no_text and (bool(no_ids) or any(numbered))


def _numbered(rows: list[ProblemCounts]) -> bool:
    ids = {count.problem_id for count in rows}
    return any(ids == set(map(str, range(start, start + len(ids)))) for start in (0, 1))


def _by_benchmark(results: Results) -> dict[str, list[ProblemCounts]]:
    found = defaultdict(list)
    for count in results.counts:
        found[count.benchmark].append(count)
    return found


def _by_seed(
    name: str, rows: list[ProblemCounts], by_text: bool, strict: bool, warnings: list[str]
) -> dict[str, _Problems]:
    seeds: dict[str, _Problems] = defaultdict(dict)
    for count in rows:
        key = count.text_hash if by_text else count.problem_id
        if old := seeds[count.seed].get(key):
            if strict:
                raise InputError(
                    f"Two problems of {name} have the id {key}. Use --pair-by text, or "
                    "--pair-by id if they are one problem."
                )
            if old.stop_after_correct or count.stop_after_correct:
                raise InputError(
                    f"Problems {old.problem_id} and {count.problem_id} of {name} are the same, and "
                    "samples that stop early cannot be added up. Use --pair-by id."
                )
            count = old.plus(count)
        seeds[count.seed][key] = count
    if "" in seeds and len(seeds) > 1:
        raise InputError(f"{name} gives a seed on some rows of {rows[0].benchmark} and not on all.")
    if by_text and (merged := len(rows) - sum(map(len, seeds.values()))):
        warnings.append(f"{name}: {merged:,} ids repeat another's text, and add to its samples.")
    return dict(sorted(seeds.items()))


def _require_one_text(keys: Collection[str], labelled: Mapping[str, _Problems]) -> None:
    first: dict[str, tuple[str, str]] = {}
    for label, problems in labelled.items():
        for key in keys:
            text = problems[key].text_hash.partition("-")[0]  # without the mark of its gold
            if text and first.setdefault(key, (label, text))[1] != text:
                raise InputError(
                    f"Problem {key} has one text in {first[key][0]} and another in {label}. "
                    "Use --pair-by id if they are one problem, or else --pair-by text."
                )


def _shared(
    what: str, sides: Mapping[str, Mapping[str, str]], overlap: bool, warnings: list[str]
) -> list[str]:
    """The keys that all sides have. Each side maps its keys to how they are shown."""
    (first, ours), *others = sides.items()
    shared = [key for key in ours if all(key in side for _, side in others)]
    for label, theirs in others:
        if ours.keys() == theirs.keys():
            continue
        if overlap and shared:
            left = len({key for side in sides.values() for key in side}) - len(shared)
            warnings.append(f"The {what} differ: {len(shared):,} are used, and {left:,} left out.")
            break
        only = [
            (name, [shown for key, shown in a.items() if key not in b])
            for name, a, b in ((first, ours, theirs), (label, theirs, ours))
        ]
        found = [f"{len(ids):,} only in {name} ({', '.join(ids[:3])})" for name, ids in only if ids]
        advice = f"--overlap compares the {len(shared):,} in common."
        if not shared:
            advice = "None is shared." + " Try --pair-by id or text." * (what != "benchmarks")
        raise InputError(f"The {what} differ: {'; '.join(found)}. {advice}")
    return shared
