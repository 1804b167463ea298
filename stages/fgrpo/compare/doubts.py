"""Reasons to doubt a table, beyond those that reading and pairing find."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from fgrpo.compare.study import RunRecord, Study
from fgrpo.formats.results import Results

_FAILED = {
    "cut_off": (0.05, "Responses were cut off at the length limit"),
    "timeouts": (0.005, "Grader timeouts count as wrong answers"),
    "errors": (0.005, "Grader errors count as wrong answers"),
}
"""The share of a run's responses from which it is a warning, and not only a column."""
_MOST_NAMED = 3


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
