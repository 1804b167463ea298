"""What every part of a comparison works from: the paired counts, and what is known of the runs."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fgrpo.compare.load.arguments import AGAIN
from fgrpo.compare.load.pairing import Benchmark, Pair, pair_problems
from fgrpo.config.catalogue import CATALOGUE
from fgrpo.config.compare import Compare
from fgrpo.errors import InputError, suggest
from fgrpo.formats.counts import BY_TURN
from fgrpo.formats.results import Results
from fgrpo.stats.votes import Answers

_FAILED = {
    "cut_off": (0.05, "Responses were cut off at the length limit"),
    "timeouts": (0.005, "Grader timeouts count as wrong answers"),
    "errors": (0.005, "Grader errors count as wrong answers"),
}
"""The share of a run's responses from which it is a warning, and not only a column."""
_MOST_NAMED = 3


class Evaluation(NamedTuple):
    """Where one seed's samples of one benchmark are."""

    benchmark: str
    problems: Path
    rollouts: Path
    graded: Path


@dataclass(frozen=True)
class RunRecord:
    """What a workspace knows of a run besides its counts. For a file, this is empty."""

    training: dict[str, Any] = field(default_factory=dict)
    implied: frozenset[str] = frozenset()
    """The training settings whose values follow from the others."""
    starts: tuple[str, ...] = ()
    """The key of its start model, or of each seed's if every seed has its own."""
    step: int | None = None
    graders: dict[str, str] = field(default_factory=dict)
    """The version or checksum of each grader that it was trained with."""
    outdated: str | None = None
    """A phrase that names the graders which have been corrected since it was trained."""
    evaluations: list[Evaluation] = field(default_factory=list)
    answers: dict[str, list[dict[str, Answers]]] = field(default_factory=dict)
    """How often it gave each answer, by benchmark, seed and problem."""
    steps: list[Path] = field(default_factory=list)
    """Each seed's table of per-step metrics."""
    groups: list[Path] = field(default_factory=list)
    """Each seed's table of the groups that it sampled, if all are here."""
    drift: dict[str, float] = field(default_factory=dict)
    """Its mean drift, by data set."""


def checkpoint_of(name: str) -> tuple[str, int | None]:
    """The run and step in a name such as `grpo:200`."""
    match = re.fullmatch(r"(.+):([0-9]{1,9})", name)
    return (match[1], int(match[2])) if match else (name, None)


class Study:
    """The runs' counts on the same problems, and the table's columns and values of k."""

    def __init__(
        self,
        benchmarks: Sequence[Benchmark],
        averages: Mapping[str, list[str]],
        pairs: Sequence[Pair],
        start_models: Sequence[str],
        settings: Compare,
        records: Mapping[str, RunRecord] | None = None,
        turns: int | None = None,
    ) -> None:
        self.turns = turns
        """If set, only the episodes that succeeded within so many turns are counted correct."""
        self.benchmarks, self.pairs, self.settings = benchmarks, pairs, settings
        self.averages, self.start_models = averages, start_models
        self.runs, self.warnings = list(benchmarks[0].sides), list[str]()
        self.records = {run: (records or {}).get(run, RunRecord()) for run in self.runs}
        self.tested = list(dict.fromkeys(run for pair in pairs for run in pair)) or self.runs[:1]
        """The runs in the table. The others are their checkpoints."""
        named = {benchmark.name: benchmark for benchmark in benchmarks}
        self.members = {name: [benchmark] for name, benchmark in named.items()}
        """The benchmarks behind each column of the table."""
        self.members |= {name: [named[b] for b in of] for name, of in averages.items()}
        self.n = {name: min(b.n for b in members) for name, members in self.members.items()}
        self.m = {b.name: _subsample_size(b, settings) for b in benchmarks}
        self.ks = {
            name: settings.k or sorted({1, min(self.m[b.name] for b in members)})
            for name, members in self.members.items()
        }

    @cached_property
    def by_turns(self) -> list["Study"]:
        """A study for each T of pass@(k, T), or else this one alone."""
        if not self.settings.turns:
            return [self]
        if not any(b.by_turn for b in self.benchmarks):
            raise InputError(
                f"pass@(k, T) needs counts with the column {BY_TURN}, and these have none. "
                "`fgrpo eval` writes it for data with tools or an environment."
            )
        same = self.averages, self.pairs, self.start_models, self.settings, self.records
        return [
            Study([b.within(turns) for b in self.benchmarks], *same, turns)
            for turns in sorted(self.settings.turns)
        ]

    def start_of(self, run: str) -> str | None:
        """The start model that a run was trained from, if it is in the comparison."""
        starts = self.records[run].starts
        same = (name for name in self.start_models if self.records[name].starts == starts)
        return next(same, None) if starts and run not in self.start_models else None

    def paired(self, runs: Iterable[str]) -> bool:
        """Whether each seed has a start model of its own, which is the same in all these runs."""
        first, *others = runs
        starts = self.records[first].starts
        return len(starts) > 1 and all(
            self.records[run].starts == starts and b.seeds[run] == b.seeds[first]
            for run in others
            for b in self.benchmarks
        )

    def columns_with(self, benchmark: Benchmark) -> list[str]:
        return [name for name, members in self.members.items() if benchmark in members]

    def ks_needed(self, benchmark: Benchmark, by_column: Mapping[str, list[int]]) -> list[int]:
        """The values of k in a benchmark's own column, and in each average that it is in."""
        return sorted({k for name in self.columns_with(benchmark) for k in by_column[name]})

    def by_seed(self, name: str, run: str, k: int) -> dict[str, float]:
        """Each seed's pass@k. An average has none where its benchmarks have different seeds."""
        first, *_ = members = self.members[name]
        if any(b.seeds[run] != first.seeds[run] for b in members):
            return {}
        means = np.mean([b.scores(run, k).mean(axis=1) for b in members], axis=0)
        return dict(zip(first.seeds[run], means.tolist(), strict=True))

    def has_seeds(self, name: str, pair: Pair) -> bool:
        """Whether the test over seeds applies. A start model needs none."""
        seeds = {run: len(self.by_seed(name, run, 1)) for run in pair}
        trained = [count for run, count in seeds.items() if run not in self.start_models]
        return all(seeds.values()) and min(trained, default=0) > 1


def study_of(
    runs: Mapping[str, Results],
    pairs: Sequence[Pair],
    settings: Compare,
    records: Mapping[str, RunRecord] | None = None,
) -> Study:
    """Lines the runs up, and notes what makes their numbers hard to compare."""
    for baseline, run in pairs:
        if baseline == run:
            raise InputError(f"{run} is paired with itself.")
    paired = (name for pair in pairs for name in pair)
    runs = {name: runs.get(name) or runs[name.removesuffix(AGAIN)] for name in paired} | dict(runs)
    warnings = list(dict.fromkeys(text for results in runs.values() for text in results.warnings))
    warnings += _differing_sampling(runs)
    benchmarks = pair_problems(runs, settings, warnings)
    averaged = settings.averages or all(results.averaged for results in runs.values())
    averages = averages_of([b.name for b in benchmarks], settings.averages) if averaged else {}
    starts = [name for name, results in runs.items() if results.start_model]
    study = Study(benchmarks, averages, pairs, starts, settings, records)
    study.warnings = [*warnings, *_failures(benchmarks)]
    return study


def _subsample_size(benchmark: Benchmark, settings: Compare) -> int:
    n = benchmark.n
    m = settings.m or max(1, n // 4)
    for letter, value in (("m", m), ("k", max(settings.k or [1]))):
        if value > n:
            run = min(benchmark.sides, key=lambda r: min(s.largest_k for s in benchmark.sides[r]))
            raise InputError(
                f"{letter} = {value}, but {benchmark.name} has problems with n = {n} in {run}."
            )
    return m


def averages_of(benchmarks: Sequence[str], given: Mapping[str, list[str]]) -> dict[str, list[str]]:
    for name, members in given.items():
        if name in benchmarks:
            raise InputError(f"The average '{name}' has the name of a benchmark. Give it another.")
        for member in members:
            if member not in benchmarks:
                raise InputError(
                    f"The average '{name}' names '{member}', which is not a benchmark here. "
                    f"{suggest(member, benchmarks)}"
                )
    return dict(given) or _by_default(benchmarks)


def _by_default(benchmarks: Sequence[str]) -> dict[str, list[str]]:
    """The paper's two averages where both kinds of benchmark are known, and otherwise one."""
    is_math = {_plain(name): entry["task"] == "math" for name, entry in CATALOGUE.items()}
    found = {
        name: [benchmark for benchmark in benchmarks if is_math.get(_plain(benchmark)) is kind]
        for name, kind in (("in_domain", True), ("out_of_domain", False))
    }
    if not all(found.values()) or all(len(members) == 1 for members in found.values()):
        found = {"average": list(benchmarks)}
    return {name: of for name, of in found.items() if len(of) > 1 and name not in benchmarks}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _differing_sampling(runs: Mapping[str, Results]) -> Iterator[str]:
    # A lone benchmark's name may be a guess, and differ between runs.
    several = any(len(results.benchmarks) > 1 for results in runs.values())
    users: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for run, results in runs.items():
        for (benchmark, setting), values in results.settings.items():
            for value in sorted(values):
                users[benchmark if several else "", setting][value].append(run)
    yield from dict.fromkeys(
        f"The results differ in {setting}: {by_value(values)}."
        for (_, setting), values in users.items()
        if len(values) > 1
    )


def _failures(benchmarks: Sequence[Benchmark]) -> Iterator[str]:
    for kind, (least, sentence) in _FAILED.items():
        shares = [(of[kind], run, b.name) for b in benchmarks for run, of in b.failures.items()]
        high = sorted((s for s in shares if s[0] >= least), key=lambda share: -share[0])
        if named := [f"{s:.{0 if s >= 0.1 else 1}%} for {run} on {b}" for s, run, b in high]:
            yield f"{sentence}: {some(named)}."


def by_value(users: Mapping[str, list[str]]) -> str:
    return "; ".join(f"{value} in {some(names)}" for value, names in users.items())


def some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names if more < 2 else [*names[:_MOST_NAMED], f"and {more} more"])
