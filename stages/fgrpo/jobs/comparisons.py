"""Comparisons that a command asks for: of runs and files that it names, or the workspace's own."""

import os
import shutil
from pathlib import Path

from fgrpo import layout
from fgrpo.compare.load.arguments import Arguments
from fgrpo.compare.load.study import Study, checkpoint_of, study_of
from fgrpo.compare.record import ComparisonRecord
from fgrpo.compare.testing.build import compare
from fgrpo.config.base import Settings
from fgrpo.config.compare import Compare
from fgrpo.config.names import job_key
from fgrpo.config.validation import validate
from fgrpo.errors import DryRunEnded, InputError
from fgrpo.formats.samples.scores import Scoring
from fgrpo.jobs.params_file import Overrides, overridden
from fgrpo.progress import Display


class _FileSettings(Settings):
    compare: Compare = Compare()


def load_named(
    arguments: list[str],
    paired: bool,
    scoring: Scoring,
    overrides: Overrides,
    display: Display,
    dry_run: bool,
    edits: Overrides | None = None,
    counts_only: bool = False,
) -> Study:
    """Reads files, and brings the named runs' evaluations up to date. `edits` go to params.yaml."""
    if chosen := overrides.keys() & {"compare.baseline", "compare.runs", "compare.pairs"}:
        raise InputError(f"Give either names or {min(chosen)}, not both.")
    named = Arguments(arguments)
    files = named.read_files(scoring)
    for note in dict.fromkeys(note for results in files.values() for note in results.notes):
        display.say(note)
    if not named.runs:
        pairs, options = named.pairs(paired), overridden({}, overrides)
        settings = validate(_FileSettings, options, "options").compare
        if dry_run:
            display.say("Nothing to run: only files are compared.")
            raise DryRunEnded
        return study_of(files, pairs, settings)

    # These are slow to load, and comparing files does without them.
    from fgrpo.jobs.driver import Driver
    from fgrpo.jobs.store.runs import load_runs
    from fgrpo.jobs.targets import expanded, with_steps
    from fgrpo.jobs.workspace import Workspace

    if (workspace := Workspace.search(Path.cwd(), display)) is None:
        run = named.runs[0]
        hint = f" For the folder, write {run}{os.sep}." if Path(run).is_dir() else ""
        raise InputError(f"'{run}' is no file, and there is no workspace here with runs.{hint}")
    if paired and any(run.endswith(":all") for run in named.runs):
        raise InputError("--pairs takes one checkpoint at a time, as in grpo:200, and not all.")
    steps = {run: expanded(workspace, [run], overrides) for run in named.runs}
    named = Arguments(name for argument in arguments for name in steps.get(argument, [argument]))
    pairs, runs = named.pairs(paired), named.runs
    driver = Driver(workspace, with_steps(workspace, runs, overrides), edits)
    plan, params = driver.plan, driver.plan.params
    keys = {
        run: [job_key(p.key, data) for p in params.policies_of(run) for data in params.benchmarks]
        for run in runs
    }
    drift = [] if counts_only else [job for run in runs for job in plan.drift_jobs(run)]
    driver.ensure([*(plan.job("eval", key) for run in runs for key in keys[run]), *drift], dry_run)
    measured = [driver.root / job.outputs["metrics"] for job in drift]
    results, records = load_runs(driver.root, keys, () if counts_only else runs, measured)
    settings = params.compare if "compare.methods" in overrides else _among(params.compare, runs)
    return study_of(files | results, pairs, settings, records)


def _among(settings: Compare, runs: list[str]) -> Compare:
    """The settings, with each method cut down to the runs that this comparison names."""
    named = {checkpoint_of(run)[0] for run in runs}
    kept = {method: [run for run in of if run in named] for method, of in settings.methods.items()}
    return settings.model_copy(update={"methods": {m: of for m, of in kept.items() if of}})


def compare_now(study: Study, report: Path | None, display: Display) -> ComparisonRecord:
    """Compares on the spot, which leaves the workspace's own table alone."""
    with display.reporter("compare") as reporter:
        comparison = compare(study, reporter)
    if report:
        from fgrpo.compare.report.page import write_report

        write_report(study, comparison, report)
        display.say(_where(report))
    return comparison


def stored_comparison(root: Path, report: Path | None, display: Display) -> ComparisonRecord:
    """The finished compare job's result. Its report is copied to `report`."""
    stored = root / layout.COMPARISON
    comparison = ComparisonRecord.from_json((stored / "comparison.json").read_bytes())
    if report and not report.resolve().is_relative_to(stored.resolve()):
        stored = shutil.copytree(stored, report, dirs_exist_ok=True)
    display.say(_where(stored))
    return comparison


def _where(folder: Path) -> str:
    return f"The report is {os.path.relpath(folder / 'report.html')}."
