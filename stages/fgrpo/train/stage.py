"""The train stage: sample groups, grade them, weight their advantages, update."""

import time
from contextlib import ExitStack

from fgrpo import layout
from fgrpo.config.grading import GraderSettings, Shaping
from fgrpo.formats.problems import Problem, read_problems
from fgrpo.grading.grader import Grader
from fgrpo.jobs.specs import TrainSpec
from fgrpo.jobs.specs.job import Details, Job
from fgrpo.model.source import locate
from fgrpo.objective.regularisers import matched_lr_factor
from fgrpo.train.checkpoint import STATE, Checkpointer
from fgrpo.train.graded_sampler import GradedSampler
from fgrpo.train.learner import Learner
from fgrpo.train.mixture import Mixture
from fgrpo.train.own_method import OwnMethod, load_own_method
from fgrpo.train.retention import Retention
from fgrpo.train.schedule import learning_rate, total_steps
from fgrpo.train.tracking import Tracker


def run(spec: TrainSpec, job: Job) -> Details:
    train, own = spec.train, load_own_method(spec, job.root)
    with ExitStack() as stack:

        def load(
            suffix: str, judging: GraderSettings | None, shaping: dict[str, Shaping] | None = None
        ) -> tuple[Grader, list[Problem]]:
            problems = read_problems(job.input(f"prompts{suffix}"), job.input(f"golds{suffix}"))
            grader = Grader(judging, job.runtime, job.root, train.cut_off == "grade", shaping)
            stack.enter_context(grader).load(problem.task for problem in problems)
            grader.try_out(problems)
            return grader, problems

        training = {data: load(*own) for data, own in spec.training_sets.items()}
        held_out = {data: load(f"/{data}", spec.eval_judging[data]) for data in train.eval_data}
        tracker = Tracker(spec, job, stack)
        steps = total_steps(train, sum(len(problems) for _, problems in training.values()))
        start = job.checkpoint if spec.checkpoint else locate(job.input("weights"), job.root)
        learner = Learner(start, train, spec.seed, job, steps)
        engine = stack.enter_context(learner.engine)
        samplers = {
            data: GradedSampler(engine, *pair, train.sampling, train.group_size, job.ranks)
            for data, pair in training.items()
        }
        tests = {
            data: GradedSampler(engine, *pair, train.sampling, train.eval_samples, job.ranks)
            for data, pair in held_out.items()
        }
        checkpointer = stack.enter_context(Checkpointer(job, learner.optimizer))
        mixture = Mixture(samplers, train, spec.seed)
        return _train(spec, job, learner, mixture, tests, tracker, own, checkpointer)


def _train(
    spec: TrainSpec,
    job: Job,
    learner: Learner,
    mixture: Mixture,
    tests: dict[str, GradedSampler],
    tracker: Tracker,
    own: OwnMethod,
    checkpointer: Checkpointer,
) -> Details:
    train, samplers = spec.train, mixture.samplers.values()
    retention = Retention(spec, job, sum(len(graded.problems) for graded in samplers))
    last = retention.kept[-1]
    peak_lr = train.lr * (matched_lr_factor(train.match_gamma) if train.match_gamma else 1)
    stateless = job.ranks.once((job.scratch / layout.TRAINED).exists)
    done = last if stateless else checkpointer.restore()
    if done and not stateless:
        learner.refresh_sampler()
        if retention.due(done) and done not in retention.present():
            retention.write(done, learner.save)
    tracker.resume(done)
    job.report.progress(done, last, tracker.figures)
    for step in range(done + 1, last + 1):
        began = time.perf_counter()
        batch = mixture.collect(step)
        lr = learning_rate(peak_lr, train, step, last)
        metrics = batch.metrics() | learner.update(batch.groups(own.estimator), lr, own.surrogate)
        speed = batch.tokens / (time.perf_counter() - began)
        if due := step % train.eval_steps == 0 and bool(tests):
            job.report.phase("Evaluating")
        scores = {
            f"pass@1/{data}": test.pass_at_1("test", spec.seed, step, data) if due else None
            for data, test in tests.items()
        }

        tracker.add(step, metrics | scores, batch, speed)
        tracker.warn(step, last, metrics, batch)
        if retention.due(step):
            retention.write(step, learner.save)
        # Also with each checkpoint, so that a run can be made to end there.
        if checkpointer.due() or (retention.due(step) and step < last):
            tracker.flush()
            checkpointer.save(step)
            retention.prune()
        job.report.progress(step, last, tracker.figures)

    for grader in (graded.grader for graded in samplers):
        grader.require_health(finished=True)
        if grader.first_error:
            job.report.note(f"The grader's first failure was on {grader.first_error}")
    cost = tracker.export()
    if train.keep_optimizer and not stateless:
        checkpointer.save(last, job.output("run") / STATE)
    checkpointer.wait()
    retention.prune()
    return learner.engine.sampler.describe() | {"steps": last} | retention.describe() | cost
