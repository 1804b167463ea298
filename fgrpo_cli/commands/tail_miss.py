from decimal import Decimal
from pathlib import Path
from typing import Annotated

import typer

from fgrpo.errors import InputError
from fgrpo_cli.commands.options import FormatOption, GroupSizes, make_folder, settings_from
from fgrpo_cli.output import Format


def tail_miss(
    mu: Annotated[float, typer.Option(help="The chance that a rollout is correct.")],
    tau: Annotated[float, typer.Option(help="The chance that it is correct and rare.")],
    group_size: GroupSizes = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="NAME", help="Draw the curve to NAME.png and NAME.pdf.")
    ] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Print the chance that a group gives a gradient and holds no rare correct rollout."""
    from fgrpo import theory
    from fgrpo.config.theory import TailMiss
    from fgrpo_cli.output.tables import print_json, print_rows

    sizes = settings_from(TailMiss, {"mu": mu, "tau": tau, "group_size": group_size}).group_size
    *rows, peak = (
        {
            "group_size": n,
            "active": theory.active_probability(mu, n),
            "tail_miss": theory.tail_miss(mu, tau, n),
        }
        for n in (*sizes, theory.tail_miss_peak(mu, tau))
    )
    if plot:
        _draw(mu, tau, max(sizes), plot)
    if form is Format.JSON:
        print_json(rows=rows, peak=peak)
        return
    # By significant digits, since these span hundreds of orders of magnitude.
    digits = [{key: Decimal(f"{row[key]:.6g}") for key in ("active", "tail_miss")} for row in rows]
    print_rows([row | shown for row, shown in zip(rows, digits, strict=True)], form)
    print(f"Tail-miss peaks at N = {peak['group_size']:,.10g}, at {peak['tail_miss']:.6g}.")


def _draw(mu: float, tau: float, largest: int, path: Path) -> None:
    from fgrpo.theory.plots import plot_tail_miss
    from fgrpo_cli.output.console import say

    if path.suffix.lower() in (".png", ".pdf"):
        path = path.with_suffix("")
    if path.name in ("", ".."):
        raise InputError("--plot takes the name of a file, such as tail_miss.png.")
    make_folder(path.parent, "--plot")
    plot_tail_miss(mu, tau, largest, path)
    say(f"Wrote {path}.png and {path}.pdf.")
