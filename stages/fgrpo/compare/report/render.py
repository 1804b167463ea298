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
from fgrpo.compare.report.tables import Cell, Table, cells, columns_of, split
from fgrpo.formats.counts import FAILURES

_GREEK = "alpha beta gamma delta epsilon lambda mu sigma tau"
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
    **{letter: f"$\\{name}$" for letter, name in zip("αβγδελμστ", _GREEK.split(), strict=True)},
    "±": r"$\pm$",
}
_PAGE_WIDTH, _PAGE_LINES = 345, 40
"""The text width of LaTeX's article class in points, and the rows that fit below a caption."""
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
            [_marked(cell, _markdown, "**{}**", "<ins>{}</ins>", " ± {}") for cell in line]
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
    layouts = (paper_table(comparison, spread=True, turned=turned) for turned in (False, True))
    scores = _latex_table(min(layouts, key=lambda table: len(_blocks(table))), "pass-at-k")
    return "\n".join([scores, *(_latex_table(t, "matched") for t in matched_tables(comparison))])


def _latex_table(table: Table, label: str) -> str:
    """A table that is wider than a page is set in blocks, one below another, at one font size."""
    blocks = _blocks(table)
    on_a_page = max(1, _PAGE_LINES // (2 + sum(map(len, table.sections))))
    caption = _latex(" ".join([f"{table.title}.", *table.notes]))
    lines = [r"% \usepackage{booktabs,graphicx}", *(f"% {printable(w)}" for w in table.warnings)]
    for first in range(0, len(blocks), on_a_page):
        lines += [r"\begin{table}", r"\centering"]
        if first:
            lines.append(rf"\caption{{Table~\ref{{tab:{label}}}, continued.}}")
        else:
            lines += [rf"\caption{{{caption}}}", rf"\label{{tab:{label}}}"]
        lines.append(r"\small\setlength{\tabcolsep}{4pt}")
        for block in blocks[first : first + on_a_page]:
            lines += [r"\par\medskip", *_tabular(block)]
        lines.append(r"\end{table}")
    return "\n".join(lines) + "\n"


def _blocks(table: Table) -> list[Table]:
    return list(split(table, _latex_widths(table), _PAGE_WIDTH))


def _tabular(table: Table) -> Iterator[str]:
    if too_wide := sum(_latex_widths(table)) > _PAGE_WIDTH:  # even with one column of scores
        yield r"\resizebox{\linewidth}{!}{%"
    yield rf"\begin{{tabular}}{{{('l' * table.labels).ljust(len(table.header), 'c')}}}"
    yield r"\toprule"
    yield " & ".join(map(_latex, table.header)) + r" \\"
    marks = r"\textbf{{{}}}", r"\underline{{{}}}", r"{{\scriptsize$\pm${}}}"
    for section in table.sections:
        yield r"\midrule"
        for line in section:
            yield " & ".join(_marked(cell, _latex, *marks) for cell in line) + r" \\"
    yield r"\bottomrule"
    yield r"\end{tabular}" + "}" * too_wide


def _latex_widths(table: Table) -> list[float]:
    """Roughly each column's width in points, with its margins."""

    def width(cell: Cell) -> float:
        text = sum(3 if c in " .,il" else 7 if c.isupper() else 4.9 for s in cell for c in s.text)
        return text + sum(5 + 3.7 * len(span.spread) for span in cell if span.spread)

    return [8 + max(map(width, (*cells(name), *column))) for name, column in columns_of(table)]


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


def _marked(cell: Cell, escape: Callable[[str], str], bold: str, underline: str, sd: str) -> str:
    parts = []
    for span in cell:
        text = span.text if span.text == " / " else escape(span.text)
        text = bold.format(text) if span.bold else text
        parts.append(underline.format(text) if span.underline else text)
        parts += [sd.format(span.spread)] * bool(span.spread)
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
