"""A comparison as Markdown, LaTeX or CSV, in which users' text stays text."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from fgrpo.compare.build import Comparison
from fgrpo.compare.forgetting_tables import detail_tables, solved_table
from fgrpo.compare.tables import (
    Cell,
    Table,
    method_notes,
    paper_table,
    question_tables,
    size_table,
)
from fgrpo.compare.wording import QUESTIONS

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
}
_FITS_A_PAGE = 5


def all_tables(comparison: Comparison, details: bool) -> Iterator[Table]:
    """What follows the paper's table."""
    *others, last = question_tables(comparison)
    yield from others
    yield last._replace(notes=[*last.notes, *method_notes(comparison)])
    yield solved_table(comparison)
    for entry in comparison["forgetting"] if details else []:
        yield from detail_tables(entry)
    yield size_table(comparison)


def markdown(comparison: Comparison, details: bool = False) -> str:
    blocks = []
    for table in (paper_table(comparison), *all_tables(comparison, details)):
        rule = [":--" if i < table.labels else "--:" for i in range(len(table.header))]
        lines = [list(map(_markdown, table.header)), rule] + [
            [_marked(cell, _markdown, "**{}**", "<ins>{}</ins>") for cell in line]
            for section in table.sections
            for line in section
        ]
        grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        # A note may begin with a name such as `1.` or `-`, which would start a list.
        notes = (re.sub(r"^(\d*)([-+.)])", r"\1\\\2", _markdown(note)) for note in table.notes)
        blocks += [f"### {_markdown(table.title)}", grid, *notes]
    return "\n\n".join(blocks) + "\n"


def latex(comparison: Comparison) -> str:
    table = paper_table(comparison)
    wide = len(table.header) > _FITS_A_PAGE
    lines = [
        rf"% \usepackage{{booktabs{',graphicx' if wide else ''}}}",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{_latex(' '.join([f'{table.title}.', *table.notes]))}}}",
        *[r"\resizebox{\linewidth}{!}{%"] * wide,
        rf"\begin{{tabular}}{{l{'c' * (len(table.header) - 1)}}}",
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


def flat_csv(comparison: Comparison) -> str:
    """The JSON's rows, with three columns for each test."""
    plain = ("run", "against", "benchmark", "k", "baseline", "value", "delta")
    parts = ("p", "low", "high", *["p_uncorrected"] * comparison["holm"])
    return to_csv(
        [
            {key: row[key] for key in plain}
            | {f"{t}_{part}": row[t] and row[t][part] for t in QUESTIONS for part in parts}
            | {"disagreement": row["disagreement"]}
            for row in comparison["rows"]
        ]
    )


def to_csv(rows: Sequence[Mapping[str, object]]) -> str:
    text = io.StringIO()
    lines: Iterable[Iterable[object]] = (rows[0], *(map(_csv, row.values()) for row in rows))
    csv.writer(text, lineterminator="\n").writerows(lines)
    return text.getvalue()


def printable(text: str) -> str:
    """On one line, with control characters spelt out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in " ".join(text.split()))


def _marked(cell: Cell, escape: Callable[[str], str], bold: str, underline: str) -> str:
    parts = []
    for span in cell:
        text = span.text if span.text == " / " else escape(span.text)
        text = bold.format(text) if span.bold else text
        parts.append(underline.format(text) if span.underline else text)
    return "".join(parts)


def _markdown(text: str) -> str:
    # An underscore inside a word is no markup, and neither is a bracket around two numbers.
    markup = r"[\\`*<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|\[(?![-+][\d.]+, [-+][\d.]+\]$)|:(?=//)"
    return re.sub(markup, r"\\\g<0>", printable(text))


def _latex(text: str) -> str:
    return "".join(_LATEX.get(c, c) for c in printable(text)).replace("--", "-{}-")


def _csv(value: object) -> object:
    """A spreadsheet would run text that begins like a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
