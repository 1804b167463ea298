"""The validate stage: pass@1 of each of a run's checkpoints on one data set."""

import json
from pathlib import Path

from fgrpo import layout
from fgrpo.files import to_json, write_text
from fgrpo.formats.problems import read_problems
from fgrpo.grading.grader import Grader
from fgrpo.jobs.specs import ValidateSpec
from fgrpo.jobs.specs.job import Details, Job
from fgrpo.model.loading import load_module
from fgrpo.sampling.registry import open_sampler
from fgrpo.sampling.workload import Workload
from fgrpo.train.graded_sampler import GradedSampler


def run(spec: ValidateSpec, job: Job) -> Details:
    folders = layout.by_step(job.input("checkpoints"))
    steps, saved = list(folders), job.scratch / "scores.json"
    counted = job.scratch / "tokens.json"
    scores, tokens = job.ranks.once(lambda: (_by_step(saved), _by_step(counted)))
    problems = read_problems(job.input("prompts"), job.input("golds"))
    samples = len(steps) * len(problems) * spec.rollout.n
    fixed = (folders[steps[0]], job.runtime, job.report, spec.rollout, samples, job.root, job.ranks)
    engine = open_sampler(Workload(*fixed, reloading=True))
    with engine, Grader(spec.judging, job.runtime, job.root, spec.eval.cut_off == "grade") as judge:
        graded = GradedSampler(engine, judge, problems, spec.rollout, spec.rollout.n, job.ranks)
        job.report.progress(len(scores), len(steps), {})
        for step in steps[len(scores) :]:
            if step != steps[0]:  # one engine serves them all, since vLLM is slow to start
                module = load_module(folders[step], job.runtime)
                engine.sampler.load_weights(module.state_dict().items())
                del module
            scores[str(step)] = graded.pass_at_1("validate", spec.rollout.seed, spec.key, step)
            tokens[str(step)] = graded.tokens
            job.ranks.once(lambda: write_text(counted, to_json(tokens)))
            job.ranks.once(lambda: write_text(saved, to_json(scores)))
            job.report.progress(len(scores), len(steps), {"pass@1": scores[str(step)]})
    job.ranks.once(lambda: write_text(job.output("scores"), to_json(scores)))
    return engine.sampler.describe() | {"tokens": sum(tokens.values())}


def _by_step(saved: Path) -> dict[str, float]:
    return dict(json.loads(saved.read_bytes())) if saved.exists() else {}
