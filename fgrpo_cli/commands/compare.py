from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fgrpo.errors import InputError
from fgrpo_cli.commands import options as shared
from fgrpo_cli.commands.options import Flag, Given, with_flags
from fgrpo_cli.output import Output

_MOST_KS = 4096


def whole_numbers(text: str, flag: str = "--k") -> list[int]:
    try:
        ends = [[int(end) for end in part.split("-", 1)] for part in text.split(",")]
    except ValueError:
        message = f"{flag} takes whole numbers such as 1,256 or 1-16, not {text!r}."
        raise InputError(message) from None
    if any(part[0] > part[-1] for part in ends):
        raise InputError(f"{flag} takes a range from low to high, such as 1-16, not {text!r}.")
    if sum(part[-1] - part[0] + 1 for part in ends) > _MOST_KS:
        raise InputError(f"{flag} takes at most {_MOST_KS:,} values.")
    return [k for part in ends for k in range(part[0], part[-1] + 1)]


def _by_name(name: str, help: str, form: str = "NAME=A,B") -> Flag:
    """A repeated flag that gives each name a text, or a list if `form` shows one."""

    def parse(texts: list[str]) -> dict[str, str | list[str]]:
        found: dict[str, str | list[str]] = {}
        for text in texts:
            key, _, value = text.partition("=")
            if not key or not value or key in found:
                raise InputError(f"--{name} takes {form}, and each name once; not {text!r}.")
            found[key] = [part.strip() for part in value.split(",")] if "," in form else value
        return found

    return Flag(f"compare.{name}s", list[str], help, name, form, parse)


PAIRING = (
    Flag("compare.k", str, "Such as 1,256 or 1-16; by default 1 and m.", parse=whole_numbers),
    Flag("compare.alpha", float, "The significance level."),
    Flag("compare.overlap", bool, "Use the problems in common."),
    Flag("compare.pair_by", str, "Pair problems by id or by text."),
)
SCORING = (
    Flag("metric", str, "The column that holds the verdicts."),
    Flag("threshold", float, "A file's lowest correct score."),
    shared.ENCODING._replace(setting="encoding"),
    shared.SEEDS,
)
_TESTING = (
    *PAIRING,
    Flag("compare.m", int, "The subsample's size; by default n / 4."),
    Flag(
        "compare.turns",
        str,
        "Count successes within so many turns, such as 1,2,4.",
        parse=partial(whole_numbers, flag="--turns"),
    ),
    _by_name("name", "What tables and figures call a run or benchmark.", "NAME=TEXT"),
    _by_name("average", "An average over benchmarks."),
    _by_name("method", "The runs on one method's frontier."),
    Flag("compare.match", float, "The pass@1, in %, at which methods are compared."),
    Flag("compare.holm", bool, "Correct p for the number of rows."),
    Flag("compare.monte_carlo", bool, "Subsample literally, 50,000 times."),
    Flag(
        "compare.underline", str, "The test that marks scores: all, subsampling, problems or seeds."
    ),
)


@with_flags
def compare(
    runs: Annotated[
        list[str] | None,
        Argument(
            metavar="[BASELINE RUN...]",
            help="Run names, files or folders; by default the comparison in params.yaml. "
            "NAME=PATH names a file, and files of one name are training seeds.",
        ),
    ] = None,
    *,
    pairs: Annotated[bool, Option("--pairs", help="Read BASELINE RUN BASELINE RUN...")] = False,
    testing: Annotated[Given, _TESTING],
    scoring: Annotated[Given, SCORING],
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
    from fgrpo.formats.samples.scores import Scoring
    from fgrpo.jobs.comparisons import compare_now, load_named, stored_comparison
    from fgrpo_cli.output.comparison import print_comparison
    from fgrpo_cli.output.display import Terminal

    overrides = shared.overrides_of(assignments, testing)
    if report and any(path.is_file() for path in (report, *report.parents)):
        raise InputError(f"--report takes a folder, and a file is in the way of {report}.")
    if spec:
        shared.run_job(spec, "compare")
        comparison = stored_comparison(shared.find_workspace().root, None, Terminal())
    elif runs:
        study = load_named(runs, pairs, Scoring(**scoring), overrides, Terminal(), dry_run)
        comparison = compare_now(study, report, Terminal())
    elif pairs or scoring:
        raise InputError(
            "--pairs, --metric, --threshold, --encoding and --seeds apply to runs and files "
            "that you name."
        )
    else:
        driver = shared.open_driver(overrides)
        driver.ensure([driver.plan.job("compare", "compare")], dry_run)
        comparison = stored_comparison(driver.root, report, Terminal())
    print_comparison(comparison, form, details, forgotten)
