from pathlib import Path
from typing import Annotated, Any

import typer

from fgrpo.errors import InputError
from fgrpo_cli.commands import options as shared
from fgrpo_cli.commands.options import Flag, Given, with_flags
from fgrpo_cli.output import Format

_READING = (
    Flag("data.file", Path, "Convert this file, with no workspace.", parse=str),
    *shared.READING,
    *shared.PROMPTING,
    Flag("data.max_prompt_tokens", int, "Drop longer prompts."),
)


@with_flags
def prepare(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[DATA]...", help="Data sets; by default all.")
    ] = None,
    *,
    reading: Annotated[Given, _READING],
    out: Annotated[
        Path | None, typer.Option(dir_okay=False, help="The JSONL file that --file becomes.")
    ] = None,
    tokenizer: Annotated[
        str | None,
        typer.Option(
            help="A hub id or folder, to count tokens and for --show; or a name under `models`."
        ),
    ] = None,
    show: Annotated[
        bool, typer.Option("--show", help="Print the first prompt as the model will see it.")
    ] = False,
    assignments: shared.SetOption = None,
    dry_run: shared.DryRun = False,
    form: shared.FormatOption = Format.TABLE,
    spec: shared.SpecOption = None,
) -> None:
    """Turn data sets into prompts and gold answers, and report what was left out."""
    from fgrpo.jobs.standalone import convert_file
    from fgrpo_cli.output.display import Terminal
    from fgrpo_cli.output.tables import print_prepared, print_prompt

    overrides = shared.overrides_of(assignments, reading)
    if spec:
        shared.run_job(spec, "prepare")
    elif "data.file" in reading and (out or show) and not names:
        made = convert_file(overrides, tokenizer, out, show, Terminal(), dry_run)
        if isinstance(made, str):
            print_prompt(made)
        else:
            print_prepared([made], form)
    elif out or (tokenizer and not show) or reading:
        raise InputError(
            "These options convert one file: give --file and --out, and no data set's name. "
            "In a workspace, they are settings under `data`."
        )
    elif show:
        _show_named(names, tokenizer, overrides, dry_run)
    else:
        print_prepared(_prepare_named(names, overrides, dry_run), form)


def _show_named(
    names: list[str] | None, tokenizer: str | None, overrides: dict[str, Any], dry_run: bool
) -> None:
    from fgrpo import layout
    from fgrpo.config.models import Model
    from fgrpo.formats.problems import PROMPTS, read_prompts
    from fgrpo.prepare.stage import preview
    from fgrpo_cli.output.console import ConsoleReporter
    from fgrpo_cli.output.tables import print_prompt

    workspace = shared.find_workspace()
    params, root = workspace.params(overrides), workspace.root
    prepared = _prepare_named(names or list(params.data), overrides, dry_run)
    for number, name in enumerate(row["data"] for row in prepared):
        chosen = tokenizer or getattr(params.data[name], "tokenizer", None) or params.default_model
        model = params.models.get(chosen) or Model(source=chosen)
        prompt = read_prompts(root / layout.problems(name) / PROMPTS)[0]
        print(end="\n" * bool(number), flush=True)
        report = ConsoleReporter(name)
        print_prompt(preview(prompt, model, root, params.runtime.trust_remote_code, report))


def _prepare_named(
    names: list[str] | None, overrides: dict[str, Any], dry_run: bool
) -> list[dict[str, Any]]:
    from fgrpo.config.params import require

    driver = shared.open_driver(overrides)
    known = driver.plan.params.data
    for name in names or []:
        require("data set", name, known)
    jobs = [driver.plan.job("prepare", name) for name in dict.fromkeys(names or known)]
    overlap = driver.plan.job("overlap", "overlap")  # it needs every benchmark
    driver.ensure(jobs if names else [*jobs, overlap], dry_run)
    shared_with = {} if names else driver.details(overlap)["in_benchmark"]
    return [
        {"data": job.key} | driver.details(job) | {"in_benchmark": shared_with.get(job.key)}
        for job in jobs
    ]
