import math
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from fgrpo.errors import InputError
from fgrpo_cli.commands.options import DryRun, SetOption, SpecOption


class Output(StrEnum):
    TABLE = "table"
    MARKDOWN = "markdown"
    LATEX = "latex"
    CSV = "csv"
    JSON = "json"


def compare(
    runs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[BASELINE RUN...]",
            help="Run names, files or folders; by default the comparison in params.yaml. "
            "NAME=PATH names a file, and files of one name are training seeds.",
        ),
    ] = None,
    k: Annotated[str | None, Option(help="Such as 1,256; by default 1 and m.")] = None,
    m: Annotated[int | None, Option(help="The subsample's size; by default n / 4.")] = None,
    alpha: Annotated[float | None, Option(help="The significance level.")] = None,
    pairs: Annotated[bool, Option("--pairs", help="Read BASELINE RUN BASELINE RUN...")] = False,
    average: Annotated[
        list[str] | None, Option(metavar="NAME=A,B", help="An average over benchmarks.")
    ] = None,
    holm: Annotated[bool, Option("--holm", help="Correct p for the number of rows.")] = False,
    monte_carlo: Annotated[
        bool, Option("--monte-carlo", help="Subsample literally, 50,000 times.")
    ] = False,
    underline: Annotated[
        str | None, Option(help="The test that marks scores: subsampling, problems or seeds.")
    ] = None,
    overlap: Annotated[bool, Option("--overlap", help="Use the problems in common.")] = False,
    pair_by: Annotated[str | None, Option(help="Pair problems by id or by text.")] = None,
    metric: Annotated[str | None, Option(help="Where files have their verdicts.")] = None,
    threshold: Annotated[float | None, Option(help="A file's lowest correct score.")] = None,
    forgotten: Annotated[
        bool, Option("--forgotten", help="List lost and gained problems, and change by difficulty.")
    ] = False,
    report: Annotated[
        Path | None, Option(metavar="DIR", help="Write an HTML report, figures and tables.")
    ] = None,
    assignments: SetOption = None,
    dry_run: DryRun = False,
    form: Annotated[Output, Option("--format", help="CSV and JSON give fractions.")] = Output.TABLE,
    spec: SpecOption = None,
) -> None:
    """Test whether a run's pass@k differs from a baseline's, and show what it forgot."""
    from fgrpo.formats.scores import Scoring
    from fgrpo_cli.commands.compare_routes import compare_named, compare_planned, run_compare_job
    from fgrpo_cli.output.comparison import print_comparison
    from fgrpo_cli.workspace.params_file import parse_overrides

    flags = {"k": _whole_numbers(k), "m": m, "alpha": alpha, "averages": _averages(average)}
    flags |= {"holm": holm or None, "monte_carlo": monte_carlo or None, "overlap": overlap or None}
    given = flags | {"underline": underline, "pair_by": pair_by}
    overrides = parse_overrides(assignments, {f"compare.{key}": given[key] for key in given})
    if threshold is not None and not math.isfinite(threshold):
        raise InputError(f"--threshold takes a number, not {threshold}.")
    if report and any(path.is_file() for path in (report, *report.parents)):
        raise InputError(f"--report takes a folder, and a file is in the way of {report}.")
    if spec:
        comparison = run_compare_job(spec)
    elif runs:
        scoring = Scoring(metric, threshold)
        comparison = compare_named(runs, pairs, scoring, overrides, report, dry_run)
    elif pairs or metric or threshold is not None:
        raise InputError("--pairs, --metric and --threshold apply to runs and files that you name.")
    else:
        comparison = compare_planned(overrides, report, dry_run)
    if comparison:
        print_comparison(comparison, form, forgotten)


def _whole_numbers(text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"--k takes whole numbers such as 1,256, not {text!r}.") from None


def _averages(texts: list[str] | None) -> dict[str, list[str]] | None:
    averages = {}
    for text in texts or []:
        name, _, members = text.partition("=")
        if not name or not members or name in averages:
            raise InputError(f"--average takes NAME=A,B, and each name once; not {text!r}.")
        averages[name] = [member.strip() for member in members.split(",")]
    return averages or None
