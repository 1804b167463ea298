"""The comparison, as `--format json` prints it. Every table is made from this."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fgrpo.compare.averages import averages_of
from fgrpo.compare.forgetting import forgetting
from fgrpo.compare.pairing import Benchmark, pair
from fgrpo.compare.rows import Pair, Row, Rows, subsample_size
from fgrpo.compare.wording import QUESTIONS, disagreement
from fgrpo.config.compare import Compare
from fgrpo.errors import InputError
from fgrpo.formats.results import Results
from fgrpo.stats.holm import holm

Comparison = dict[str, Any]


class Compared(NamedTuple):
    comparison: Comparison
    benchmarks: list[Benchmark]
    """The paired counts, from which the report draws its curves."""


def compare(runs: Mapping[str, Results], pairs: Sequence[Pair], settings: Compare) -> Compared:
    for baseline, run in pairs:
        if baseline == run:
            raise InputError(f"{run} is paired with itself.")
    runs = {name: runs[name] for both in pairs for name in both}
    warnings = list(_differing_settings(runs))
    benchmarks = pair(runs, settings, warnings)
    averages = averages_of([benchmark.name for benchmark in benchmarks], settings.averages)
    starts = [name for name, results in runs.items() if results.start_model]
    rows = list(Rows(benchmarks, averages, pairs, starts, settings))
    if settings.holm:
        _correct(rows)
    if 2 * (len(rows) if settings.holm else 1) / (settings.resamples + 1) >= settings.alpha:
        warnings.append("The bootstrap has too few draws to reach alpha. Raise compare.resamples.")
    for row in rows:
        row["disagreement"] = disagreement(row, settings.alpha)
    facts = {benchmark.name: _facts(benchmark, settings) for benchmark in benchmarks}
    warnings += [
        f"With m over n / 2, the subsampling test understates the noise in {name}."
        for name, fact in facts.items()
        if 2 * fact["m"] > fact["n"] > fact["m"]
    ]
    comparison = {
        "baseline": pairs[0][0],
        "pairs": [{"against": baseline, "run": run} for baseline, run in pairs],
        **settings.model_dump(include={"alpha", "holm", "underline"}),
        "benchmarks": facts,
        "averages": averages,
        "rows": rows,
        "forgetting": [
            forgetting(b, both, max(settings.k or [facts[b.name]["m"]]))
            for b in benchmarks
            for both in pairs
        ],
        "drift": {},
        "warnings": warnings,
    }
    return Compared(comparison, benchmarks)


def _facts(benchmark: Benchmark, settings: Compare) -> dict[str, Any]:
    return {
        "problems": len(benchmark.problems),
        "n": benchmark.n,
        "m": subsample_size(benchmark, settings),
        "seeds": {run: len(side) for run, side in benchmark.sides.items()},
    }


def _correct(rows: Sequence[Row]) -> None:
    """Each question is a family of its own."""
    for test in QUESTIONS:
        results = [row[test] for row in rows if row[test]]
        for result, p in zip(
            results, holm([r["p"] for r in results]) if results else [], strict=True
        ):
            result |= {"p": p, "p_uncorrected": result["p"]}


def _differing_settings(runs: Mapping[str, Results]) -> Iterator[str]:
    # A lone benchmark's name may be a guess, and differ between runs.
    several = any(len(results.benchmarks) > 1 for results in runs.values())
    users: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for run, results in runs.items():
        for (benchmark, setting), values in results.settings.items():
            for value in sorted(values):
                users[benchmark if several else "", setting][value].append(run)
    yield from dict.fromkeys(
        f"The results differ in {setting}: "
        + "; ".join(f"{value} in {', '.join(names)}" for value, names in by_value.items())
        + "."
        for (_, setting), by_value in users.items()
        if len(by_value) > 1
    )
