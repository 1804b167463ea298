"""The drift stage: how far training has raised the NLL of the start model's rare solutions."""

import numpy as np

from fgrpo.analysis.likelihood import Scorer
from fgrpo.analysis.rare import RARE
from fgrpo.files import to_json, write_text
from fgrpo.formats.problems import read_prompts, read_table
from fgrpo.jobs.specs import DriftSpec
from fgrpo.jobs.specs.job import Details, Job
from fgrpo.model.source import locate


def run(spec: DriftSpec, job: Job) -> Details:
    rare = read_table(job.input("rare") / RARE)
    asked = set(rare["problem_id"])
    figures: dict[str, float | None] = dict.fromkeys(("drift", "start_nll", "nll"))
    details: Details = {}
    if asked:
        problems = [p for p in read_prompts(job.input("prompts")) if p.problem_id in asked]
        scorer = Scorer(locate(job.input("weights"), job.root), problems, job.runtime, job.report)
        before, after = float(np.mean(rare["nll"].to_numpy())), float(scorer.nll(rare).mean())
        figures = {"drift": after - before, "start_nll": before, "nll": after}
        details = scorer.lm.describe()
    else:
        job.report.note(f"The start model solved nothing in {spec.data}, so there is no drift.")
    sizes = {"rare": len(rare), "distinct": rare.n_unique(["problem_id", "text"])}
    metrics = {"data": spec.data} | figures | sizes | {"problems": len(asked)}
    write_text(job.output("metrics"), to_json(metrics))
    return details
