"""The three ways to a comparison: as DVC's job, as planned in params.yaml, or of named things.

What needs a workspace is imported where it is used, which keeps comparing files quick.
"""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from fgrpo.compare.build import Comparison, compare
from fgrpo.compare.rows import Pair
from fgrpo.config.base import Settings
from fgrpo.config.compare import Compare
from fgrpo.config.names import job_key
from fgrpo.config.validation import validate
from fgrpo.errors import InputError
from fgrpo.formats.results import Results, read_results
from fgrpo.formats.scores import Scoring
from fgrpo.pipeline import layout
from fgrpo_cli.output.console import say
from fgrpo_cli.workspace.params_file import Overrides, overridden


class _FileSettings(Settings):
    compare: Compare = Compare()


class _Loaded(NamedTuple):
    settings: Compare
    runs: dict[str, Results]
    steps: dict[str, list[Path]]
    drift: dict[str, dict[str, float]]


def run_compare_job(spec: Path) -> Comparison | None:
    """Gives nothing to print when a command started the job, since that command prints it."""
    from fgrpo.compare.stage import read_comparison
    from fgrpo_cli.workspace.folder import Workspace
    from fgrpo_cli.workspace.jobs import RUNTIME_VARIABLE, run_job

    run_job(spec, "compare")
    if RUNTIME_VARIABLE in os.environ:
        return None
    _say_where(Workspace.find().root / layout.COMPARISON)
    return read_comparison(Workspace.find().root)


def compare_planned(overrides: Overrides, report: Path | None, dry_run: bool) -> Comparison | None:
    from fgrpo.compare.stage import read_comparison
    from fgrpo_cli.workspace.driver import Driver
    from fgrpo_cli.workspace.folder import Workspace

    driver = Driver(Workspace.find(), overrides)
    driver.ensure([driver.plan.job("compare", "compare")], dry_run)
    if dry_run:
        return None
    stored = driver.workspace.root / layout.COMPARISON
    if report and not report.resolve().is_relative_to(stored.resolve()):
        stored = shutil.copytree(stored, report, dirs_exist_ok=True)
    _say_where(stored)
    return read_comparison(driver.workspace.root)


def compare_named(
    arguments: list[str],
    paired: bool,
    scoring: Scoring,
    overrides: Overrides,
    report: Path | None,
    dry_run: bool,
) -> Comparison | None:
    """Computed on the spot from cached counts, which leaves the workspace's own table alone."""
    if chosen := overrides.keys() & {"compare.baseline", "compare.runs", "compare.pairs"}:
        raise InputError(f"Give either names or {min(chosen)}, not both.")
    names, files = _sources(arguments)
    pairs = _pairs(names, paired)
    runs = [name for name in dict.fromkeys(names) if name not in files]
    read = {name: read_results(paths, scoring) for name, paths in files.items()}
    for note in dict.fromkeys(note for results in read.values() for note in results.notes):
        say(note)
    if runs:
        loaded = _from_workspace(runs, overrides, dry_run)
    else:
        settings = validate(_FileSettings, overridden({}, overrides), "options").compare
        loaded = _Loaded(settings, {}, {}, {})
        if dry_run:
            say("Nothing to run: only files are compared.")
    if dry_run:
        return None
    read |= loaded.runs
    read |= {_again(name): read[name] for name, run in pairs if run == _again(name)}
    compared = compare(read, pairs, loaded.settings)
    compared.comparison["drift"] = loaded.drift
    if report:
        from fgrpo.compare.report.page import write_report

        write_report(compared, loaded.steps, report)
        _say_where(report)
    return compared.comparison


def _from_workspace(runs: list[str], overrides: Overrides, dry_run: bool) -> _Loaded:
    from fgrpo_cli.workspace.folder import Workspace

    if (workspace := Workspace.search()) is None:
        hint = f" For the folder, write {runs[0]}{os.sep}." if Path(runs[0]).is_dir() else ""
        raise InputError(f"'{runs[0]}' is no file, and there is no workspace here with runs.{hint}")
    from fgrpo.compare.stage import load_evaluations, mean_drift
    from fgrpo_cli.workspace.driver import Driver
    from fgrpo_cli.workspace.targets import with_steps

    driver, root = Driver(workspace, with_steps(workspace, runs, overrides)), workspace.root
    params = driver.plan.params
    policies = {run: [policy.key for policy in params.policies_of(run)] for run in runs}
    keys = {run: [job_key(p, d) for p in policies[run] for d in params.benchmarks] for run in runs}
    drift = {run: driver.plan.drift_jobs(run) for run in runs}
    evals = [driver.plan.job("eval", key) for run in runs for key in keys[run]]
    driver.ensure([*evals, *(job for jobs in drift.values() for job in jobs)], dry_run)
    if dry_run:
        return _Loaded(params.compare, {}, {}, {})
    trained = [run for run in runs if run in params.all_runs]
    return _Loaded(
        params.compare,
        {run: load_evaluations(root, keys[run]) for run in runs},
        {run: [root / layout.steps(policy) for policy in policies[run]] for run in trained},
        mean_drift({run: [root / job.outputs["metrics"] for job in drift[run]] for run in runs}),
    )


def _sources(arguments: Iterable[str]) -> tuple[list[str], dict[str, list[Path]]]:
    """The names in order, and the paths of those that are not runs of a workspace."""
    names, files = list[str](), dict[str, list[Path]]()
    for argument in arguments:
        name, equals, path = argument.partition("=")
        if not (name and equals and path) or os.path.exists(argument):  # noqa: PTH110
            name = path = argument
        # A run's name has neither of these, and a file has an extension.
        if equals or "." in path or os.sep in path:
            paths = files.setdefault(name, [])
            paths += [] if Path(path) in paths else [Path(path)]
        if name == argument or names[-1:] != [name]:
            names.append(name)
    return names, files


def _pairs(names: list[str], paired: bool) -> list[Pair]:
    if len(names) < 2:
        raise InputError("Name a baseline and at least one run or file to compare with it.")
    if paired and len(names) % 2:
        raise InputError(f"--pairs takes each baseline and then its run, and {names[-1]} has none.")
    others = [name for name in names[1:] if name != names[0]] or names[:1]
    pairs = zip(names[::2], names[1::2], strict=True) if paired else [(names[0], n) for n in others]
    return list(dict.fromkeys((a, _again(b) if a == b else b) for a, b in pairs))


def _again(name: str) -> str:
    """For something that is compared with itself."""
    return f"{name} (again)"


def _say_where(folder: Path) -> None:
    say(f"The report is {os.path.relpath(folder / 'report.html')}.")
