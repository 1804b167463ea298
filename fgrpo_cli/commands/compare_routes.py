"""The three ways to a comparison: as DVC's job, as planned in params.yaml, or of named things.

What needs a workspace is imported where it is used, which keeps comparing files quick.
"""

import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from fgrpo import layout
from fgrpo.compare.load.arguments import Arguments
from fgrpo.compare.load.study import RunRecord, Study, checkpoint_of, study_of
from fgrpo.compare.record import ComparisonRecord
from fgrpo.compare.testing.build import compare
from fgrpo.config.base import Settings
from fgrpo.config.compare import Compare
from fgrpo.config.names import job_key
from fgrpo.config.validation import validate
from fgrpo.errors import DryRunEnded, InputError
from fgrpo.formats.results import Results
from fgrpo.formats.samples.scores import Scoring
from fgrpo.jobs.params_file import Overrides, overridden
from fgrpo_cli.commands.options import find_workspace, open_driver, run_job, search_workspace
from fgrpo_cli.output.console import ConsoleReporter, say

if TYPE_CHECKING:
    from fgrpo.jobs.workspace import Workspace


class _FileSettings(Settings):
    compare: Compare = Compare()


def run_compare_job(spec: Path) -> ComparisonRecord:

    run_job(spec, "compare")
    return stored_comparison(find_workspace().root)


def compare_planned(overrides: Overrides, report: Path | None, dry_run: bool) -> ComparisonRecord:

    driver = open_driver(overrides)
    driver.ensure([driver.plan.job("compare", "compare")], dry_run)
    return stored_comparison(driver.root, report)


def stored_comparison(root: Path, report: Path | None = None) -> ComparisonRecord:
    """The finished compare job's result. This also says where the report is."""
    stored = root / layout.COMPARISON
    comparison = ComparisonRecord.from_json((stored / "comparison.json").read_bytes())
    if report and not report.resolve().is_relative_to(stored.resolve()):
        stored = shutil.copytree(stored, report, dirs_exist_ok=True)
    _say_where(stored)
    return comparison


def compare_now(study: Study, report: Path | None) -> ComparisonRecord:
    """Compares on the spot, which leaves the workspace's own table alone."""
    with ConsoleReporter("compare") as reporter:
        comparison = compare(study, reporter)
    if report:
        from fgrpo.compare.report.page import write_report

        write_report(study, comparison, report)
        _say_where(report)
    return comparison


def load_named(
    arguments: list[str],
    paired: bool,
    scoring: Scoring,
    overrides: Overrides,
    dry_run: bool,
    edits: Overrides | None = None,
    counts_only: bool = False,
) -> Study:
    """Reads files, and brings the evaluations of a workspace's runs up to date.

    `edits` are saved to params.yaml.
    """
    if chosen := overrides.keys() & {"compare.baseline", "compare.runs", "compare.pairs"}:
        raise InputError(f"Give either names or {min(chosen)}, not both.")
    if any(run.endswith(":all") for run in Arguments(arguments).runs):
        arguments = _with_checkpoints(arguments, paired, overrides)
    named = Arguments(arguments)
    pairs, files = named.pairs(paired), named.read_files(scoring)
    for note in dict.fromkeys(note for results in files.values() for note in results.notes):
        say(note)
    if named.runs:
        runs, records, settings = _from_workspace(
            named.runs, overrides, dry_run, edits, counts_only
        )
        return study_of(files | runs, pairs, settings, records)
    settings = validate(_FileSettings, overridden({}, overrides), "options").compare
    if dry_run:
        say("Nothing to run: only files are compared.")
        raise DryRunEnded
    return study_of(files, pairs, settings)


def _workspace(run: str) -> "Workspace":
    if (workspace := search_workspace()) is None:
        hint = f" For the folder, write {run}{os.sep}." if Path(run).is_dir() else ""
        raise InputError(f"'{run}' is no file, and there is no workspace here with runs.{hint}")
    return workspace


def _with_checkpoints(arguments: list[str], paired: bool, overrides: Overrides) -> list[str]:
    from fgrpo.jobs.targets import expanded

    if paired:
        raise InputError("--pairs takes one checkpoint at a time, as in grpo:200, and not all.")
    runs = Arguments(arguments).runs
    names = {run: expanded(_workspace(run), [run], overrides) for run in runs}
    return [name for argument in arguments for name in names.get(argument, [argument])]


def _from_workspace(
    runs: list[str], overrides: Overrides, dry_run: bool, edits: Overrides | None, counts_only: bool
) -> tuple[dict[str, Results], dict[str, RunRecord], Compare]:
    workspace = _workspace(runs[0])
    from fgrpo.jobs.driver import Driver
    from fgrpo.jobs.store.runs import load_runs
    from fgrpo.jobs.targets import with_steps

    driver = Driver(workspace, with_steps(workspace, runs, overrides), edits)
    root, params = workspace.root, driver.plan.params
    policies = {run: [policy.key for policy in params.policies_of(run)] for run in runs}
    keys = {run: [job_key(p, d) for p in policies[run] for d in params.benchmarks] for run in runs}
    drift = [] if counts_only else [job for run in runs for job in driver.plan.drift_jobs(run)]
    evals = [driver.plan.job("eval", key) for run in runs for key in keys[run]]
    driver.ensure([*evals, *drift], dry_run)
    measured = [root / job.outputs["metrics"] for job in drift]
    results, records = load_runs(root, keys, () if counts_only else runs, measured)
    # params.yaml may group runs into methods that this comparison does not name.
    methods = params.compare.methods
    if "compare.methods" not in overrides:
        named = {checkpoint_of(run)[0] for run in runs}
        kept = {method: [run for run in of if run in named] for method, of in methods.items()}
        methods = {method: of for method, of in kept.items() if of}
    return results, records, params.compare.model_copy(update={"methods": methods})


def _say_where(folder: Path) -> None:
    say(f"The report is {os.path.relpath(folder / 'report.html')}.")
