from typing import Annotated

from typer import Argument, Option

from fgrpo.errors import InputError
from fgrpo_cli.commands import options as shared
from fgrpo_cli.commands.compare import PAIRING, SCORING
from fgrpo_cli.commands.options import Given, with_flags
from fgrpo_cli.output import Format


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
    """Estimate the smallest change that two runs could show, or the data that a change needs."""
    from fgrpo.compare.load.arguments import Arguments
    from fgrpo.compare.testing.power import power_rows, rough_estimates
    from fgrpo.formats.samples.scores import Scoring
    from fgrpo.jobs.comparisons import load_named
    from fgrpo_cli.output.comparison import print_power
    from fgrpo_cli.output.console import say
    from fgrpo_cli.output.display import Terminal
    from fgrpo_cli.output.tables import print_json

    if delta is not None and not 0 < delta < 100:
        raise InputError(f"--delta is in points, above 0 and below 100, and not {delta:g}.")
    if not 0.5 <= wanted < 1:
        raise InputError(f"--power is a chance, at least 0.5 and below 1, and not {wanted:g}.")
    if len(names := set(Arguments(runs).names)) != 2 or any(n.endswith(":all") for n in names):
        raise InputError("Name two different runs or files: a baseline, and a run.")
    overrides, read_as = shared.overrides_of(assignments, pairing), Scoring(**scoring)
    study = load_named(runs, False, read_as, overrides, Terminal(), dry_run, counts_only=True)
    rows, level = list(power_rows(study, delta and delta / 100, wanted)), study.settings.alpha
    warnings = [*study.warnings, *rough_estimates(study)]
    for warning in warnings:
        say(f"Warning: {warning}")
    if form is Format.JSON:
        print_json(rows=rows, alpha=level, power=wanted, warnings=warnings)
    else:
        print_power(rows, delta, f"{100 * wanted:g}% power at p < {level:g}")
