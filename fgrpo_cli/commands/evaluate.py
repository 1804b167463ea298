import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from fgrpo.errors import InputError
from fgrpo_cli.commands import options as shared
from fgrpo_cli.commands.options import Flag, Given, with_flags
from fgrpo_cli.output import Format

_SAMPLING = (
    Flag("rollout.n", int, "Samples a problem."),
    Flag("rollout.temperature", float, "The sampling temperature."),
    Flag("rollout.max_new_tokens", int, "The longest response."),
)
_MODEL = (
    Flag(
        "model.source",
        str,
        "Sample this hub id, model folder or adapter folder, with no workspace.",
        "model",
    ),
    Flag("base_model", str, "What an adapter was trained on, if it does not say."),
    Flag("model.chat_template", str, "A Jinja file, or `tools`, in place of the model's own."),
    *shared.PROMPTING,
    Flag(
        "server.url",
        str,
        "Sample from a server: a chat API, or one that holds --model.",
        "server",
        "URL",
    ),
    Flag("server.model", str, "Its name on that server.", "served_model"),
)
_GOLDS = (
    Flag("data.file", Path, "The file with their golds.", "problems", parse=str),
    *shared.READING,
    Flag("data.reward", str, "Your reward, as file.py:function."),
)
_COLUMNS = (
    Flag("id_column", str, "The column with the problem's id."),
    Flag("response_column", str, "The column with the response."),
    shared.SEEDS,
)


@with_flags
def evaluate(
    runs: shared.Runs = None,
    *,
    data: Annotated[
        list[str] | None,
        Option(
            help="A name under `data`; by default the benchmarks. With --model or --server, a "
            "file, a hub id or a name such as math500."
        ),
    ] = None,
    seed: shared.Seed = None,
    sampling: Annotated[Given, _SAMPLING],
    model: Annotated[Given, _MODEL],
    responses: Annotated[
        Path | None, Option(help="Grade this file or folder of generations, with no workspace.")
    ] = None,
    golds: Annotated[Given, _GOLDS],
    columns: Annotated[Given, _COLUMNS],
    benchmark: Annotated[str | None, Option(help="Its name in the counts table.")] = None,
    out: Annotated[
        Path | None, Option(dir_okay=False, help="Write the counts to this CSV file.")
    ] = None,
    verdicts: Annotated[
        Path | None, Option(dir_okay=False, help="Write each verdict to this JSONL.")
    ] = None,
    assignments: shared.SetOption = None,
    dry_run: shared.DryRun = False,
    form: shared.FormatOption = Format.TABLE,
    spec: shared.SpecOption = None,
) -> None:
    """Grade runs' samples, any model, or generations made elsewhere, and print pass@k."""
    from fgrpo.formats.counts import COUNTS, read_counts
    from fgrpo.formats.samples.scores import Scoring
    from fgrpo.jobs.standalone import Outputs, evaluate_model, grade_file, model_name
    from fgrpo_cli.output.console import stdout_to_stderr
    from fgrpo_cli.output.display import Terminal
    from fgrpo_cli.output.tables import print_curves

    overrides = shared.overrides_of(assignments, sampling | model | golds)
    outputs = Outputs(out, verdicts)
    if spec:
        shared.run_job(spec, "eval")
    elif "model.source" in model or "server.url" in model:
        flag = "--model" if "model.source" in model else "--server"
        if runs or seed is not None or responses or "data.file" in golds or columns:
            raise InputError(f"{flag} takes no runs, --seed, --problems or options of --responses.")
        if len(data or ()) > 1 or not (data or "data.environment" in overrides):
            raise InputError(
                f"{flag} needs one --data: a file, a hub id or a name such as math500."
            )
        if not sys.stderr.isatty():
            os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        with stdout_to_stderr():
            counts = evaluate_model(
                (data or [""])[0], overrides, benchmark, outputs, Terminal(), dry_run
            )
        print_curves([({"run": model_name(overrides)}, counts)], form)
    elif model:
        raise InputError(
            "These options go with --model or --server. In a workspace, they are settings."
        )
    elif responses:
        if runs or data or seed is not None or sampling:
            raise InputError(
                "--responses takes no runs, --data, --n, --temperature, --max-new-tokens or --seed."
            )
        scoring = Scoring(**columns)
        counts = grade_file(responses, overrides, benchmark, scoring, outputs, Terminal(), dry_run)
        print_curves([({"run": str(responses)}, counts)], form)
    elif golds or columns or benchmark or out or verdicts:
        raise InputError("These options grade a file of generations: give it with --responses.")
    else:
        from fgrpo.jobs.targets import select

        driver, jobs, labels = select(shared.find_workspace(), "eval", runs, data, seed, overrides)
        driver.ensure(jobs, dry_run)
        tables = (read_counts(driver.root / job.outputs["eval"] / COUNTS) for job in jobs)
        print_curves(zip(labels, tables, strict=True), form)
