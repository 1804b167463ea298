"""`fgrpo check --gpu`: which model and settings the checks run with."""

from pathlib import Path
from tempfile import TemporaryDirectory

from fgrpo import layout
from fgrpo.config.base import Settings
from fgrpo.config.names import BASE, job_key
from fgrpo.config.runtime import Runtime
from fgrpo.config.train import Train
from fgrpo.config.validation import validate
from fgrpo.errors import InputError, JobError, explained
from fgrpo.files import user_path
from fgrpo.jobs.check.gpu import run_checks
from fgrpo.jobs.check.machine import survey
from fgrpo.jobs.driver import Driver
from fgrpo.jobs.params_file import Overrides, overridden
from fgrpo.model.source import locate, point_to_hub
from fgrpo_cli.commands.options import search_workspace
from fgrpo_cli.output import Format
from fgrpo_cli.output.console import ConsoleReporter, stdout_to_stderr
from fgrpo_cli.output.tables import print_rows

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_DEFAULTS = {"train": {"model": "given", "data": "none", "max_new_tokens": 1024}}


class _Loose(Settings):
    """What `--set` reaches outside a workspace."""

    train: Train
    runtime: Runtime = Runtime()


def check_gpu(model: str | None, overrides: Overrides, form: Format) -> None:
    driver = Driver(workspace, overrides) if (workspace := search_workspace()) else None
    settings = (
        driver.plan.params
        if driver
        else validate(_Loose, overridden(_DEFAULTS, overrides), "--set")
    )
    machine = survey(settings.runtime.model_copy(update={"processes": 1, "nodes": 1}))
    if machine.memory is None or not (machine.gpu or settings.runtime.device == "cpu"):
        raise InputError(
            "torch finds no GPU here. To run those checks that need none, add "
            "--set runtime.device=cpu."
        )
    folder, rows = _folder(model, driver), []
    train = settings.train or Train.model_validate(_DEFAULTS["train"])
    try:
        with ConsoleReporter(machine.name) as reporter, explained(), stdout_to_stderr():
            for result in run_checks(folder, train.resolved(), machine, reporter):
                rows.append(result._asdict())
    finally:  # what passed before a crash is worth seeing
        if form is Format.TABLE:
            rows = [{key: row[key] for key in row if key != "value"} for row in rows]
        if rows:
            print_rows(rows, form)
    if failed := [row["check"] for row in rows if row["status"] == "failed"]:
        raise JobError(f"These checks failed: {', '.join(failed)}.")


def _folder(model: str | None, driver: Driver | None) -> Path:
    if driver and (name := model or driver.plan.params.default_model) in driver.plan.params.models:
        driver.ensure([driver.plan.job("start", name)], dry_run=False)
        root = driver.root
        return locate(root / layout.weights(job_key(BASE, name)), root)
    model = model or DEFAULT_MODEL
    if (folder := user_path(model)).is_dir():
        return folder
    with TemporaryDirectory() as pointer:
        point_to_hub(Path(pointer), model, None)
        return locate(Path(pointer), Path())
