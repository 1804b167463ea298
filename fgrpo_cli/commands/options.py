"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


FormatOption = Annotated[Format, typer.Option("--format", help="JSON gives fractions.")]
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
    typer.Option(help="math, choice, ifeval or synlogic; by default found from columns."),
]
ProblemColumn = Annotated[str | None, typer.Option(help="Where the file has the question.")]
AnswerColumn = Annotated[str | None, typer.Option(help="Where the file has the gold.")]
