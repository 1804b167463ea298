"""The tables of scores: pass@k, pass@k at equal pass@1, maj@k, and each run's settings."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from statistics import fmean, stdev

from fgrpo.compare.record import ComparisonRecord, Matched
from fgrpo.compare.report.tables import (
    PAIRED,
    TEST_NAMES,
    Cell,
    Span,
    Table,
    answer,
    cells,
    level,
    percent,
    points,
    significance_level,
)
from fgrpo.compare.testing.methods import setting_text, settings_text
from fgrpo.formats.counts import FAILURES

MOST_KS = 4
"""With more values of k, each gets a line, and each run a column."""
_MOST_SETTINGS = 3

_Column = dict[str, str]
"""A text for each run."""


def paper_table(
    comparison: ComparisonRecord, spread: bool = False, brief: bool = False, turned: bool = False
) -> Table:
    """A row a run, and a column a benchmark. A section holds a baseline and its runs.

    `spread` adds the standard deviation over seeds, and `brief` keeps only the headline columns.
    `turned` gives each benchmark and k a row, and each run a column.
    """
    ks = comparison.columns
    ks = {name: ks[name] for name in comparison.headlines} if brief else ks
    groups, beside = comparison.groups, _beside(comparison)
    spans = _spans(comparison, spread)
    units = {name: " / ".join(f"pass@{k}" for k in sizes) for name, sizes in ks.items()}
    if turned or max(map(len, ks.values())) > MOST_KS:
        places = [(base, run) for base, runs in groups.items() for run in (base, *runs)]
        title, header = "pass@k", ["benchmark", *(run for _, run in places)]
        sections = [
            [cells(f"{name} pass@{k}") + [[spans[*at, name, k]] for at in places] for k in sizes]
            for name, sizes in ks.items()
        ]
        lines = [
            cells(n, *(texts.get(run, "") for _, run in places)) for n, texts in beside.items()
        ]
        sections += [lines] * bool(lines)
    else:
        same = len(set(units.values())) == 1
        title = next(iter(units.values())) if same else "pass@k"
        header = ["run", *(n if same else f"{n} ({unit})" for n, unit in units.items()), *beside]
        sections = [
            [
                cells(run)
                + [_joined([spans[base, run, name, k] for k in ks[name]]) for name in ks]
                + cells(*(texts.get(run, "") for texts in beside.values()))
                for run in (base, *runs)
            ]
            for base, runs in groups.items()
        ]
    baseline = comparison.baseline if len(groups) == 1 else "its baseline"
    marked = any(span.underline for span in spans.values())
    rule = "Underlined differs from {}" if marked else "No run is shown to differ from {}"
    marks = (
        f"Bold is best. {rule.format(baseline)} by "
        f"{TEST_NAMES[comparison.underline]}, at {significance_level(comparison)}"
        + (f", after {comparison.correction}." if comparison.correction else ".")
    )
    notes = [
        *[marks] * bool(comparison.pairs),
        *["With T, an episode counts only if it succeeds within T turns."]
        * bool(comparison.scores[0].turns),
        *["± is the standard deviation over seeds."] * any(s.spread for s in spans.values()),
        *(f"{name} is the mean of {', '.join(of)}." for name, of in comparison.averages.items()),
        *["Drift is the rise in NLL of the start model's rare correct solutions."]
        * any(comparison.drift.values()),
    ]
    warnings = [f"Warning: {warning}" for warning in comparison.warnings]
    return Table(f"{title}, in %", header, sections, notes, warnings=warnings)


def matched_tables(comparison: ComparisonRecord, brief: bool = False) -> Iterator[Table]:
    names, alpha = comparison.headlines, comparison.alpha
    entries = [e for e in comparison.matched if not brief or e.benchmark in names]
    if len(comparison.methods) < 2 or not entries:
        return
    several = len({entry.benchmark for entry in entries}) > 1
    sections, targets = [], []
    for name, group in groupby(entries, lambda entry: entry.benchmark):
        own = list(group)
        targets.append(f"pass@{own[0].k} on {name} at pass@1 = {percent(own[0].pass_at_1)}")
        sections.append([cells(name) * several + _matched_line(e, own, alpha) for e in own])
    score = "pass@k" if several else f"pass@{entries[0].k}"
    header = ["benchmark"] * several + ["method", score, "change", f"{level(alpha)} interval"]
    baselines = dict.fromkeys(entry.against for entry in entries if entry.against)
    paired = entries[0].seeds_paired
    tested = Counter((e.against, e.benchmark) for e in entries if e.seeds)
    notes = [
        *[f"{'; '.join(targets)}."] * several,
        "Scores are interpolated on each seed's frontier of learning rates and checkpoints."
        + f" Changes are from {', or '.join(baselines)}, with intervals over seeds."
        * bool(baselines),
        *["Each start model is read at its own pass@1, and the one shown is their mean."]
        * any(len(set(entry.pass_at_1_by_seed.values())) > 1 for entry in entries),
        *[PAIRED] * paired,
        *["Intervals (Bonferroni) and p-values (Holm) allow for the number of methods."]
        * (max(tested.values(), default=0) > 1),
        "The range is " + ("a mean over seeds." if paired else "what all seeds span."),
        *["A method has no score where one of its seeds does not span that pass@1."]
        * any(entry.value is None for entry in entries),
    ]
    header += ["other seeds?", "pass@1 range"]
    title = "pass@k at equal pass@1" if several else targets[0]
    yield Table(f"{title}, in %", header, sections, notes, labels=1 + several)


def vote_tables(comparison: ComparisonRecord) -> Iterator[Table]:
    ks = comparison.columns
    found = [e for e in comparison.scores if e.maj is not None and e.k > 1]
    found = [entry for entry in found if entry.k in ks[entry.benchmark]]
    # With one correct answer to a problem, the number of distinct ones is pass@k again.
    many = any((e.distinct_correct or 0) > e.value + 1e-9 for e in found)
    lines = [
        cells(e.run, e.benchmark, str(e.k), percent(e.value), percent(e.maj))
        + cells(f"{e.distinct_correct:.2f}") * many
        for e in found
    ]
    header = ["run", "benchmark", "k", "pass@k", "maj@k", *["distinct correct answers"] * many]
    note = "maj@k is the chance that the most frequent of k answers is correct."
    if lines:
        yield Table("Majority vote, in %", header, [lines], [note], labels=2)


def run_tables(comparison: ComparisonRecord) -> Iterator[Table]:
    """How each trained run in the table came to be."""
    runs = {name: run for name, run in comparison.runs.items() if name in comparison.tested}
    columns = {
        "step": {name: str(run.step or "") for name, run in runs.items()},
        "own settings": {name: settings_text(run.settings) for name, run in runs.items()},
        "trained with": {
            name: ", ".join(" ".join(grader) for grader in run.graders.items())
            for name, run in runs.items()
        },
    }
    columns = {name: texts for name, texts in columns.items() if any(texts.values())}
    trained = [name for name, run in runs.items() if run.training]
    if trained:
        first = runs[trained[0]]
        shared = {
            name: value
            for name, value in first.training.items()
            if value not in (None, [], {})
            and all(runs[other].training[name] == value for other in trained)
        }
        lines = [cells(name, *(texts[name] for texts in columns.values())) for name in trained]
        notes = [f"All were trained with {settings_text(shared)}."]
        yield Table("Settings", ["run", *columns], [lines], notes, labels=1 + len(columns))


def _spans(comparison: ComparisonRecord, spread: bool) -> dict[tuple[str, str, str, int], Span]:
    """Each score with its marks, by baseline, run, benchmark and k."""
    scores = comparison.score_of
    marks = {(r.against, r.run, r.benchmark, r.k): r for r in comparison.rows}
    spans = {}
    for baseline, runs in comparison.groups.items():
        for at in ((name, k) for name, ks in comparison.columns.items() for k in ks):
            values = {run: 100 * round(scores[run, *at].value, 12) for run in (baseline, *runs)}
            marked = [run for run in runs if marks[baseline, run, *at].significant]
            digits = _digits(values[baseline], [values[run] for run in marked])
            for run, value in values.items():
                seeds = scores[run, *at].seeds.values()
                spans[baseline, run, *at] = Span(
                    f"{value:.{digits}f}",
                    value == max(values.values()) > min(values.values()),
                    run in marked,
                    f"{100 * stdev(seeds):.{digits}f}" if spread and len(seeds) > 1 else "",
                )
    return spans


def _digits(baseline: float, marked: Sequence[float]) -> int:
    """The fewest decimals at which no marked score reads the same as its baseline's."""
    return next(
        (d for d in range(1, 7) if all(f"{v:.{d}f}" != f"{baseline:.{d}f}" for v in marked)), 1
    )


def _joined(spans: Sequence[Span]) -> Cell:
    return [part for span in spans for part in (Span(" / "), span)][1:]


def _beside(comparison: ComparisonRecord) -> dict[str, _Column]:
    """Drift, responses with no ordinary verdict, and the settings in which runs differ."""
    runs, drift = comparison.runs, comparison.drift
    drifted = list(dict.fromkeys(data for by_data in drift.values() for data in by_data))
    columns = {
        f"drift ({data})" if len(drifted) > 1 else "drift": {
            run: f"{found[data]:z.2f}" for run, found in drift.items() if data in found
        }
        for data in drifted
    }
    for kind in FAILURES:
        shares = {name: fmean(f[kind] for f in run.failures.values()) for name, run in runs.items()}
        if any(shares.values()):
            columns[kind.replace("_", " ")] = {run: f"{percent(s)}%" for run, s in shares.items()}
    return columns | _settings(comparison)


def _settings(comparison: ComparisonRecord) -> dict[str, _Column]:
    own = {name: run.settings for name, run in comparison.runs.items() if run.settings}
    if len(names := list(next(iter(own.values()), ()))) <= _MOST_SETTINGS:
        return {name: {run: setting_text(own[run][name]) for run in own} for name in names}
    texts = {}
    for baseline, runs in comparison.groups.items():
        trained = [run for run in (baseline, *runs) if run in own]
        for run in trained[1:]:
            first = own[trained[0]]
            texts[run] = settings_text({n: v for n, v in own[run].items() if v != first[n]})
    return {"differs by": texts}


def _matched_line(entry: Matched, entries: Sequence[Matched], alpha: float) -> list[Cell]:
    best, test = max(other.value or 0 for other in entries), entry.seeds
    change = ["", "", ""] if entry.delta is None else [points(entry.delta), "", "unknown"]
    if test:
        change[1:] = f"{points(test.low)} to {points(test.high)}", answer(test, alpha)
    return [
        *cells(entry.method),
        [Span(percent(entry.value), entry.value == best, bool(test and test.p < alpha))],
        *cells(*change, " to ".join(map(percent, entry.reach)) if entry.reach else "no range"),
    ]
