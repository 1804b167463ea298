"""A program's outcome against its tests. Expected values never enter the program's process."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from threading import Lock

from fgrpo.config.grading import GraderSettings
from fgrpo.tasks.code.finding import find_function, find_script, has_python
from fgrpo.tasks.code.sandbox import Limits, Sandbox
from fgrpo.tasks.code.suite import Suite, read_suite

Program = Sequence[str]
"""Its last part is the program itself. Those before it define names, and may fail."""

_sandboxes: dict[object, Sandbox] = {}
_starting = Lock()
defaults = GraderSettings()
"""A grading process puts its own settings here, for `run_python`."""


@dataclass(frozen=True)
class Outcome:
    reason: str | None
    """Why the program failed, or None."""
    share: float
    """The share of the tests that passed."""
    stdout: str = ""
    stderr: str = ""

    @property
    def passed(self) -> bool:
        return self.reason is None

    def __bool__(self) -> bool:
        return self.passed


def run_python(
    program: str, *, tests: str | Sequence[str] = "", stdin: str = "", seconds: float | None = None
) -> Outcome:
    """Runs a Python program in the sandbox of the code task, and gives its `Outcome`.

    `program` may be a model's reply, whose code is found as the code task finds it.
    `tests` are asserts about what the program defines, and run in a process of their own. Without
    them, the program passes if it ends with status 0. In a reward, the data set's limits apply.
    """
    settings = defaults.model_copy(update={"program_seconds": seconds} if seconds else {})
    program = program.replace("\r\n", "\n")
    if program.strip() and not has_python(program):
        return Outcome("no program", 0.0)
    if tests:
        if not (suite := read_suite(tests if isinstance(tests, str) else "\n".join(tests))).tests:
            raise ValueError("`tests` holds no test. Write them as asserts.")
        found = find_function(program, suite.names, "")
        return run_suite(found, suite, "", settings, every_test=True, stdin=stdin)
    return _run_script(find_script(program), stdin, settings)


def sandbox_for(settings: GraderSettings) -> Sandbox:
    """This process's sandbox, which starts on first use."""
    key = os.getpid(), settings.sandbox, *settings.packages
    with _starting:
        if key not in _sandboxes or _sandboxes[key].closed:
            _sandboxes[key] = Sandbox.proven(settings.sandbox, settings.packages)
        return _sandboxes[key]


def _limits(settings: GraderSettings) -> Limits:
    return Limits(settings.program_seconds, settings.program_memory_gb)


def _run_script(program: Program, stdin: str, settings: GraderSettings) -> Outcome:
    job = {"program": list(program), "called": False}
    (ended,) = sandbox_for(settings).run([job], _limits(settings), stdin)
    return Outcome(ended.failure, float(not ended.failure), ended.stdout, ended.stderr)


def run_cases(
    program: Program, cases: Sequence[Sequence[str]], settings: GraderSettings
) -> Outcome:
    """Runs the program on each case's input, and compares what it prints with the case's output."""
    reasons, passed = [], 0
    for number, (given, expected) in enumerate(cases, 1):
        ran = _run_script(program, given, settings)
        if ran.passed and _lines(ran.stdout) == _lines(expected):
            passed += 1
            continue
        cause = (
            ran.reason or f"printed {ran.stdout.rstrip()[:60]!r}, not {expected.rstrip()[:60]!r}"
        )
        reasons.append(f"test {number}: {cause}")
        if not settings.partial_credit:
            break
    return Outcome(reasons[0] if reasons else None, passed / len(cases))


def _lines(output: str) -> list[str]:
    return [line.rstrip() for line in output.rstrip().split("\n")]


def run_suite(
    program: Program,
    suite: Suite,
    stub: str,
    settings: GraderSettings,
    every_test: bool,
    stdin: str = "",
) -> Outcome:
    """`stub` is the problem's own code, which the tests may use."""
    tests = {"tests": suite.code, "names": suite.names, "modules": suite.modules}
    tests["stub"] = stub if suite.has_helpers else ""
    jobs = [{"program": list(program), "called": True}, tests | {"every_test": every_test}]
    answer, judge = sandbox_for(settings).run(jobs, _limits(settings), stdin)
    reasons, passed, place, done = [], set(), "", False
    for event, *details in map(json.loads, judge.stdout.split("\n")[:-1]):
        if event == "fault":
            raise RuntimeError(details[0])
        if event == "began":
            place = f"test {details[0] + 1}, {' '.join(suite.tests[details[0]].split())[:200]}: "
        elif event == "passed":
            passed.add(details[0])
            place = ""
        elif event in ("failed", "lost"):
            reasons.append(
                place + (details or [answer.failure or "left before the tests ended"])[0]
            )
        done = event == "done"
    if not reasons and (judge.failure or not (done and passed)):
        reasons.append(place + (judge.failure or "no test ran"))
    # A failure outside every test still costs something.
    share = min(len(passed), len(suite.tests) - 1) / len(suite.tests) if reasons else 1.0
    return Outcome(reasons[0] if reasons else None, share, answer.stdout, answer.stderr)
