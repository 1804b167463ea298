"""Python programs, judged by their tests in a sandbox."""

from pathlib import Path

from fgrpo.config.grading import GraderSettings
from fgrpo.tasks.code import rows
from fgrpo.tasks.code.finding import before_stop, find_function, find_script, has_python
from fgrpo.tasks.code.suite import read_suite
from fgrpo.tasks.task import Checker, Gold, Judgement, Task


def _make_checker(settings: GraderSettings, _: Path) -> Checker:
    from fgrpo.tasks.code.running import run_cases, run_suite, sandbox_for

    sandbox_for(settings)

    def check(reply: str, gold: Gold) -> Judgement:
        problem = gold.metadata
        reply = before_stop(reply.replace("\r\n", "\n"), problem["stop"])
        if not has_python(reply):
            return Judgement(False, "no program")
        if "cases" in problem:
            outcome = run_cases(find_script(reply), problem["cases"], settings)
        else:
            suite = read_suite(problem["tests"], problem["entry_point"], problem["setup"])
            program = find_function(reply, suite.names, problem["stub"])
            outcome = run_suite(program, suite, problem["stub"], settings, settings.partial_credit)
        score = outcome.share if settings.partial_credit else outcome.passed
        return Judgement(score, outcome.reason or "passed", outcome.passed)

    return check


TASK = Task(
    rows.read_prompt,
    rows.read_gold,
    _make_checker,
    needs_answer=False,
    answers="none",
    recognises=rows.recognises,
    columns=(*rows.TESTS, "entry_point"),
    id_column="task_id",
    cuts_at_stop=True,
    version=5,
)
