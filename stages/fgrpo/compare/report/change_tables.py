"""The tables that say whether a change is real, and which problems were lost and gained."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from fgrpo.compare.report.tables import Cell, Table, cells, headlines, significance_level
from fgrpo.compare.testing.build import Comparison
from fgrpo.compare.testing.wording import QUESTIONS, answer, level, points

_NO_SEEDS = "Unknown: that takes two or more training seeds of each trained run."
_TOTALS = ("both", "lost", "gained", "neither")


def question_tables(comparison: Comparison) -> Iterator[Table]:
    for (baseline, run), rows in _by_pair(comparison).items():
        lines = [_line(row["benchmark"], row, comparison["alpha"], interval=True) for row in rows]
        places = defaultdict(list)
        for row in rows:
            places[row["disagreement"]].append(f"{row['benchmark']} pass@{row['k']}")
        notes = [f"{', '.join(where)}: {meaning}" for meaning, where in places.items() if meaning]
        notes += [_NO_SEEDS] * any(row["seeds"] is None for row in rows)
        header = ["benchmark", "k", "change", *QUESTIONS.values()]
        yield Table(f"{run} against {baseline}", header, [lines], notes)


def summary_table(comparison: Comparison) -> Table:
    """The three answers on one line each, for the averages where there are any."""
    names, sections = headlines(comparison), []
    baselines = {pair["against"] for pair in comparison["pairs"]}
    for (baseline, run), rows in _by_pair(comparison).items():
        who = run if len(baselines) == 1 else f"{run} against {baseline}"
        labels = {name: f"{who}, {name}" if len(names) > 1 else who for name in names}
        shown = [row for row in rows if row["benchmark"] in names]
        sections.append([_line(labels[r["benchmark"]], r, comparison["alpha"]) for r in shown])
    start = comparison["baseline"] if len(baselines) == 1 else "the baseline"
    where = f" on {names[0]}" if len(names) == 1 < len(comparison["benchmarks"]) else ""
    title = f"Would the change from {start}{where} hold ..."
    header = ["run", "k", "change", "on resampling?", "on other problems?", "with other seeds?"]
    notes = [_NO_SEEDS] * any(row["seeds"] is None for row in comparison["rows"])
    return Table(title, header, sections, [*notes, *_untested(comparison)])


def method_notes(comparison: Comparison) -> list[str]:
    """What holds for every table of tests."""
    rows = comparison["rows"]
    notes = [
        f"Changes and {level(comparison['alpha'])} intervals are in points. "
        f"Answers are at {significance_level(comparison)}.",
        *_untested(comparison),
    ]
    if any(row["subsampling_method"] == "shuffled" for row in rows):
        notes.append("Where a few samples can differ by chance, resampling is Fisher's exact test.")
    if errors := [row["grid_error"] for row in rows if row["grid_error"]]:
        notes.append(f"Averages are resampled on a grid, to within {100 * max(errors):.1g} points.")
    return notes


def band_tables(comparison: Comparison, brief: bool = False) -> Iterator[Table]:
    names = headlines(comparison)
    entries = [e for e in comparison["bands"] if not brief or e["benchmark"] in names]
    varied = [key for key in ("against", "benchmark") if len({e[key] for e in entries}) > 1]
    lines = [
        cells(
            *(e[key] for key in ("run", *varied)),
            *(", ".join(map(_stretch, e[side])) or "none" for side in ("ahead", "behind")),
            ",\n".join(map(_crossing, e["crossings"])) or "no",
        )
        for e in entries
    ]
    header = ["run", *varied, "ahead at k", "behind at k", "curves cross at k"]
    note = (
        f"By a {level(comparison['alpha'])} band over problems that holds for all k at once. "
        "It does not test whether other training seeds would agree."
    )
    if lines:
        title = "Where these checkpoints lead " + (
            "its baseline" if "against" in varied else entries[0]["against"]
        )
        title += f", on {entries[0]['benchmark']}" * ("benchmark" not in varied)
        yield Table(title, header, [lines], [note], labels=1 + len(varied))


def size_table(comparison: Comparison) -> Table:
    lines = []
    for name, facts in comparison["benchmarks"].items():
        seeds = facts["seeds"]
        usual = max(seeds.values(), key=list(seeds.values()).count)
        others = [f"{run}: {count}" for run, count in seeds.items() if count != usual]
        shown = ",\n".join([*others, f"others: {usual}"]) if others else str(usual)
        lines.append(cells(name, *(f"{facts[key]:,}" for key in ("problems", "n", "m")), shown))
    return Table("What was compared", ["benchmark", "problems", "n", "m", "seeds"], [lines])


def _by_pair(comparison: Comparison) -> dict[tuple[str, str], list[Mapping[str, Any]]]:
    found = defaultdict(list)
    for row in comparison["rows"]:
        found[row["against"], row["run"]].append(row)
    return found


def _line(label: str, row: Mapping[str, Any], alpha: float, interval: bool = False) -> list[Cell]:
    answers = (answer(row, test, alpha, interval) for test in QUESTIONS)
    return cells(label, str(row["k"]), points(row["delta"]), *answers)


def _untested(comparison: Comparison) -> list[str]:
    if any(run["stops_early"] for run in comparison["runs"].values()):
        return ["No test: resampling needs a fixed n, and this sampling stopped early."]
    if any(row["subsampling"] is None or row["problems"] is None for row in comparison["rows"]):
        return ["No test: resampling needs k <= m < n, and the bootstrap two problems."]
    return []


def _stretch(ends: list[int]) -> str:
    return "-".join(map(str, dict.fromkeys(ends)))


def _crossing(crossing: Mapping[str, Any]) -> str:
    low, high = crossing["low"], crossing["high"]
    if low and high:
        return f"{crossing['k']} ({low} to {high})"
    within = f"{low} or more" if low else f"{high} or less" if high else "unclear"
    return f"{crossing['k']} ({within})"


def shown_forgetting(comparison: Comparison) -> list[dict[str, Any]]:
    """A run whose start model is in the comparison is measured from that alone."""
    runs = comparison["runs"]
    entries = [
        e for e in comparison["forgetting"] if runs[e["run"]]["start"] in (None, e["against"])
    ]
    return sorted(entries, key=lambda entry: list(runs).index(entry["run"]))


def solved_table(comparison: Comparison) -> Table:
    entries = shown_forgetting(comparison)
    sections = [
        [
            cells(e["run"], e["against"], e["benchmark"], *(_amount(e[key]) for key in _TOTALS))
            for e in own
        ]
        for _, own in groupby(entries, lambda e: len(comparison["benchmarks"]) > 1 and e["run"])
    ]
    note = "Lost: solved within n samples by the model it is measured from, and not by the run."
    if any(e[key] % 1 for e in entries for key in _TOTALS):
        note += " Fractions are means over seeds, or over draws of n samples."
    header = ["run", "from", "benchmark", *_TOTALS]
    return Table("Problems solved", header, sections, [note], labels=3)


def detail_tables(entry: Mapping[str, Any], most: int | None = None) -> Iterator[Table]:
    """For one run on one benchmark: the change by difficulty, and the problems themselves."""
    where = f"{entry['run']} against {entry['against']} on {entry['benchmark']}"
    levels = entry["by_difficulty"]
    header = ["pass@1 before", "problems", *(f"change in {k}" for k in levels[0]["delta"])]
    lines = [
        cells(level["level"], f"{level['problems']:,}", *map(points, level["delta"].values()))
        for level in levels
    ]
    yield Table(f"{where}: by difficulty", header, [lines])
    for kind in ("lost", "gained"):
        if problems := entry[f"{kind}_problems"]:
            lines = [
                cells(
                    f"{p['problem_id']}: {p['text']}" if p["text"] else p["problem_id"],
                    *(f"{100 * p[side]:.1f}" for side in ("baseline", "value")),
                )
                for p in problems[:most]
            ]
            more = len(problems) - len(lines)
            notes = [f"{more:,} more are in the JSON."] if more else []
            header = ["problem", "pass@1 before", "pass@1 after"]
            yield Table(f"{where}: {kind}", header, [lines], notes)


def _amount(problems: float) -> str:
    return f"{problems:,.1f}".removesuffix(".0")
