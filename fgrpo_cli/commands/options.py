"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


class Output(StrEnum):
    """The formats of a comparison."""

    TABLE = "table"
    MARKDOWN = "markdown"
    LATEX = "latex"
    CSV = "csv"
    JSON = "json"


FormatOption = Annotated[Format, typer.Option("--format", help="JSON gives fractions.")]
OutputOption = Annotated[Output, typer.Option("--format", help="CSV and JSON give fractions.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override any setting of params.yaml."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would run.")]
JobsOption = Annotated[
    int | None,
    typer.Option("--jobs", "-j", min=1, help="Jobs at once; by default what the devices hold."),
]
SpecOption = Annotated[
    Path | None, typer.Option("--spec", help="Do one planned job, with no cache. DVC calls this.")
]

Runs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[RUN]...", help="Runs, `base`, `run:STEP` or `run:all`; by default all."
    ),
]
Data = Annotated[
    list[str] | None, typer.Option(help="A name under `data`; by default the benchmarks.")
]
Samples = Annotated[int | None, typer.Option("--n", help="Samples a problem.")]
Temperature = Annotated[float | None, typer.Option(help="The sampling temperature.")]
Seed = Annotated[int | None, typer.Option(help="Only this training seed.")]

Task = Annotated[
    str | None,
    typer.Option(help="Such as math, choice or countdown; by default found from columns."),
]
ProblemColumn = Annotated[str | None, typer.Option(help="Where the file has the question.")]
AnswerColumn = Annotated[str | None, typer.Option(help="Where the file has the gold.")]
FirstOption = Annotated[
    int | None, typer.Option(help="0 or 1, where a multiple-choice gold is a position.")
]
PromptTemplate = Annotated[
    str | None, typer.Option(help="Jinja that builds the prompt from a row's columns.")
]
NoChat = Annotated[bool, typer.Option("--no-chat", help="Use raw text, as base models need.")]
Stop = Annotated[list[str] | None, typer.Option(help="A string that ends a response.")]
Encoding = Annotated[str | None, typer.Option(help="The files' encoding, such as cp1250.")]
Seeds = Annotated[
    str | None, typer.Option(help="What a `seed` column of samples holds: training or sampling.")
]

Ks = Annotated[str | None, typer.Option(help="Such as 1,256 or 1-16; by default 1 and m.")]
Alpha = Annotated[float | None, typer.Option(help="The significance level.")]
Overlap = Annotated[bool, typer.Option("--overlap", help="Use the problems in common.")]
PairBy = Annotated[str | None, typer.Option(help="Pair problems by id or by text.")]
Metric = Annotated[str | None, typer.Option(help="Where files have their verdicts.")]
Threshold = Annotated[float | None, typer.Option(help="A file's lowest correct score.")]


def any_given(*values: object) -> bool:
    return any(value is not None for value in values)
