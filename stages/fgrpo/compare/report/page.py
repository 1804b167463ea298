"""Writing the report's folder."""

import base64
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure

from fgrpo.compare import render
from fgrpo.compare.build import Compared
from fgrpo.compare.forgetting_tables import detail_tables, shown_forgetting, solved_table
from fgrpo.compare.question_tables import band_tables, method_notes, question_tables, size_table
from fgrpo.compare.report.curves import Point, curves
from fgrpo.compare.report.dynamics import EMA, dynamics_figure
from fgrpo.compare.report.panels import grouped_runs
from fgrpo.compare.report.plots import curve_figure, difficulty_figure
from fgrpo.compare.report.responses import examples
from fgrpo.compare.report.trends import frontier_figure, step_figure, sweep_figures
from fgrpo.compare.score_tables import matched_tables, paper_table, run_tables, vote_tables
from fgrpo.compare.tables import columns_of, groups_of, headlines
from fgrpo.compare.wording import QUESTIONS, TEST_NAMES, level
from fgrpo.files import to_json, write_text
from fgrpo.formats.figures import paper_style, save

_MOST_PROBLEMS = 50


def write_report(compared: Compared, folder: Path) -> None:
    comparison, points = compared.comparison, list(curves(compared))
    images = defaultdict(list)
    with paper_style():
        for kind, name, figure in _figures(compared, points):
            if figure:
                save(figure, folder / "figures" / name)
                png = base64.b64encode((folder / "figures" / f"{name}.png").read_bytes()).decode()
                images[kind].append({"name": name, "png": png, "inches": figure.get_figwidth()})
    texts = {
        "report.html": _page(compared, images),
        "comparison.json": to_json(comparison),
        "comparison.csv": render.flat_csv(comparison),
        "comparison.md": render.markdown(comparison),
        "comparison.tex": render.latex(comparison),
        "curves.csv": render.to_csv([point._asdict() for point in points]),
    }
    for name, text in texts.items():
        write_text(folder / name, text)


def _figures(
    compared: Compared, points: Sequence[Point]
) -> Iterator[tuple[str, str, Figure | None]]:
    """Each with its kind, and the name of its file."""
    comparison, study = compared
    yield "frontier", "frontier", frontier_figure(comparison)
    for setting, figure in sweep_figures(comparison):
        yield "sweep", f"sweep_{setting}", figure
    yield "by_step", "by_step", step_figure(comparison)
    for baseline, runs in groups_of(comparison).items():
        suffix = _number(baseline, groups_of(comparison))
        groups = grouped_runs(comparison, [baseline, *runs], baseline)
        names = headlines(comparison) if len(groups) > 1 else list(columns_of(comparison))
        yield "pass_at_k", f"pass_at_k{suffix}", curve_figure(points, names, groups)
        if runs:
            yield "change", f"change{suffix}", curve_figure(points, names, groups, baseline)
        yield "dynamics", f"dynamics{suffix}", dynamics_figure(study.records, groups)
    forgetting = defaultdict(list)
    for entry in shown_forgetting(comparison):
        forgetting[entry["against"]].append(entry)
    for before, entries in forgetting.items():
        runs = list(dict.fromkeys(entry["run"] for entry in entries))
        figure = difficulty_figure(entries, grouped_runs(comparison, runs), before)
        yield "difficulty", f"difficulty{_number(before, forgetting)}", figure


def _number(baseline: str, baselines: Collection[str]) -> str:
    """Files are told apart by number, since a baseline's name may be a path."""
    return f"-{list(baselines).index(baseline) + 1}" if len(baselines) > 1 else ""


def _page(compared: Compared, images: Mapping[str, object]) -> str:
    comparison = compared.comparison
    options = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = options.from_string((files(__package__) / "report.html").read_text("utf-8"))
    return template.render(
        comparison=comparison,
        groups=groups_of(comparison),
        images=images,
        level=level(comparison["alpha"]),
        paper=paper_table(comparison, spread=True),
        matched=matched_tables(comparison),
        bands=band_tables(comparison),
        votes=vote_tables(comparison),
        runs=list(run_tables(comparison)),
        examples=list(examples(compared.study)),
        tests={question: TEST_NAMES[test] for test, question in QUESTIONS.items()},
        questions=question_tables(comparison),
        notes=method_notes(comparison),
        solved=solved_table(comparison),
        details=[(e, detail_tables(e, _MOST_PROBLEMS)) for e in shown_forgetting(comparison)],
        sizes=size_table(comparison),
        ema=EMA,
    )
