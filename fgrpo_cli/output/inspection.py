"""What `fgrpo inspect` prints."""

import json
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from fgrpo import layout
from fgrpo.analysis import inspection
from fgrpo.errors import InputError
from fgrpo.formats.problems import GOLDS, PROMPTS, Problem, question_of, read_problems
from fgrpo.grading.printing import printed_for
from fgrpo.grading.verdict import DETAILS
from fgrpo.jobs.targets import Sides
from fgrpo.tasks.registry import TASKS
from fgrpo_cli.output import Format
from fgrpo_cli.output.console import ConsoleReporter, literal, say
from fgrpo_cli.output.tables import print_json, print_rows

if TYPE_CHECKING:
    from fgrpo.analysis.drift import Scorer

ANSWERS_SHOWN, _EXCERPT = 12, 36
Row = dict[str, Any]


class ShownResponses(NamedTuple):
    """Which responses to show."""

    limit: int
    rarest: bool
    score: bool


def print_problems(sides: Sides, only_forgotten: bool, form: Format) -> None:
    start, run = sides.by_role["start"], sides.by_role["run"]
    if only_forgotten and start == run:
        raise InputError("--forgotten needs a trained run, to set against its start model.")
    counts = inspection.correct_counts(sides.by_role)
    lost = inspection.forgotten(counts)
    rows = (lost if only_forgotten else counts).to_dicts()
    if form is Format.JSON:
        print_rows(rows, form)
        return
    if rows:
        _write(f"{sides.data}: correct samples of n")
        # A task that is drawn, as a maze is, has no words to tell its problems apart.
        asked = {p.problem_id: _excerpt(p.text) for p in _problems(sides) if not TASKS[p.task].draw}
        rows = [row | {"problem": asked.get(row["problem_id"])} for row in rows] if asked else rows
        print_rows(_named(rows, sides), form)
    if start != run:
        _write(
            f"{start.name} solves {(counts['start'] > 0).sum():,} of {len(counts):,} problems. "
            f"{_title(run)} has lost {len(lost):,} of those."
        )
    if rows and only_forgotten:
        _write("p is the chance of such counts if the two models solve the problem equally often.")
    if rows:
        say("--problem ID shows one of them.")


def print_problem(sides: Sides, problem_id: str, choice: ShownResponses, form: Format) -> None:
    problem = _problem(sides, problem_id)
    problem_id = problem.problem_id
    found = {role: inspection.responses(side, problem_id) for role, side in sides.by_role.items()}
    answers = inspection.answers(found).to_dicts()
    rows = list(_shown(sides, found, problem, choice))
    if form is Format.JSON:
        head = {"problem_id": problem_id, "prompt": problem.prompt, "gold": problem.answer}
        print_json(**head, answers=answers, rows=rows)
        return
    _write(f"Problem {problem_id} of {sides.data}\n")
    if draw := TASKS[problem.task].draw:
        _write(f"{draw(problem.text, problem.answer)}\n{TASKS[problem.task].legend}")
    else:
        _write(problem.text)
    if problem.answer:
        _write(f"\nGold: {problem.answer}")
    shown = [row | {"answer": row["answer"] or "(none)"} for row in answers[:ANSWERS_SHOWN]]
    if not any(row["answer"] for row in answers):  # a reward function names no answer
        shown = [{key: row[key] for key in row if key != "answer"} for row in shown]
    _write("\nSamples")
    print_rows(_named(shown, sides), form)
    if len(answers) > len(shown):
        _write(f"{len(answers) - len(shown):,} rarer answers are in --format json.")
    for row in rows:
        _write(f"\n== {row['run']}, sample {row['sample']}: {_facts(row)}")
        # Indented, so that no response can pass for one of these headings.
        drawing = [draw(problem.text, row["text"])] if draw else []
        for line in "\n".join([row["text"], *drawing]).splitlines():
            _write(f"   {line}")
        for line in _grading(row):
            _write(line)


def _problems(sides: Sides) -> list[Problem]:
    folder = sides.root / layout.problems(sides.data)
    return read_problems(folder / PROMPTS, folder / GOLDS)


def _excerpt(text: str) -> str:
    """The end, since a template often begins every problem alike."""
    words = " ".join(text.split())
    return words if len(words) <= _EXCERPT else f"...{words[-_EXCERPT:]}"


def _problem(sides: Sides, start: str) -> Problem:
    """Finds a problem by its id, or by a beginning that no other id has."""
    found = [problem for problem in _problems(sides) if problem.problem_id.startswith(start)]
    if len(found := [p for p in found if p.problem_id == start] or found) == 1:
        return found[0]
    cause = f"{len(found):,} problems that begin with" if found else "no problem"
    raise InputError(f"{sides.data} has {cause} {start!r}. Leave --problem out for a list.")


def _shown(
    sides: Sides, found: dict[str, pl.DataFrame], problem: Problem, choice: ShownResponses
) -> Iterator[Row]:
    @lru_cache(maxsize=1)
    def scorer(weights: Path) -> "Scorer":
        """Loads a start model only when there is something to score."""
        from fgrpo.analysis.drift import Scorer
        from fgrpo.model.source import locate

        folder = locate(weights, sides.root)
        return Scorer(folder, [problem], sides.runtime, ConsoleReporter("inspect"))

    for role in [role for role in found if role != "start"]:
        side, is_correct = sides.by_role[role], pl.col("verdict") == "correct"
        table = found[role].with_columns(start_nll=pl.lit(None, pl.Float64))
        correct, others = table.filter(is_correct), table.filter(~is_correct)
        if choice.score and correct["token_ids"].list.len().sum():  # a chat server sends none
            correct = correct if choice.rarest else correct.head(choice.limit)
            correct = correct.with_columns(start_nll=scorer(side.start_weights).nll(correct))
            if choice.rarest:
                correct = correct.sort("start_nll", descending=True, maintain_order=True)
        columns = ("sample", "verdict", "reward", "answer", "count", "tokens", "start_nll", "text")
        for part in (correct, others):
            for row in part.head(choice.limit).to_dicts():
                said = question_of(problem.prompt), row["text"]
                yield {"run": side.name, "seed": side.seed} | {
                    **{name: row[name] for name in columns},
                    "error": row["extracted"] if row["status"] == "error" else None,
                    "details": json.loads(row.get(DETAILS) or "{}"),
                    "printed": printed_for(said, side.log) if side.log else [],
                }


def _grading(row: Row) -> Iterator[str]:
    """What a user's reward has said of a response, beyond right or wrong."""
    if row["details"] or row["reward"] not in (0, 1):
        more = (f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in row["details"].items())
        yield f"-- Reward {', '.join([format(row['reward'], 'g'), *more])}"
    if row["error"]:
        yield f"-- Error: {' '.join(row['error'].splitlines())}"
    yield from (f"-- Printed: {line}" for line in row["printed"])


def _facts(row: Row) -> str:
    facts = f"{row['verdict']}, {row['tokens']:,} tokens, sampled {row['count']:,}×"
    if (nll := row["start_nll"]) is None:
        return facts
    chance = Decimal(-nll * row["tokens"]).exp()  # a float would round a long response's to 0
    return f"{facts}\n   Under the start model: probability {chance:.3g}, NLL {nll:.3f} a token"


def _named(rows: list[Row], sides: Sides) -> list[Row]:
    """Columns take the names of their runs."""
    names = {role: _title(side) for role, side in sides.by_role.items()}
    return [{names.get(key, key): value for key, value in row.items()} for row in rows]


def _title(side: inspection.StoredSamples) -> str:
    return side.name if side.seed is None else f"{side.name} (seed {side.seed})"


def _write(text: str) -> None:
    print(literal(text))
