"""The check before long work: when it runs by itself, and how it prints."""

import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from fgrpo.config.params import Params
from fgrpo.jobs.check.facts import LONG, Facts
from fgrpo.jobs.check.findings import Finding, amount, refuse_errors, size
from fgrpo.jobs.check.needs import missing, without_absent_checkouts
from fgrpo.jobs.plan import Plan
from fgrpo.jobs.specs import Spec
from fgrpo.jobs.workspace import Workspace
from fgrpo_cli.commands.options import Format
from fgrpo_cli.output.console import say
from fgrpo_cli.output.tables import print_rows

if TYPE_CHECKING:
    from fgrpo.jobs.check.estimates import Estimate

_OF_THIS_MACHINE = ("runtime.device", "runtime.nodes", "memory")
_FIELDS = ("job", "samples", "tokens", "memory", "disk")
_LABELS = {"error": "Error", "warning": "Warning", "unchecked": "Not checked", "ok": "Fine"}

Pending = Callable[[], Sequence[Spec]]
"""The jobs still to do. Asking DVC takes seconds, so it is done only where the answer matters."""


class Checks:
    def __init__(self, workspace: Workspace, params: Params) -> None:
        self._root, self._params = workspace.root, params
        self.plan = Plan(without_absent_checkouts(params, self._root), self._root)

    def missing(self, jobs: Sequence[Spec]) -> list[Finding]:
        return missing(self._params, jobs, self._root)

    def before_anything(self, jobs: Sequence[Spec], pending: Pending | None = None) -> None:
        found = self.missing(jobs)
        if found and pending:
            found = self.missing(pending())
        say_findings(finding for finding in found if finding.level != "error")
        refuse_errors(found)

    def before_long_work(self, jobs: Sequence[Spec], pending: Pending | None = None) -> None:
        """Short work is left to fail by itself, which costs less than importing torch here."""
        facts = Facts(self.plan, self._root)
        if facts.effort(jobs) < LONG or facts.effort(jobs := pending() if pending else jobs) < LONG:
            return
        estimates, findings = self._review(jobs, facts)
        with redirect_stdout(sys.stderr):
            _print_estimates(estimates)
        say_findings(finding for finding in findings if finding.level != "error")
        refuse_errors(findings)

    def dry_run(self, jobs: Sequence[Spec]) -> None:
        """Also refuses what short work would have been left to find by itself."""
        self.before_anything(jobs)
        if any(job.uses_model for job in jobs):
            refuse_errors(self._review(jobs, Facts(self.plan, self._root, stale=jobs))[1])

    def report(self, jobs: Sequence[Spec], form: Format) -> None:
        estimates, findings = self._review(jobs, Facts(self.plan, self._root, stale=jobs))
        findings = [*self.missing(jobs), *findings]
        if form is Format.JSON:
            rows = [{name: getattr(row, name) for name in _FIELDS} for row in estimates]
            print(json.dumps({"rows": rows, "findings": [f._asdict() for f in findings]}, indent=2))
        elif estimates:
            _print_estimates(estimates)
            say_findings(finding for finding in findings if finding.level != "error")
        else:
            say("Nothing to run: everything is up to date.")
        refuse_errors(findings)

    def _review(self, jobs: Sequence[Spec], facts: Facts) -> tuple[list["Estimate"], list[Finding]]:
        from fgrpo.jobs.check.review import review

        estimates, findings = review(jobs, facts)
        if self._params.runtime.slurm:
            findings = [finding for finding in findings if finding.subject not in _OF_THIS_MACHINE]
            findings.append(Finding("unchecked", "runtime.slurm", "the nodes' devices and memory"))
        return estimates, findings


def say_findings(findings: Iterable[Finding]) -> None:
    for finding in sorted(findings, key=lambda one: -list(_LABELS).index(one.level)):
        say(f"{_LABELS[finding.level]}: {finding}", "yellow" if finding.level == "warning" else "")


def _print_estimates(estimates: Sequence["Estimate"]) -> None:
    """A line for each training job, and one for each other stage."""
    groups: dict[str, list[Estimate]] = defaultdict(list)
    for row in estimates:
        groups[row.job if row.job.startswith("train@") else row.job.partition("@")[0]].append(row)
    lines = [
        _line(rows[0].job if len(rows) == 1 else f"{name} × {len(rows)}", rows)
        for name, rows in groups.items()
    ]
    print_rows([*lines, _line("all", estimates)], Format.TABLE)
    say("Estimates, with every response at max_new_tokens. Disk includes DVC's copy.")


def _line(label: str, rows: Sequence["Estimate"]) -> dict[str, str]:
    def cell(name: str, join: Callable[[list[int]], int], show: Callable[[float], str]) -> str:
        values = [getattr(row, name) for row in rows]
        total = join([value or 0 for value in values])
        return " + ".join([show(total)] * bool(total) + ["?"] * (None in values))

    return {
        "job": label,
        "samples": cell("samples", sum, amount),
        "tokens": cell("tokens", sum, amount),
        "memory a device": cell("memory", max, size),
        "disk": cell("disk", sum, size),
    }
