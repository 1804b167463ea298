from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fgrpo.errors import InputError
from fgrpo_cli.commands import options as shared
from fgrpo_cli.commands.options import Format

if TYPE_CHECKING:
    import polars as pl


def evaluate(
    runs: shared.Runs = None,
    data: Annotated[
        list[str] | None,
        typer.Option(
            help="A name under `data`; by default the benchmarks. With --model, a file, a hub id "
            "or a name such as math500."
        ),
    ] = None,
    n: shared.Samples = None,
    temperature: shared.Temperature = None,
    seed: shared.Seed = None,
    model: Annotated[
        str | None,
        typer.Option(help="Sample this hub id, model folder or adapter folder, with no workspace."),
    ] = None,
    base_model: Annotated[
        str | None, typer.Option(help="What an adapter was trained on, if it does not say.")
    ] = None,
    max_new_tokens: Annotated[int | None, typer.Option(help="The longest response.")] = None,
    prompt_template: shared.PromptTemplate = None,
    no_chat: shared.NoChat = False,
    stop: shared.Stop = None,
    server: Annotated[
        str | None, typer.Option(metavar="URL", help="Sample from a server that holds --model.")
    ] = None,
    served_model: Annotated[str | None, typer.Option(help="Its name on that server.")] = None,
    responses: Annotated[
        Path | None,
        typer.Option(help="Grade this file or folder of generations, with no workspace."),
    ] = None,
    problems: Annotated[Path | None, typer.Option(help="The file with their golds.")] = None,
    task: shared.Task = None,
    problem_column: shared.ProblemColumn = None,
    answer_column: shared.AnswerColumn = None,
    first_option: shared.FirstOption = None,
    id_column: Annotated[
        str | None, typer.Option(help="Where a response names its problem.")
    ] = None,
    response_column: Annotated[
        str | None, typer.Option(help="Where the file has the text.")
    ] = None,
    seeds: shared.Seeds = None,
    encoding: shared.Encoding = None,
    reward: Annotated[str | None, typer.Option(help="Your own, as file.py:function.")] = None,
    benchmark: Annotated[str | None, typer.Option(help="Its name in the counts table.")] = None,
    out: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write the counts to this CSV file.")
    ] = None,
    verdicts: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write each verdict to this JSONL.")
    ] = None,
    assignments: shared.SetOption = None,
    dry_run: shared.DryRun = False,
    form: shared.FormatOption = Format.TABLE,
    spec: shared.SpecOption = None,
) -> None:
    """Grade runs' samples, any model, or generations made elsewhere, and print pass@k."""
    from fgrpo.formats.samples.scores import Scoring
    from fgrpo.jobs.params_file import parse_overrides
    from fgrpo.jobs.run.repro import run_job
    from fgrpo_cli.commands.without_workspace import grade_file
    from fgrpo_cli.output.tables import print_curves

    sampling = {"rollout.n": n, "rollout.temperature": temperature}
    sampling["rollout.max_new_tokens"] = max_new_tokens
    asking = {
        "model.source": model,
        "base_model": base_model,
        "data.prompt_template": prompt_template,
        "data.chat": False if no_chat else None,
        "data.stop": stop or None,
        "server.url": server,
        "server.model": served_model,
    }
    reading = {
        "data.file": problems and str(problems),
        "data.task": task,
        "data.problem_column": problem_column,
        "data.answer_column": answer_column,
        "data.first_option": first_option,
        "data.encoding": encoding,
        "data.reward": reward,
    }
    scoring = Scoring(seeds=seeds, id_column=id_column, response_column=response_column)
    if spec:
        run_job(spec, "eval")
        return
    if model is not None:
        from fgrpo_cli.commands.evaluate_model import evaluate_model

        if runs or shared.any_given(seed, responses, problems, *scoring):
            raise InputError("--model takes no runs, --seed, --problems or options of --responses.")
        if not data or len(data) > 1:
            raise InputError(
                "--model needs one --data: a file, a hub id or a name such as math500."
            )
        overrides = parse_overrides(assignments, sampling | reading | asking)
        counts = evaluate_model(data[0], overrides, benchmark, [out, verdicts], dry_run)
        rows = _file_rows(model, counts)
    elif shared.any_given(*asking.values()):
        raise InputError("These options go with --model. In a workspace, they are settings.")
    elif responses:
        if runs or data or shared.any_given(seed, *sampling.values()):
            raise InputError(
                "--responses takes no runs, --data, --n, --temperature, --max-new-tokens or --seed."
            )
        overrides = parse_overrides(assignments, reading)
        counts = grade_file(responses, overrides, benchmark, scoring, [out, verdicts], dry_run)
        rows = _file_rows(str(responses), counts)
    elif shared.any_given(*reading.values(), *scoring, benchmark, out, verdicts):
        raise InputError("These options grade a file of generations: give it with --responses.")
    else:
        rows = _run_rows(runs, data, seed, parse_overrides(assignments, sampling), dry_run)
    print_curves(rows, form)


def _run_rows(
    runs: list[str] | None,
    data: list[str] | None,
    seed: int | None,
    overrides: dict[str, Any],
    dry_run: bool,
) -> list[dict[str, Any]]:
    import polars as pl

    from fgrpo.formats.counts import COUNTS
    from fgrpo.jobs.targets import select

    driver, jobs, labels = select("eval", runs, data, seed, overrides)
    driver.ensure(jobs, dry_run)
    rows = []
    for label, job in zip(labels, jobs, strict=True):
        table = (driver.workspace.root / job.outputs["eval"] / COUNTS).read_bytes()
        rows += _curve_rows(label, pl.read_csv(table, infer_schema_length=None))
    return rows


def _file_rows(name: str, counts: "pl.DataFrame") -> list[dict[str, Any]]:
    by, rows = [column for column in ("seed", "benchmark") if column in counts.columns], []
    for values, part in counts.group_by(by, maintain_order=True):
        rows += _curve_rows({"run": name, "seed": None} | dict(zip(by, values, strict=True)), part)
    return rows


def _curve_rows(label: dict[str, Any], counts: "pl.DataFrame") -> list[dict[str, Any]]:
    from fgrpo.grading.tally import curve, totals

    total = totals(counts)
    apart = {"samples": total["n"]} | {key: total[key] for key in ("cut_off", "timeouts", "errors")}
    return [label | {"k": k, "value": value} | apart for k, value in curve(counts).items()]
