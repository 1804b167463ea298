"""Results, on stdout."""

import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fgrpo.progress import describe_figures
from fgrpo_cli.output import Format
from fgrpo_cli.output.console import literal, say

Row = Mapping[str, Any]
_PIPE_WIDTH = 1000
"""So that a row stays on one line, where grep finds it."""


def stdout() -> Console:
    return Console(highlight=False, markup=False, emoji=False)


def print_json(**fields: object) -> None:
    print(json.dumps(fields, indent=2))


def print_rows(rows: Sequence[Row], form: Format) -> None:
    if form is Format.JSON:
        print_json(rows=rows)
        return
    table = _table({name: not isinstance(value, str) for name, value in rows[0].items()})
    for row in rows:
        table.add_row(*map(_cell, row.values()))
    if not (console := stdout()).is_terminal:
        console.width = _PIPE_WIDTH
    console.print(table)


def print_status(rows: Sequence[Row], form: Format) -> None:
    """Prints a row a job. The table shows what a job is doing, why it is stale, or its cost."""

    def line(row: Row) -> Row:
        reason = row["reason"] or "; ".join(filter(None, [_cost([row]), row["note"]]))
        if row["step"] is not None:
            count = f"{row['step']:,}" + (f"/{row['total']:,}" if row["total"] else "")
            reason = f"{count}  {describe_figures(row['figures'])}".rstrip()
        return {"job": row["job"], "state": row["activity"] or row["state"], "reason": reason}

    if form is Format.JSON:
        print_rows(rows, form)
        return
    lines = [line(row) for row in rows]
    width = max(len(row["job"]) for row in lines)
    for row in lines:  # Rich would take seconds over thousands of jobs
        print(f"{row['job']:{width}}  {row['state']:11}  {literal(row['reason'])}".rstrip())
    states = Counter(row["state"] for row in lines)
    say(", ".join(f"{count:,} {state}" for state, count in states.items()))
    if cost := _cost(rows):
        say(f"The finished jobs took {cost}.")


def _cost(rows: Sequence[Row]) -> str:
    tokens, seconds = (sum(row[key] or 0 for row in rows) for key in ("tokens", "device_seconds"))
    parts = {f"{tokens:,} tokens": tokens, f"{seconds:,.1f} device-seconds": seconds}
    return ", ".join(text for text, amount in parts.items() if amount)


def print_prepared(rows: Sequence[Row], form: Format) -> None:
    def line(row: Row) -> Row:
        found = (f"{n:,} {key.replace('_', ' ')}" for key, n in list(row.items())[3:] if n)
        return {key: row[key] for key in ("data", "rows", "problems")} | {"found": ", ".join(found)}

    print_rows(rows if form is Format.JSON else [line(row) for row in rows], form)


def print_prompt(text: str) -> None:
    """A pipe gets the exact text. A terminal gets no control characters, and a mark at the end."""
    print(f"{literal(text)}▌\n" if sys.stdout.isatty() else text, end="")


def print_curves(evaluations: Iterable[tuple[Row, Any]], form: Format) -> None:
    """pass@k of each labelled table of counts, averaged over seeds. JSON keeps each seed."""
    from fgrpo.grading.tally import curve_rows

    rows = [row for label, counts in evaluations for row in curve_rows(counts, label)]
    if form is Format.JSON:
        print_rows(rows, form)
        return
    for benchmark in dict.fromkeys(row["benchmark"] for row in rows):
        values: dict[int, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for row in rows:
            if row["benchmark"] == benchmark:
                values[row["k"]][row["run"]].append(100 * row["value"])
        table = _table(dict.fromkeys(["", *values[1]], True))
        for k, by_run in values.items():
            table.add_row(f"pass@{k}", *(f"{fmean(seeds):.1f}" for seeds in by_run.values()))
        table.add_section()
        firsts = [row for row in rows if row["benchmark"] == benchmark and row["k"] == 1]
        for key in ("samples", "cut_off", "timeouts", "errors"):
            sums = (sum(row[key] for row in firsts if row["run"] == run) for run in values[1])
            table.add_row(key.replace("_", " "), *(f"{n:,}" for n in sums))
        note = " (pass@k is the mean over seeds)" if len(firsts) > len(values[1]) else ""
        stdout().print(literal(benchmark + note, "bold"), table)


def _table(numeric: Mapping[str, bool]) -> Table:
    table = Table(box=box.HORIZONTALS, pad_edge=False, collapse_padding=True)
    for name, right in numeric.items():
        table.add_column(Text(name), justify="right" if right else "left", overflow="fold")
    return table


def _cell(value: object) -> Text:
    if isinstance(value, float):
        return Text(f"{value:.3f}")
    return literal("" if value is None else str(value))
