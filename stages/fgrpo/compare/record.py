"""What a comparison finds. `--format json` prints this record, and every table is made from it."""

from collections import defaultdict
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Self

from pydantic import TypeAdapter

from fgrpo.stats.result import Significance

TESTS = ("subsampling", "problems", "seeds")


@dataclass(frozen=True)
class Corrected(Significance):
    p_uncorrected: float


@dataclass(kw_only=True)
class WithinTurns:
    turns: int | None = None
    """The T of pass@(k, T), if the entry counts only successes within T turns."""

    @property
    def turns_label(self) -> str:
        return f" (T={self.turns})" if self.turns else ""


@dataclass
class Change(WithinTurns):
    """A run against its baseline, on a benchmark or an average, at one k."""

    run: str
    benchmark: str
    k: int
    baseline: float
    value: float
    delta: float
    subsampling: Corrected | Significance | None
    problems: Corrected | Significance | None
    seeds: Corrected | Significance | None
    against: str
    subsampling_method: str | None
    grid_error: float | None
    sd: float | None
    cut_off: float
    timeouts: float
    errors: float
    baseline_sd: float | None
    baseline_cut_off: float
    baseline_timeouts: float
    baseline_errors: float
    disagreement: str | None = None
    significant: bool = False
    seeds_paired: bool = False
    """Whether the test over seeds pairs them by their start models."""
    settings: dict[str, Any] = field(default_factory=dict)
    baseline_settings: dict[str, Any] = field(default_factory=dict)

    @property
    def tests(self) -> dict[str, Significance]:
        """The results of the tests that apply."""
        return {test: result for test in TESTS if (result := getattr(self, test))}


@dataclass
class Score(WithinTurns):
    """A run's own pass@k, and its maj@k where its answers are known."""

    run: str
    benchmark: str
    k: int
    value: float
    seeds: dict[str, float]
    maj: float | None
    distinct_correct: float | None


@dataclass
class Crossing:
    """The first k at which the lead has changed, to the `run` or the `baseline`."""

    k: int
    ahead: str


@dataclass
class CrossingInterval(Crossing):
    low: int | None
    high: int | None


@dataclass
class Band(WithinTurns):
    """A band around a change that holds at every k, and the ranges of k where it excludes 0."""

    run: str
    against: str
    benchmark: str
    k: list[int]
    low: list[float]
    high: list[float]
    ahead: list[list[int]]
    behind: list[list[int]]
    crossings: list[CrossingInterval]


@dataclass
class Difficulty:
    level: str
    problems: int
    delta: dict[str, float]


@dataclass
class ChangedProblem:
    problem_id: str
    text: str
    baseline: float
    value: float


@dataclass
class Forgetting:
    """How many problems a run and the model before it solve within n samples."""

    run: str
    against: str
    benchmark: str
    n: int
    both: float
    lost: float
    gained: float
    neither: float
    crossings: list[Crossing]
    by_difficulty: list[Difficulty]
    lost_problems: list[ChangedProblem]
    gained_problems: list[ChangedProblem]


@dataclass
class Matched(WithinTurns):
    """A method's pass@k at the pass@1 at which all methods are compared."""

    method: str
    against: str | None
    benchmark: str
    k: int
    pass_at_1: float
    """Where seeds are paired, each has its own, and this is their mean."""
    value: float | None
    low: float | None
    high: float | None
    delta: float | None
    seeds: Corrected | None
    """The test of `delta`. Its p and its interval allow for the number of methods."""
    reach: list[float] | None
    """The range of pass@1 that every seed's frontier spans. Where seeds are paired, the mean of
    their ranges."""
    frontiers: dict[str, list[list[float]]]
    seeds_paired: bool = False
    pass_at_1_by_seed: dict[str, float] = field(default_factory=dict)


@dataclass
class Sizes:
    problems: int
    n: int
    m: int
    seeds: dict[str, int]


@dataclass
class RunSummary:
    settings: dict[str, Any]
    """The training settings in which the runs differ."""
    training: dict[str, Any]
    step: int | None
    start: str | None
    """Its start model, if that is in the comparison."""
    graders: dict[str, str]
    failures: dict[str, dict[str, float]]
    stops_early: bool


@dataclass
class TestedPair:
    against: str
    run: str


@dataclass
class ComparisonRecord:
    baseline: str
    pairs: list[TestedPair]
    alpha: float
    holm: bool
    underline: str
    benchmarks: dict[str, Sizes]
    averages: dict[str, list[str]]
    rows: list[Change]
    forgetting: list[Forgetting]
    drift: dict[str, dict[str, float]]
    warnings: list[str]
    runs: dict[str, RunSummary]
    scores: list[Score]
    bands: list[Band]
    methods: dict[str, list[str]]
    matched: list[Matched]
    names: dict[str, str] = field(default_factory=dict)
    """What tables and figures call the runs, methods and benchmarks that have display names."""

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        return TypeAdapter(cls).validate_json(text)

    def as_dict(self) -> dict[str, Any]:
        return asdict(self) | ({"correction": self.correction} if self.correction else {})

    @property
    def correction(self) -> str | None:
        """How the marks allow for several runs, where the p-values themselves do not."""
        most = max(map(len, self.groups.values()))
        where = "benchmark, k and T" if self.scores[0].turns else "benchmark and k"
        runs = f"{most:,} runs" if len(self.groups) == 1 else "each baseline's runs"
        if most > 1 and not self.holm:
            return f"Holm's correction for {runs} at each {where}"
        return None

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """Each baseline's runs."""
        groups = defaultdict(list)
        for pair in self.pairs:
            groups[pair.against].append(pair.run)
        return groups or {self.baseline: []}

    @cached_property
    def columns(self) -> dict[str, list[int]]:
        """Each benchmark and average, with its values of k."""
        ks: dict[str, dict[int, None]] = defaultdict(dict)
        for row in self.rows or self.scores:
            ks[row.benchmark][row.k] = None
        return {name: list(sizes) for name, sizes in ks.items()}

    @property
    def headlines(self) -> list[str]:
        """The columns of a summary: the averages, and the benchmarks that are in none."""
        labels = {score.turns_label for score in self.scores}
        averaged = {name + at for of in self.averages.values() for name in of for at in labels}
        return [name for name in self.columns if name not in averaged]

    @property
    def tested(self) -> list[str]:
        """The runs in the table, baseline first. The others are their checkpoints."""
        return list(next(iter(self.benchmarks.values())).seeds)

    @cached_property
    def score_of(self) -> dict[tuple[str, str, int], Score]:
        """The scores by run, benchmark and k."""
        return {(score.run, score.benchmark, score.k): score for score in self.scores}

    @property
    def shown_forgetting(self) -> list[Forgetting]:
        """A run whose start model is in the comparison is measured from that alone."""
        entries = [e for e in self.forgetting if self.runs[e.run].start in (None, e.against)]
        return sorted(entries, key=lambda entry: list(self.runs).index(entry.run))
