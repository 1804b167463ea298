"""The train stage: sample groups, grade them, weight their advantages, update."""

import time
from contextlib import ExitStack

from fgrpo import layout
from fgrpo.config.grading import GraderSettings
from fgrpo.formats.problems import Problem, read_problems
from fgrpo.grading.grader import Grader
from fgrpo.jobs.specs import TrainSpec
from fgrpo.jobs.specs.job import Details, Job
from fgrpo.model.source import locate
from fgrpo.objective.regularisers import matched_lr_factor
from fgrpo.train.checkpoint import STATE, Checkpointer
from fgrpo.train.collect import collect
from fgrpo.train.graded_sampler import GradedSampler
from fgrpo.train.learner import Learner
from fgrpo.train.own_method import OwnMethod, load_own_method
from fgrpo.train.retention import Retention
from fgrpo.train.schedule import learning_rate, total_steps
from fgrpo.train.tracking import Tracker


def run(spec: TrainSpec, job: Job) -> Details:
    train, own = spec.train, load_own_method(spec, job.root)
    with ExitStack() as stack:

        def load(role: str, judging: GraderSettings | None) -> tuple[Grader, list[Problem]]:
            problems = read_problems(job.input(f"prompts{role}"), job.input(f"golds{role}"))
            shaping = {} if role else spec.shaping
            grader = Grader(judging, job.runtime, job.root, train.cut_off == "grade", shaping)
            stack.enter_context(grader).load(problem.task for problem in problems)
            grader.try_out(problems)
            return grader, problems

        training = load("", spec.judging)
        held_out = {data: load(f"/{data}", spec.eval_judging[data]) for data in train.eval_data}
        tracker = Tracker(spec, job, stack)
        steps = total_steps(train, len(training[1]))
        start = job.checkpoint if spec.checkpoint else locate(job.input("weights"), job.root)
        learner = Learner(start, train, spec.seed, job, steps)
        engine = stack.enter_context(learner.engine)
        graded = GradedSampler(engine, *training, train.sampling, train.group_size, job.ranks)
        tests = {
            data: GradedSampler(engine, *pair, train.sampling, train.eval_samples, job.ranks)
            for data, pair in held_out.items()
        }
        checkpointer = stack.enter_context(Checkpointer(job, learner.optimizer))
        return _train(spec, job, learner, graded, tests, tracker, own, checkpointer)


def _train(
    spec: TrainSpec,
    job: Job,
    learner: Learner,
    graded: GradedSampler,
    tests: dict[str, GradedSampler],
    tracker: Tracker,
    own: OwnMethod,
    checkpointer: Checkpointer,
) -> Details:
    train, retention = spec.train, Retention(spec, job, len(graded.problems))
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
        batch = collect(graded, train, spec.seed, step)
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

    graded.grader.require_health(finished=True)
    if graded.grader.first_error:
        job.report.note(f"The grader's first failure was on {graded.grader.first_error}")
    tracker.export()
    if train.keep_optimizer and not stateless:
        checkpointer.save(last, job.output("run") / STATE)
    checkpointer.wait()
    retention.prune()
    return learner.engine.sampler.describe() | {"steps": last} | retention.describe()
