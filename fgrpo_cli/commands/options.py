"""What several commands share: options, and opening the workspace that they apply to."""

import os
import sys
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from operator import not_
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, get_args

import typer

from fgrpo.errors import InputError
from fgrpo_cli.output import Format, Output

if TYPE_CHECKING:
    from fgrpo.config.validation import M
    from fgrpo.jobs.driver import Driver
    from fgrpo.jobs.workspace import Workspace


FormatOption = Annotated[Format, typer.Option("--format", help="JSON gives fractions.")]
OutputOption = Annotated[Output, typer.Option("--format", help="CSV and JSON give fractions.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override any setting of params.yaml."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would run.")]
JobsOption = Annotated[
    int | None,
    typer.Option("--jobs", "-j", min=1, help="Jobs at once; by default as many as fit."),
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

Given = dict[str, Any]
"""The values of the flags that were given, by setting."""


class Flag(NamedTuple):
    """A flag that is short for one setting, and is by default named after it."""

    setting: str
    kind: Any
    help: str
    name: str = ""
    metavar: str | None = None
    parse: Callable[[Any], object] = lambda value: value

    @property
    def parameter(self) -> Parameter:
        name = self.name or self.setting.rpartition(".")[2]
        option = typer.Option(f"--{name.replace('_', '-')}", help=self.help, metavar=self.metavar)
        annotation: Any = Annotated[self.kind | None, option]
        return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer each parameter of the type `Annotated[Given, flags]` as those flags."""
    groups, shown = dict[str, dict[str, Flag]](), list[Parameter]()
    for name, parameter in signature(command).parameters.items():
        kind, flags = get_args(parameter.annotation)
        if kind == Given:
            groups[name] = {flag.parameter.name: flag for flag in flags}
            shown += [flag.parameter for flag in flags]
        else:
            shown.append(parameter)

    @wraps(command)
    def call(**values: Any) -> None:
        for name, flags in groups.items():
            given = [(flag, values.pop(key)) for key, flag in flags.items()]
            values[name] = {f.setting: f.parse(value) for f, value in given if value is not None}
        command(**values)

    call.__signature__ = Signature(shown)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
    return call


ENCODING = Flag("data.encoding", str, "The files' encoding, such as cp1250; by default UTF-8.")
SEEDS = Flag("seeds", str, "What a `seed` column of samples holds: training or sampling.")
READING = (
    Flag("data.task", str, "Such as math, choice or countdown; by default found from columns."),
    Flag("data.problem_column", str, "The column with the question."),
    Flag("data.answer_column", str, "The column with the gold."),
    Flag("data.first_option", int, "0 or 1, where a multiple-choice gold is a position."),
    ENCODING,
)
PROMPTING = (
    Flag("data.prompt_template", str, "Jinja that builds the prompt from a row's columns."),
    Flag("data.chat", bool, "Use raw text, as base models need.", "no_chat", parse=not_),
    Flag("data.stop", list[str], "A string that ends a response."),
    Flag("data.tools", list[str], "A function to call, as file.py:name, or `python`.", "tool"),
    Flag("data.environment", str, "A class that answers each turn, as file.py:Class."),
    Flag("data.max_turns", int, "The model's turns in one episode."),
)


def overrides_of(assignments: list[str] | None, flags: Given | None = None) -> Given:
    from fgrpo.jobs.params_file import parse_overrides

    return parse_overrides(assignments, flags)


def search_workspace() -> "Workspace | None":
    """The workspace here or above. Imports wait until now, which keeps `--help` quick."""
    from fgrpo.jobs.workspace import Workspace
    from fgrpo_cli.output.display import Terminal

    return Workspace.search(Path.cwd(), Terminal())


def find_workspace() -> "Workspace":
    if workspace := search_workspace():
        return workspace
    raise InputError(
        "There is no params.yaml and dvc.yaml here or above. Make a workspace with "
        "`fgrpo init DIR`."
    )


def open_driver(overrides: Given) -> "Driver":
    from fgrpo.jobs.driver import Driver

    return Driver(find_workspace(), overrides)


def run_job(path: Path, command: str) -> None:
    """Serves `--spec`: does one job, as DVC asks."""
    from fgrpo.jobs.run.execute import execute_for_dvc
    from fgrpo.jobs.specs import read_spec
    from fgrpo_cli.output.console import ConsoleReporter

    root = find_workspace().root
    if path.is_dir() and (stage := os.environ.get("DVC_STAGE")):
        path /= f"{stage.rpartition('@')[2]}.json"
    if (spec := read_spec(path)).command != command:
        raise InputError(f"{path} is a job of the {spec.stage} stage.")
    if not spec.preparing or not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # only those download
    if spec.samples:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # vLLM and gloo print among the results
    with ConsoleReporter(spec.name) as reporter:
        execute_for_dvc(path, root, reporter)


GroupSizes = Annotated[str | None, typer.Option(help="Values of N, such as 2,8,32.")]
Gammas = Annotated[str | None, typer.Option(help="Focal exponents, such as 0,0.5,1.")]

_LISTS: dict[str, tuple[Callable[[str], float], str]] = {
    "group_size": (int, "--group-size takes whole numbers such as 2,8"),
    "gamma": (float, "--gamma takes numbers such as 0,0.5"),
}


def settings_from(model: "type[M]", flags: dict[str, Any]) -> "M":
    """Flags that were not given take the model's defaults."""
    from fgrpo.config.validation import validate

    given = {key: value for key, value in flags.items() if value is not None}
    for key, (number, usage) in _LISTS.items():
        if key in given:
            try:
                given[key] = [number(part) for part in given[key].split(",")]
            except ValueError:
                raise InputError(f"{usage}, not {given[key]!r}.") from None
    return validate(model, given, "options")


def make_folder(folder: Path, flag: str) -> None:
    """Makes an output folder before the work, so that a mistaken path wastes none."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{flag}: cannot use {folder} as a folder: {error.strerror}.") from None
