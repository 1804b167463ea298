"""What every part of a comparison works from: the paired counts, and what is known of the runs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fgrpo.compare.load.pairing import Benchmark, Pair
from fgrpo.config.catalogue import CATALOGUE
from fgrpo.config.compare import Compare
from fgrpo.errors import InputError, suggest
from fgrpo.stats.votes import Answers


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
    """Those of `training` that follow from the others."""
    start: str = ""
    """The start model's key."""
    step: int | None = None
    graders: dict[str, str] = field(default_factory=dict)
    """The version or checksum of each grader that it was trained with."""
    outdated: str | None = None
    """Says so, if one of those has been corrected since."""
    evaluations: list[Evaluation] = field(default_factory=list)
    answers: dict[str, list[dict[str, Answers]]] = field(default_factory=dict)
    """By benchmark, seed and problem."""
    steps: list[Path] = field(default_factory=list)
    """Each seed's table of per-step metrics."""
    drift: dict[str, float] = field(default_factory=dict)
    """By data set."""


def checkpoint_of(name: str) -> tuple[str, int | None]:
    """The run and step in a name such as `grpo:200`."""
    match = re.fullmatch(r"(.+):([0-9]{1,9})", name)
    return (match[1], int(match[2])) if match else (name, None)


class Study:
    def __init__(
        self,
        benchmarks: Sequence[Benchmark],
        averages: Mapping[str, list[str]],
        pairs: Sequence[Pair],
        start_models: Sequence[str],
        settings: Compare,
        known: Mapping[str, RunRecord] | None = None,
    ) -> None:
        self.benchmarks, self.pairs, self.settings = benchmarks, pairs, settings
        self.averages, self.start_models = averages, start_models
        self.runs = list(benchmarks[0].sides)
        self.records = {run: (known or {}).get(run, RunRecord()) for run in self.runs}
        self.tested = list(dict.fromkeys(run for pair in pairs for run in pair)) or self.runs[:1]
        """Those in the table. The others are their checkpoints."""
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

    def columns_with(self, benchmark: Benchmark) -> list[str]:
        return [name for name, members in self.members.items() if benchmark in members]

    def ks_needed(self, benchmark: Benchmark, by_column: Mapping[str, list[int]]) -> list[int]:
        """Those of its own column, and of each average that it is in."""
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
    """As in the paper where there are known benchmarks of both kinds, and otherwise all."""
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
