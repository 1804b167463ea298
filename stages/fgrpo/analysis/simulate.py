"""The simulate stage: a sweep of the categorical experiment, its tables and its figure."""

from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from fgrpo.config.theory import Simulation
from fgrpo.files import atomic, write_text
from fgrpo.formats.problems import read_table
from fgrpo.jobs.specs import SimulateSpec
from fgrpo.jobs.specs.job import Details, Job
from fgrpo.progress import Reporter
from fgrpo.theory.categorical import simulate

CURVES, FINAL, FIGURE = "curves.parquet", "final.csv", "simulation"


def run(spec: SimulateSpec, job: Job) -> Details:
    write_results(sweep(spec.simulation, job.report, job.scratch), job.output("simulation"))
    return {}


def sweep(settings: Simulation, report: Reporter, scratch: Path | None = None) -> pl.DataFrame:
    """A row for each step of each configuration. Finished ones are kept in `scratch`."""
    every = list(product(sorted(settings.group_size), settings.gamma, range(settings.seeds)))
    curves = []
    report.progress(0, len(every), {})
    for number, (size, gamma, seed) in enumerate(every):
        path = scratch and scratch / f"{number}.parquet"
        if path and path.exists():
            curve = read_table(path)
        else:
            q_pos, m_ret = simulate(settings, size, gamma, seed).T
            labels = {"group_size": size, "gamma": gamma, "seed": seed}
            step = np.arange(len(q_pos))
            curve = pl.DataFrame(labels | {"step": step, "q_pos": q_pos, "m_ret": m_ret})
            if path:
                with atomic(path) as partial:
                    curve.write_parquet(partial)
        curves.append(curve)
        report.progress(number + 1, len(every), {})
    return pl.concat(curves, rechunk=True)


def last_step(curves: pl.DataFrame) -> pl.DataFrame:
    return curves.filter(pl.col("step") == pl.col("step").max()).drop("step")


def summary(curves: pl.DataFrame) -> pl.DataFrame:
    """Where each configuration ends, averaged over seeds."""
    by_setting = last_step(curves).group_by("group_size", "gamma", maintain_order=True)
    return by_setting.agg(pl.mean("q_pos", "m_ret"))


def write_results(curves: pl.DataFrame, folder: Path) -> None:
    from fgrpo.theory.plots import plot_simulation  # matplotlib is slow to load

    with atomic(folder / CURVES) as partial:
        curves.write_parquet(partial)
    write_text(folder / FINAL, last_step(curves).write_csv())
    plot_simulation(curves, last_step(curves), folder / FIGURE)
