from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from fgrpo.errors import InputError
from fgrpo_cli.commands import options as shared
from fgrpo_cli.commands.options import Output

_MOST_KS = 4096


def compare(
    runs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[BASELINE RUN...]",
            help="Run names, files or folders; by default the comparison in params.yaml. "
            "NAME=PATH names a file, and files of one name are training seeds.",
        ),
    ] = None,
    k: shared.Ks = None,
    m: Annotated[int | None, Option(help="The subsample's size; by default n / 4.")] = None,
    alpha: shared.Alpha = None,
    pairs: Annotated[bool, Option("--pairs", help="Read BASELINE RUN BASELINE RUN...")] = False,
    average: Annotated[
        list[str] | None, Option(metavar="NAME=A,B", help="An average over benchmarks.")
    ] = None,
    method: Annotated[
        list[str] | None, Option(metavar="NAME=A,B", help="The runs on one method's frontier.")
    ] = None,
    match: Annotated[
        float | None, Option(help="The pass@1, in %, at which methods are compared.")
    ] = None,
    holm: Annotated[bool, Option("--holm", help="Correct p for the number of rows.")] = False,
    monte_carlo: Annotated[
        bool, Option("--monte-carlo", help="Subsample literally, 50,000 times.")
    ] = False,
    underline: Annotated[
        str | None, Option(help="The test that marks scores: all, subsampling, problems or seeds.")
    ] = None,
    overlap: shared.Overlap = False,
    pair_by: shared.PairBy = None,
    metric: shared.Metric = None,
    threshold: shared.Threshold = None,
    encoding: shared.Encoding = None,
    seeds: shared.Seeds = None,
    details: Annotated[
        bool, Option("--details", help="Print every table, with intervals, and not a summary.")
    ] = False,
    forgotten: Annotated[
        bool, Option("--forgotten", help="As --details, with the problems lost and gained.")
    ] = False,
    report: Annotated[
        Path | None, Option(metavar="DIR", help="Write an HTML report, figures and tables.")
    ] = None,
    assignments: shared.SetOption = None,
    dry_run: shared.DryRun = False,
    form: shared.OutputOption = Output.TABLE,
    spec: shared.SpecOption = None,
) -> None:
    """Test whether a run's pass@k differs from a baseline's, and show what it forgot."""
    from fgrpo.jobs.params_file import parse_overrides
    from fgrpo_cli.commands import compare_routes as routes
    from fgrpo_cli.output.comparison import print_comparison

    flags: dict[str, object] = {"k": whole_numbers(k), "m": m, "alpha": alpha, "match": match}
    flags |= {"averages": _groups("--average", average), "methods": _groups("--method", method)}
    flags |= {"holm": holm or None, "monte_carlo": monte_carlo or None, "overlap": overlap or None}
    given = flags | {"underline": underline, "pair_by": pair_by}
    overrides = parse_overrides(assignments, {f"compare.{key}": given[key] for key in given})
    scoring = routes.scoring_of(metric, threshold, encoding, seeds)
    if report and any(path.is_file() for path in (report, *report.parents)):
        raise InputError(f"--report takes a folder, and a file is in the way of {report}.")
    if spec:
        comparison = routes.run_compare_job(spec)
    elif runs:
        comparison = routes.compare_named(runs, pairs, scoring, overrides, report, dry_run)
    elif pairs or shared.any_given(*scoring):
        raise InputError(
            "--pairs, --metric, --threshold, --encoding and --seeds apply to runs and files "
            "that you name."
        )
    else:
        comparison = routes.compare_planned(overrides, report, dry_run)
    print_comparison(comparison, form, details, forgotten)


def whole_numbers(text: str | None) -> list[int] | None:
    if text is None:
        return None
    try:
        ends = [[int(end) for end in part.split("-", 1)] for part in text.split(",")]
    except ValueError:
        raise InputError(f"--k takes whole numbers such as 1,256 or 1-16, not {text!r}.") from None
    if any(part[0] > part[-1] for part in ends):
        raise InputError(f"--k takes a range from low to high, such as 1-16, not {text!r}.")
    if sum(part[-1] - part[0] + 1 for part in ends) > _MOST_KS:
        raise InputError(f"--k takes at most {_MOST_KS:,} values.")
    return [k for part in ends for k in range(part[0], part[-1] + 1)]


def _groups(flag: str, texts: list[str] | None) -> dict[str, list[str]] | None:
    groups = {}
    for text in texts or []:
        name, _, members = text.partition("=")
        if not name or not members or name in groups:
            raise InputError(f"{flag} takes NAME=A,B, and each name once; not {text!r}.")
        groups[name] = [member.strip() for member in members.split(",")]
    return groups or None
