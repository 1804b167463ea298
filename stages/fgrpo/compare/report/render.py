"""A comparison as Markdown, LaTeX or CSV, in which users' text stays text."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain

from fgrpo.compare.record import TESTS, ComparisonRecord
from fgrpo.compare.report.change_tables import (
    band_tables,
    detail_tables,
    method_notes,
    question_tables,
    size_table,
    solved_table,
)
from fgrpo.compare.report.names import shown
from fgrpo.compare.report.score_tables import matched_tables, paper_table, run_tables, vote_tables
from fgrpo.compare.report.tables import Cell, Table
from fgrpo.formats.counts import FAILURES

_LATEX = {c: f"\\{c}" for c in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a row's end or a rule, LaTeX would take these for an argument.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "γ": r"$\gamma$",
    "±": r"$\pm$",
}
_FITS_A_PAGE = 5
_PLAIN = ("run", "against", "benchmark", "k", "baseline", "value", "delta")


def all_tables(comparison: ComparisonRecord, details: bool) -> Iterator[Table]:
    yield paper_table(comparison)
    yield from matched_tables(comparison)
    if comparison.pairs:
        *others, last = question_tables(comparison)
        yield from others
        yield last._replace(notes=[*last.notes, *method_notes(comparison)])
        yield from band_tables(comparison)
        yield solved_table(comparison)
    for entry in comparison.shown_forgetting if details else []:
        yield from detail_tables(entry)
    yield from vote_tables(comparison)
    yield from run_tables(comparison)
    yield size_table(comparison)


def markdown(comparison: ComparisonRecord, details: bool = False) -> str:
    blocks = []
    for table in all_tables(shown(comparison), details):
        rule = [":--" if i < table.labels else "--:" for i in range(len(table.header))]
        lines = [list(map(_markdown, table.header)), rule] + [
            [_marked(cell, _markdown, "**{}**", "<ins>{}</ins>") for cell in line]
            for line in chain(*table.sections)
        ]
        grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        # A note may begin with a name such as `1.` or `-`, which would start a list.
        texts = map(_markdown, [*table.notes, *table.warnings])
        notes = (re.sub(r"^(\d*)([-+.)])", r"\1\\\2", text) for text in texts)
        blocks += [f"### {_markdown(table.title)}", grid, *notes]
    return "\n\n".join(blocks) + "\n"


def latex(comparison: ComparisonRecord) -> str:
    comparison = shown(comparison)
    scores = _latex_table(paper_table(comparison, spread=True), "pass-at-k")
    return "\n".join([scores, *(_latex_table(t, "matched") for t in matched_tables(comparison))])


def _latex_table(table: Table, label: str) -> str:
    wide = len(table.header) > _FITS_A_PAGE
    caption = " ".join([f"{table.title}.", *table.notes, *table.warnings])
    lines = [
        rf"% \usepackage{{booktabs{',graphicx' if wide else ''}}}",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{_latex(caption)}}}",
        rf"\label{{tab:{label}}}",
        *[r"\resizebox{\linewidth}{!}{%"] * wide,
        rf"\begin{{tabular}}{{{('l' * table.labels).ljust(len(table.header), 'c')}}}",
        r"\toprule",
        " & ".join(map(_latex, table.header)) + r" \\",
    ]
    for section in table.sections:
        lines.append(r"\midrule")
        for line in section:
            marked = (_marked(cell, _latex, r"\textbf{{{}}}", r"\underline{{{}}}") for cell in line)
            lines.append(" & ".join(marked) + r" \\")
    lines += [r"\bottomrule", r"\end{tabular}" + "}" * wide, r"\end{table}"]
    return "\n".join(lines) + "\n"


def flat_csv(comparison: ComparisonRecord) -> str:
    return to_csv(rows) if (rows := flat_rows(comparison)) else ",".join(_PLAIN) + "\n"


def flat_rows(comparison: ComparisonRecord) -> list[dict[str, object]]:
    """The JSON's rows, with three columns for each test and one for each setting that differs."""
    parts = ("p", "low", "high", *["p_uncorrected"] * comparison.holm)
    beside = [prefix + key for prefix in ("", "baseline_") for key in ("sd", *FAILURES)]
    settings = dict.fromkeys(name for run in comparison.runs.values() for name in run.settings)
    return [
        {key: getattr(row, key) for key in _PLAIN}
        | ({"turns": row.turns} if row.turns else {})
        | {f"{t}_{part}": getattr(row.tests.get(t), part, None) for t in TESTS for part in parts}
        | {key: getattr(row, key) for key in ("disagreement", "significant", *beside)}
        | {f"setting_{name}": row.settings.get(name) for name in settings}
        | {f"baseline_setting_{name}": row.baseline_settings.get(name) for name in settings}
        | {"warnings": " ".join(comparison.warnings)}
        | ({"correction": comparison.correction} if comparison.correction else {})
        for row in comparison.rows
    ]


def to_csv(rows: Sequence[Mapping[str, object]]) -> str:
    text = io.StringIO()
    lines: Iterable[Iterable[object]] = (rows[0], *(map(_csv, row.values()) for row in rows))
    csv.writer(text, lineterminator="\n").writerows(lines)
    return text.getvalue()


def printable(text: str) -> str:
    """The text on one line, with control characters spelt out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in " ".join(text.split()))


def _marked(cell: Cell, escape: Callable[[str], str], bold: str, underline: str) -> str:
    parts = []
    for span in cell:
        text = span.text if span.text == " / " else escape(span.text)
        text = bold.format(text) if span.bold else text
        parts.append(underline.format(text) if span.underline else text)
        parts += [f" {escape('±')} {span.spread}"] * bool(span.spread)
    return "".join(parts)


def _markdown(text: str) -> str:
    # An underscore inside a word is no markup, and neither is a bracket around two numbers.
    markup = r"[\\`*<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|\[(?![-+][\d.]+, [-+][\d.]+\]$)|:(?=//)"
    return re.sub(markup, r"\\\g<0>", printable(text))


def _latex(text: str) -> str:
    return "".join(_LATEX.get(c, c) for c in printable(text)).replace("--", "-{}-")


def _csv(value: object) -> object:
    """A spreadsheet would run text that begins like a formula."""
    if value is None or isinstance(value, int | float):
        return value
    text = printable(str(value))
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
