"""Writing the report's folder."""

import base64
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure

from fgrpo.compare import render
from fgrpo.compare.build import Compared, Comparison
from fgrpo.compare.forgetting_tables import detail_tables, solved_table
from fgrpo.compare.report.curves import Point, curves
from fgrpo.compare.report.dynamics import EMA, dynamics_figure
from fgrpo.compare.report.panels import styles_of
from fgrpo.compare.report.plots import curve_figure, difficulty_figure
from fgrpo.compare.tables import (
    groups_of,
    method_notes,
    paper_table,
    question_tables,
    size_table,
)
from fgrpo.compare.wording import QUESTIONS, TEST_NAMES
from fgrpo.files import to_json, write_text
from fgrpo.formats.figures import paper_style, save

Steps = Mapping[str, Sequence[Path]]
"""Each trained run's tables of per-step metrics."""

_MOST_PROBLEMS = 50


def write_report(compared: Compared, steps: Steps, folder: Path) -> None:
    comparison, points = compared.comparison, list(curves(compared))
    groups = groups_of(comparison)
    images = defaultdict(list)
    with paper_style():
        for number, (baseline, runs) in enumerate(groups.items(), 1):
            for kind, figure in _figures(comparison, points, steps, baseline, runs):
                # Numbered, since a baseline's name may be a path.
                name = f"{kind}-{number}" if len(groups) > 1 else kind
                save(figure, folder / "figures" / name)
                png = base64.b64encode((folder / "figures" / f"{name}.png").read_bytes()).decode()
                images[kind].append({"name": name, "png": png, "inches": figure.get_figwidth()})
    texts = {
        "report.html": _page(comparison, images),
        "comparison.json": to_json(comparison),
        "comparison.csv": render.flat_csv(comparison),
        "comparison.md": render.markdown(comparison),
        "comparison.tex": render.latex(comparison),
        "curves.csv": render.to_csv([point._asdict() for point in points]),
    }
    for name, text in texts.items():
        write_text(folder / name, text)


def _figures(
    comparison: Comparison, points: Sequence[Point], steps: Steps, baseline: str, runs: list[str]
) -> Iterator[tuple[str, Figure]]:
    styles = styles_of(baseline, runs)
    yield "pass_at_k", curve_figure(points, styles)
    yield "change", curve_figure(points, styles, baseline)
    entries = [entry for entry in comparison["forgetting"] if entry["against"] == baseline]
    yield "difficulty", difficulty_figure(entries, styles)
    if figure := dynamics_figure(steps, styles):
        yield "dynamics", figure


def _page(comparison: Comparison, images: Mapping[str, object]) -> str:
    options = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = options.from_string((files(__package__) / "report.html").read_text("utf-8"))
    return template.render(
        comparison=comparison,
        groups=groups_of(comparison),
        images=images,
        paper=paper_table(comparison),
        tests={question: TEST_NAMES[test] for test, question in QUESTIONS.items()},
        questions=question_tables(comparison),
        notes=method_notes(comparison),
        solved=solved_table(comparison),
        details=[(e, detail_tables(e, _MOST_PROBLEMS)) for e in comparison["forgetting"]],
        sizes=size_table(comparison),
        ema=EMA,
    )
