from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Annotated, Any

from typer import Argument, Option

from fgrpo.errors import InputError
from fgrpo_cli.commands import options as shared
from fgrpo_cli.commands.compare import PAIRING, SCORING
from fgrpo_cli.commands.options import Format, Given, with_flags

_LEVERS = ("problems", "samples", "seeds")


@with_flags
def power(
    runs: Annotated[
        list[str],
        Argument(metavar="BASELINE RUN", help="Two runs, files or folders, as compare takes them."),
    ],
    delta: Annotated[float | None, Option(help="The change to detect, in points.")] = None,
    wanted: Annotated[
        float, Option("--power", help="The chance with which a change is to be detected.")
    ] = 0.8,
    *,
    pairing: Annotated[Given, PAIRING],
    scoring: Annotated[Given, SCORING],
    assignments: shared.SetOption = None,
    dry_run: shared.DryRun = False,
    form: shared.FormatOption = Format.TABLE,
) -> None:
    """Say what change two runs could show, and how many problems, samples or seeds one needs."""
    from fgrpo.compare.load.arguments import Arguments
    from fgrpo.compare.testing.power import power_rows, rough_estimates
    from fgrpo.formats.samples.scores import Scoring
    from fgrpo_cli.commands.compare_routes import load_named
    from fgrpo_cli.output.console import say
    from fgrpo_cli.output.tables import print_json

    if delta is not None and not 0 < delta < 100:
        raise InputError(f"--delta is in points, above 0 and below 100, and not {delta:g}.")
    if not 0.5 <= wanted < 1:
        raise InputError(f"--power is a chance, at least 0.5 and below 1, and not {wanted:g}.")
    if len(names := set(Arguments(runs).names)) != 2 or any(n.endswith(":all") for n in names):
        raise InputError("Name two different runs or files: a baseline, and a run.")
    overrides = shared.overrides_of(assignments, pairing)
    study = load_named(runs, False, Scoring(**scoring), overrides, dry_run, counts_only=True)
    rows, level = list(power_rows(study, delta and delta / 100, wanted)), study.settings.alpha
    warnings = [*study.warnings, *rough_estimates(study)]
    for warning in warnings:
        say(f"Warning: {warning}")
    if form is Format.JSON:
        print_json(rows=rows, alpha=level, power=wanted, warnings=warnings)
    else:
        _print(rows, delta, f"{100 * wanted:g}% power at p < {level:g}")


def _print(rows: Sequence[Mapping[str, Any]], delta: float | None, aim: str) -> None:
    from fgrpo.compare.report.tables import Table, cells
    from fgrpo_cli.output.comparison import print_table

    sections = []
    for name, group in groupby(rows, lambda row: row["benchmark"]):
        own = list(group)
        lines = [cells(f"{name} now", "", *(f"{own[0][lever]:,}" for lever in _LEVERS), "")]
        lines += [
            cells(f"pass@{row['k']}", _points(row["detectable"]))
            + cells(*(_needed(row, lever) if delta else _doubled(row, lever) for lever in _LEVERS))
            + cells(row["buy"] or "")
            for row in own
        ]
        sections.append(lines)
    if delta:
        title = f"What a {delta:g}-point change needs, for {aim}"
        notes = ["Each is what would be enough alone, with the other two as they are now."]
        both = "{benchmark} pass@{k} needs both {problems:,} problems and {seeds:,} seeds."
        notes += [both.format_map({**row, **row["together"]}) for row in rows if row["together"]]
    else:
        title = f"The smallest change that would show, in points, with {aim}"
        notes = [
            "The three middle columns give it with twice the problems, samples or seeds.",
            "`--delta POINTS` gives the numbers that a change of that size needs.",
        ]
    header = ["", "detectable", *_LEVERS, "worth buying"]
    print_table(Table(title, header, sections, notes))


def _points(change: float | None) -> str:
    return "unknown" if change is None else f"{100 * change:.{1 if change >= 0.01 else 2}f}"


def _doubled(row: Mapping[str, Any], name: str) -> str:
    return _points(row[f"detectable_with_twice_the_{name}"])


def _needed(row: Mapping[str, Any], name: str) -> str:
    unknown = row["power"] is None or (name == "seeds" and not row["over_seeds"])
    needed = row[f"{name}_needed"]
    return "unknown" if unknown else f"{needed:,}" if needed else "no number"
