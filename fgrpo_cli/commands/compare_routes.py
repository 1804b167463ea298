"""The three ways to a comparison: as DVC's job, as planned in params.yaml, or of named things.

What needs a workspace is imported where it is used, which keeps comparing files quick.
"""

import math
import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from fgrpo.compare.build import Comparison, compare
from fgrpo.compare.pairing import Pair
from fgrpo.compare.sources import pairs_of, sources_of, with_repeats
from fgrpo.compare.study import RunRecord, checkpoint_of
from fgrpo.config.base import Settings
from fgrpo.config.compare import Compare
from fgrpo.config.names import job_key
from fgrpo.config.validation import validate
from fgrpo.errors import InputError
from fgrpo.formats.results import Results, read_results
from fgrpo.formats.samples.scores import Scoring
from fgrpo_cli.output.console import ConsoleReporter, say
from fgrpo_cli.workspace.params_file import Overrides, overridden

if TYPE_CHECKING:
    from fgrpo_cli.workspace.folder import Workspace


class _FileSettings(Settings):
    compare: Compare = Compare()


class Loaded(NamedTuple):
    settings: Compare
    runs: dict[str, Results]
    pairs: list[Pair]
    records: dict[str, RunRecord]
    steps: dict[str, list[Path]]
    drift: dict[str, dict[str, float]]


def scoring_of(
    metric: str | None, threshold: float | None, encoding: str | None, seeds: str | None
) -> Scoring:
    if threshold is not None and not math.isfinite(threshold):
        raise InputError(f"--threshold takes a number, not {threshold}.")
    return Scoring(metric, threshold, encoding, seeds)


def run_compare_job(spec: Path) -> Comparison:
    from fgrpo_cli.workspace.folder import Workspace
    from fgrpo_cli.workspace.jobs import run_job

    run_job(spec, "compare")
    return stored_comparison(Workspace.find().root)


def compare_planned(overrides: Overrides, report: Path | None, dry_run: bool) -> Comparison | None:
    from fgrpo_cli.workspace.driver import Driver
    from fgrpo_cli.workspace.folder import Workspace

    driver = Driver(Workspace.find(), overrides)
    driver.ensure([driver.plan.job("compare", "compare")], dry_run)
    return None if dry_run else stored_comparison(driver.workspace.root, report)


def stored_comparison(root: Path, report: Path | None = None) -> Comparison:
    """Of the finished compare job. It also says where the report is."""
    from fgrpo.compare.stage import read_comparison
    from fgrpo.pipeline import layout

    stored = root / layout.COMPARISON
    if report and not report.resolve().is_relative_to(stored.resolve()):
        stored = shutil.copytree(stored, report, dirs_exist_ok=True)
    _say_where(stored)
    return read_comparison(root)


def compare_named(
    arguments: list[str],
    paired: bool,
    scoring: Scoring,
    overrides: Overrides,
    report: Path | None,
    dry_run: bool,
    edits: Overrides | None = None,
) -> Comparison | None:
    """Computed on the spot from cached counts, which leaves the workspace's own table alone."""
    if (loaded := load_named(arguments, paired, scoring, overrides, dry_run, edits)) is None:
        return None
    with ConsoleReporter("compare") as reporter:
        compared = compare(loaded.runs, loaded.pairs, loaded.settings, loaded.records, reporter)
    compared.comparison["drift"] = loaded.drift
    if report:
        from fgrpo.compare.report.page import write_report

        write_report(compared, loaded.steps, report)
        _say_where(report)
    return compared.comparison


def load_named(
    arguments: list[str],
    paired: bool,
    scoring: Scoring,
    overrides: Overrides,
    dry_run: bool,
    edits: Overrides | None = None,
    counts_only: bool = False,
) -> Loaded | None:
    """Reads files, and brings the evaluations of a workspace's runs up to date.

    `edits` are saved to params.yaml.
    """
    if chosen := overrides.keys() & {"compare.baseline", "compare.runs", "compare.pairs"}:
        raise InputError(f"Give either names or {min(chosen)}, not both.")
    if any(run.endswith(":all") for run in sources_of(arguments).runs):
        arguments = _with_checkpoints(arguments, paired, overrides)
    sources = sources_of(arguments)
    pairs = pairs_of(sources.names, paired)
    files = {name: read_results(paths, scoring) for name, paths in sources.files.items()}
    for note in dict.fromkeys(note for results in files.values() for note in results.notes):
        say(note)
    if sources.runs:
        loaded = _from_workspace(sources.runs, overrides, dry_run, edits, counts_only)
    else:
        settings = validate(_FileSettings, overridden({}, overrides), "options").compare
        loaded = None if dry_run else Loaded(settings, {}, [], {}, {}, {})
        if dry_run:
            say("Nothing to run: only files are compared.")
    return loaded and loaded._replace(runs=with_repeats(files | loaded.runs, pairs), pairs=pairs)


def _workspace(run: str) -> "Workspace":
    from fgrpo_cli.workspace.folder import Workspace

    if (workspace := Workspace.search()) is None:
        hint = f" For the folder, write {run}{os.sep}." if Path(run).is_dir() else ""
        raise InputError(f"'{run}' is no file, and there is no workspace here with runs.{hint}")
    return workspace


def _with_checkpoints(arguments: list[str], paired: bool, overrides: Overrides) -> list[str]:
    from fgrpo_cli.workspace.targets import expanded

    if paired:
        raise InputError("--pairs takes one checkpoint at a time, as in grpo:200, and not all.")
    runs = sources_of(arguments).runs
    names = {run: expanded(_workspace(run), [run], overrides) for run in runs}
    return [name for argument in arguments for name in names.get(argument, [argument])]


def _from_workspace(
    runs: list[str], overrides: Overrides, dry_run: bool, edits: Overrides | None, counts_only: bool
) -> Loaded | None:
    workspace = _workspace(runs[0])
    from fgrpo.compare.stored import load_runs, mean_drift
    from fgrpo.pipeline import layout
    from fgrpo_cli.workspace.driver import Driver
    from fgrpo_cli.workspace.targets import with_steps

    driver = Driver(workspace, with_steps(workspace, runs, overrides), edits)
    root, params = workspace.root, driver.plan.params
    policies = {run: [policy.key for policy in params.policies_of(run)] for run in runs}
    keys = {run: [job_key(p, d) for p in policies[run] for d in params.benchmarks] for run in runs}
    drift = {run: [] if counts_only else driver.plan.drift_jobs(run) for run in runs}
    evals = [driver.plan.job("eval", key) for run in runs for key in keys[run]]
    driver.ensure([*evals, *(job for jobs in drift.values() for job in jobs)], dry_run)
    if dry_run:
        return None
    results, records = load_runs(root, keys, voted=() if counts_only else runs)
    trained = [run for run in runs if run in params.all_runs]
    # params.yaml may group runs into methods that this comparison does not name.
    methods = params.compare.methods
    if "compare.methods" not in overrides:
        named = {checkpoint_of(run)[0] for run in runs}
        kept = {method: [run for run in of if run in named] for method, of in methods.items()}
        methods = {method: of for method, of in kept.items() if of}
    return Loaded(
        params.compare.model_copy(update={"methods": methods}),
        results,
        [],
        records,
        {run: [root / layout.steps(policy) for policy in policies[run]] for run in trained},
        mean_drift({run: [root / job.outputs["metrics"] for job in drift[run]] for run in runs}),
    )


def _say_where(folder: Path) -> None:
    say(f"The report is {os.path.relpath(folder / 'report.html')}.")
