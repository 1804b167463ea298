"""Writing the report's folder."""

import base64
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure

from fgrpo.compare.load.study import Evaluation, Study
from fgrpo.compare.record import ComparisonRecord, WithinTurns
from fgrpo.compare.report import render
from fgrpo.compare.report.change_tables import (
    band_tables,
    detail_tables,
    method_notes,
    question_tables,
    size_table,
    solved_table,
)
from fgrpo.compare.report.dynamics import EMA, SHORT_RUN, dynamics_figure
from fgrpo.compare.report.names import shown, shown_name
from fgrpo.compare.report.panels import grouped_runs
from fgrpo.compare.report.plots import curve_figure, difficulty_figure
from fgrpo.compare.report.score_tables import matched_tables, paper_table, run_tables, vote_tables
from fgrpo.compare.report.tables import (
    QUESTIONS,
    TEST_NAMES,
    level,
)
from fgrpo.compare.report.trends import frontier_figure, step_figure, sweep_figures, turns_figure
from fgrpo.compare.testing.curves import CurvePoint, curves
from fgrpo.files import to_json, write_text
from fgrpo.formats.figures import paper_style, save
from fgrpo.formats.graded import VERDICT, scan_graded
from fgrpo.formats.problems import PROMPTS, read_prompts

_MOST_PROBLEMS = 50
_LONGEST_TEXT = 1500


def write_report(study: Study, comparison: ComparisonRecord, folder: Path) -> None:
    points = [point for part in study.by_turns for point in curves(part, comparison.bands)]
    display, images = shown(comparison), defaultdict(list)
    named = [_shown_point(point, comparison.names) for point in points]
    with paper_style():
        for kind, name, figure in _figures(study, display, named):
            if figure:
                save(figure, folder / "figures" / name)
                png = base64.b64encode((folder / "figures" / f"{name}.png").read_bytes()).decode()
                images[kind].append({"name": name, "png": png, "inches": figure.get_figwidth()})
    texts = {
        "report.html": _page(study, display, images),
        "comparison.json": to_json(comparison.as_dict()),
        "comparison.csv": render.flat_csv(comparison),
        "comparison.md": render.markdown(comparison),
        "comparison.tex": render.latex(comparison),
        "curves.csv": render.to_csv(list(map(_curve_row, points))),
    }
    for name, text in texts.items():
        write_text(folder / name, text)


def _curve_row(point: CurvePoint) -> dict[str, object]:
    return {key: value for key, value in point._asdict().items() if key != "turns" or value}


def _shown_point(point: CurvePoint, names: Mapping[str, str]) -> CurvePoint:
    benchmark, run, against = (shown_name(name, names) for name in point[:3])
    benchmark += WithinTurns(turns=point.turns).turns_label
    return point._replace(benchmark=benchmark, run=run, against=against)


def _figures(
    study: Study, comparison: ComparisonRecord, points: Sequence[CurvePoint]
) -> Iterator[tuple[str, str, Figure | None]]:
    """Each figure with its kind, and the name of its file."""
    yield "frontier", "frontier", frontier_figure(comparison)
    for setting, figure in sweep_figures(comparison):
        yield "sweep", f"sweep_{setting}", figure
    yield "by_step", "by_step", step_figure(comparison)
    records = {shown_name(run, comparison.names): own for run, own in study.records.items()}
    for baseline, runs in comparison.groups.items():
        suffix = _number(baseline, comparison.groups)
        groups = grouped_runs(comparison, [baseline, *runs], baseline)
        names = comparison.headlines if len(groups) > 1 else list(comparison.columns)
        yield "pass_at_k", f"pass_at_k{suffix}", curve_figure(points, names, groups)
        yield "by_turns", f"by_turns{suffix}", turns_figure(comparison, groups)
        if runs:
            yield "change", f"change{suffix}", curve_figure(points, names, groups, baseline)
        for kind, by_tokens in (("dynamics", False), ("by_tokens", True)):
            yield kind, f"{kind}{suffix}", dynamics_figure(comparison, records, groups, by_tokens)
    forgetting = defaultdict(list)
    for entry in comparison.shown_forgetting:
        forgetting[entry.against].append(entry)
    for before, entries in forgetting.items():
        runs = list(dict.fromkeys(entry.run for entry in entries))
        figure = difficulty_figure(entries, grouped_runs(comparison, runs), before)
        yield "difficulty", f"difficulty{_number(before, forgetting)}", figure


def _number(baseline: str, baselines: Collection[str]) -> str:
    """Files are told apart by number, since a baseline's name may be a path."""
    return f"-{list(baselines).index(baseline) + 1}" if len(baselines) > 1 else ""


def _page(study: Study, comparison: ComparisonRecord, images: Mapping[str, object]) -> str:
    options = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = options.from_string((files(__package__) / "report.html").read_text("utf-8"))
    return template.render(
        comparison=comparison,
        groups=comparison.groups,
        images=images,
        level=level(comparison.alpha),
        paper=paper_table(comparison, spread=True),
        matched=matched_tables(comparison),
        bands=band_tables(comparison),
        votes=vote_tables(comparison),
        runs=list(run_tables(comparison)),
        examples=list(examples(study)),
        tests={question: TEST_NAMES[test] for test, question in QUESTIONS.items()},
        questions=question_tables(comparison),
        notes=method_notes(comparison),
        solved=solved_table(comparison),
        details=[(e, detail_tables(e, _MOST_PROBLEMS)) for e in comparison.shown_forgetting],
        sizes=size_table(comparison),
        ema=EMA,
        short_run=SHORT_RUN,
    )


class Response(NamedTuple):
    run: str
    rate: float
    """The run's pass@1 on this problem."""
    verdict: str
    text: str


class Example(NamedTuple):
    benchmark: str
    problem_id: str
    prompt: str
    responses: list[Response]


def examples(study: Study) -> Iterator[Example]:
    """The problems on which the runs differ most, with each run's first sample."""
    names = study.settings.names
    for b in study.benchmarks:
        stored: dict[str, Evaluation] = {}
        for run in study.tested:
            own = next((e for e in study.records[run].evaluations if e.benchmark == b.name), None)
            # Samples are large, and may have been left out of a `dvc pull`.
            if own and own.rollouts.exists() and (own.problems / PROMPTS).exists():
                stored[run] = own
        if not stored:
            continue
        rates = {run: b.by_problem(run, 1) for run in stored}
        order = np.argsort(-np.ptp(list(rates.values()), axis=0), kind="stable")
        chosen = {b.problems[i].problem_id: i for i in order[: max(1, 3 // len(study.benchmarks))]}
        prompts = read_prompts(next(iter(stored.values())).problems / PROMPTS)
        texts = {prompt.problem_id: prompt.text for prompt in prompts}
        first = {run: _first_samples(stored[run], list(chosen)) for run in stored}
        for problem, i in chosen.items():
            responses = [
                Response(shown_name(run, names), rates[run][i], *first[run][problem])
                for run in stored
            ]
            yield Example(shown_name(b.name, names), problem, _shortened(texts[problem]), responses)


def _first_samples(evaluation: Evaluation, problems: list[str]) -> dict[str, tuple[str, str]]:
    graded = scan_graded(evaluation.rollouts, evaluation.graded)
    first = graded.filter(pl.col("problem_id").is_in(problems), sample=0)
    rows = first.select("problem_id", "text", verdict=VERDICT).collect().rows()
    return {problem: (verdict, _shortened(text)) for problem, text, verdict in rows}


def _shortened(text: str) -> str:
    """A long text without its middle, since the answer is at the end."""
    half, left_out = _LONGEST_TEXT // 2, len(text) - _LONGEST_TEXT
    return f"{text[:half]}\n[{left_out:,} characters]\n{text[-half:]}" if left_out > 0 else text
