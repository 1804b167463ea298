"""The tables that say whether a change is real, and which problems were lost and gained."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from fgrpo.compare.record import Change, ComparisonRecord, CrossingInterval, Forgetting
from fgrpo.compare.report.tables import (
    PAIRED,
    QUESTIONS,
    Cell,
    Table,
    answer,
    cells,
    level,
    points,
    significance_level,
)

_NO_SEEDS = "Unknown: that takes two or more training seeds of each trained run."


def question_tables(comparison: ComparisonRecord) -> Iterator[Table]:
    for (baseline, run), rows in _by_pair(comparison).items():
        lines = [_line(row.benchmark, row, comparison.alpha, interval=True) for row in rows]
        places = defaultdict(list)
        for row in rows:
            places[row.disagreement].append(f"{row.benchmark} pass@{row.k}")
        notes = [f"{', '.join(where)}: {meaning}" for meaning, where in places.items() if meaning]
        notes += [_NO_SEEDS] * any(row.seeds is None for row in rows)
        header = ["benchmark", "k", "change", *QUESTIONS.values()]
        yield Table(f"{run} against {baseline}", header, [lines], notes, labels=2)


def summary_table(comparison: ComparisonRecord) -> Table:
    """The three answers on one line each, for the averages where there are any."""
    names, sections = comparison.headlines, []
    baselines = {pair.against for pair in comparison.pairs}
    for (baseline, run), rows in _by_pair(comparison).items():
        who = run if len(baselines) == 1 else f"{run}\nagainst {baseline}"
        shown = [row for row in rows if row.benchmark in names]
        if len(names) == len(baselines) == 1:
            sections.append([_line(run, row, comparison.alpha) for row in shown])
        else:
            lines = [_line(f"  {row.benchmark}", row, comparison.alpha) for row in shown]
            sections.append([cells(who, *[""] * 5), *lines])
    start = comparison.baseline if len(baselines) == 1 else "the baseline"
    where = f" on {names[0]}" if len(names) == 1 < len(comparison.benchmarks) else ""
    title = f"Would the change from {start}{where} hold ..."
    header = ["run", "k", "change", "on resampling?", "on other problems?", "with other seeds?"]
    notes = [_NO_SEEDS] * any(row.seeds is None for row in comparison.rows)
    return Table(title, header, sections, [*notes, *_limits(comparison)], labels=2)


def method_notes(comparison: ComparisonRecord) -> list[str]:
    """The notes that hold for every table of tests."""
    rows = comparison.rows
    notes = [
        f"Changes and {level(comparison.alpha)} intervals are in points. "
        f"Answers are at {significance_level(comparison)}.",
        *_limits(comparison),
    ]
    if any(row.subsampling_method == "shuffled" for row in rows):
        notes.append("Where a few samples can differ by chance, resampling is Fisher's exact test.")
    if errors := [row.grid_error for row in rows if row.grid_error]:
        notes.append(f"Averages are resampled on a grid, to within {100 * max(errors):.1g} points.")
    return notes


def band_tables(comparison: ComparisonRecord, brief: bool = False) -> Iterator[Table]:
    names = comparison.headlines
    entries = [e for e in comparison.bands if not brief or e.benchmark in names]
    varied = [
        key for key in ("against", "benchmark") if len({getattr(e, key) for e in entries}) > 1
    ]
    lines = [
        cells(
            *(getattr(e, key) for key in ("run", *varied)),
            *(", ".join(map(_stretch, ks)) or "none" for ks in (e.ahead, e.behind)),
            ",\n".join(map(_crossing, e.crossings)) or "no",
        )
        for e in entries
    ]
    header = ["run", *varied, "ahead at k", "behind at k", "curves cross at k"]
    note = (
        f"By a {level(comparison.alpha)} band over problems that holds for all k at once. "
        "It does not test whether other training seeds would agree."
    )
    if lines:
        title = "Where these checkpoints lead " + (
            "its baseline" if "against" in varied else entries[0].against
        )
        title += f", on {entries[0].benchmark}" * ("benchmark" not in varied)
        yield Table(title, header, [lines], [note], labels=1 + len(varied))


def size_table(comparison: ComparisonRecord) -> Table:
    lines = []
    for name, facts in comparison.benchmarks.items():
        seeds = facts.seeds
        usual = max(seeds.values(), key=list(seeds.values()).count)
        others = [f"{run}: {count}" for run, count in seeds.items() if count != usual]
        shown = ",\n".join([*others, f"others: {usual}"]) if others else str(usual)
        lines.append(
            cells(name, *(f"{size:,}" for size in (facts.problems, facts.n, facts.m)), shown)
        )
    return Table("What was compared", ["benchmark", "problems", "n", "m", "seeds"], [lines])


def _by_pair(comparison: ComparisonRecord) -> dict[tuple[str, str], list[Change]]:
    found = defaultdict(list)
    for row in comparison.rows:
        found[row.against, row.run].append(row)
    return found


def _line(label: str, row: Change, alpha: float, interval: bool = False) -> list[Cell]:
    answers = {"subsampling": "no test", "problems": "no test", "seeds": "unknown"}
    answers |= {test: answer(result, alpha, interval) for test, result in row.tests.items()}
    return cells(label, str(row.k), points(row.delta), *answers.values())


def _limits(comparison: ComparisonRecord) -> list[str]:
    alone = ["Each answer is for its run alone. Only the marks allow for the other runs."]
    others = dict.fromkeys(row.run for row in comparison.rows if row.seeds and not row.seeds_paired)
    note = f"{PAIRED.removesuffix('.')}, but not for {', '.join(others)}." if others else PAIRED
    paired = [note] * any(row.seeds_paired for row in comparison.rows)
    return paired + alone * bool(comparison.correction) + _untested(comparison)


def _untested(comparison: ComparisonRecord) -> list[str]:
    if any(run.stops_early for run in comparison.runs.values()):
        return ["No test: resampling needs a fixed n, and this sampling stopped early."]
    if any(row.subsampling is None or row.problems is None for row in comparison.rows):
        return [
            "No test: the one over problems takes at least two, and resampling takes a subsample "
            "size m that is at least k and below n."
        ]
    return []


def _stretch(ends: list[int]) -> str:
    return "-".join(map(str, dict.fromkeys(ends)))


def _crossing(crossing: CrossingInterval) -> str:
    low, high = crossing.low, crossing.high
    if low and high:
        return f"{crossing.k} ({low} to {high})"
    within = f"{low} or more" if low else f"{high} or less" if high else "unclear"
    return f"{crossing.k} ({within})"


def solved_table(comparison: ComparisonRecord) -> Table:
    entries = comparison.shown_forgetting
    sections = [
        [cells(e.run, e.against, e.benchmark, *map(_amount, _totals(e))) for e in own]
        for _, own in groupby(entries, lambda e: len(comparison.benchmarks) > 1 and e.run)
    ]
    note = "Lost: solved within n samples by the model it is measured from, and not by the run."
    if any(total % 1 for e in entries for total in _totals(e)):
        note += " Fractions are means over seeds, or over draws of n samples."
    header = ["run", "from", "benchmark", "both", "lost", "gained", "neither"]
    return Table("Problems solved", header, sections, [note], labels=3)


def detail_tables(entry: Forgetting, most: int | None = None) -> Iterator[Table]:
    """One run's change on one benchmark by difficulty, and the problems lost and gained."""
    where = f"{entry.run} against {entry.against} on {entry.benchmark}"
    levels = entry.by_difficulty
    header = ["pass@1 before", "problems", *(f"change in {k}" for k in levels[0].delta)]
    lines = [
        cells(level.level, f"{level.problems:,}", *map(points, level.delta.values()))
        for level in levels
    ]
    yield Table(f"{where}: by difficulty", header, [lines])
    for kind, problems in (("lost", entry.lost_problems), ("gained", entry.gained_problems)):
        if problems:
            lines = [
                cells(
                    f"{p.problem_id}: {p.text}" if p.text else p.problem_id,
                    *(f"{100 * rate:.1f}" for rate in (p.baseline, p.value)),
                )
                for p in problems[:most]
            ]
            more = len(problems) - len(lines)
            notes = [f"{more:,} more are in the JSON."] if more else []
            header = ["problem", "pass@1 before", "pass@1 after"]
            yield Table(f"{where}: {kind}", header, [lines], notes)


def _totals(entry: Forgetting) -> tuple[float, ...]:
    return entry.both, entry.lost, entry.gained, entry.neither


def _amount(problems: float) -> str:
    return f"{problems:,.1f}".removesuffix(".0")
