"""Filling a job's scratch folder from stored work, as if the job had been killed that far in.

The stage then simply resumes, and never looks into the store.
"""

import shutil
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from fgrpo import layout
from fgrpo.files import files_under, link, remove, to_json, write_text
from fgrpo.formats.pieces import ROW, Pieces
from fgrpo.formats.problems import read_table
from fgrpo.grading.verdict import STORED, THINKING
from fgrpo.jobs.specs import RolloutSpec, SelectSpec, TrainSpec
from fgrpo.jobs.specs.job import Job
from fgrpo.jobs.store.manifest import Manifest, Result, find_manifest, recorded_graders
from fgrpo.jobs.store.results import Store, no_checkpoint
from fgrpo.model.narrowing import link_as
from fgrpo.train.schedule import kept_checkpoints


def take_over(job: Job, record: Manifest, store: Store, afresh: bool) -> None:
    """Gives a job what it can use, and writes its record. `afresh` leaves other jobs' work."""
    spec = job.spec
    if spec.checkpoint and not job.checkpoint.exists():
        _fetch_checkpoint(job, store)
    reusable = iter(()) if afresh else _reusable(job, store)
    if isinstance(spec, TrainSpec):
        _continue_training(spec, job, record, reusable, store)
    elif isinstance(spec, RolloutSpec):
        _continue_sampling(spec, job, reusable)
    elif isinstance(spec, SelectSpec):
        run = find_manifest(job.root / layout.manifest("train", spec.key)).get("details", {})
        if run.get("dropped"):
            job.report.note(
                "Warning: `fgrpo clean` has dropped some of this run's checkpoints. It kept the "
                f"steps {', '.join(map(str, run['checkpoints']))}. To choose among all, train it "
                f"again: dvc repro -s -f train@{spec.key}"
            )
    write_text(job.work / layout.RECORD, to_json(record))
    remove(job.scratch / "reusable")


def _reusable(job: Job, store: Store) -> Iterator[Result]:
    """Usable work with this job's recipe, linked, since another job may delete it."""
    found = store.find(job.spec.stage, job.spec.recipe(), job.spec.by_role(job.checksums))
    # What a reward has read cannot spoil samples, but what an environment has read can.
    one_turn = isinstance(job.spec, RolloutSpec) and not job.spec.episodes
    unusable = store.why_other_runtime if one_turn else store.why_unusable
    chat = job.runtime.chat_server(getattr(job.spec, "policy", ""))
    server = chat.identity if chat else None
    for number, result in enumerate(found):
        if result.folder == job.work or result.details.get("unchecked_server") != server:
            continue
        usable = result.outputs and not unusable(result)
        if usable and (linked := result.linked_into(job.scratch / f"reusable/{number}", job.root)):
            yield linked


def _fetch_checkpoint(job: Job, store: Store) -> None:
    wanted, folder = job.spec.checkpoint, job.scratch / "reusable/parent"
    assert wanted
    for run in store.runs_of(wanted, job.spec.inputs):
        usable = wanted.step in run.checkpoints and not store.why_unusable(run)
        if usable and (linked := run.only("checkpoints").linked_into(folder, job.root)):
            link_as(wanted.dtype, linked.checkpoints[wanted.step], folder / "ready")
            (folder / "ready").rename(job.checkpoint)
            return
    raise no_checkpoint(wanted.policy, wanted.step, store.stored_steps(wanted, job.spec.inputs))


def _continue_training(
    spec: TrainSpec, job: Job, record: Manifest, reusable: Iterator[Result], store: Store
) -> None:
    """Goes on from the furthest step of any shorter or longer run, finished or not."""
    # These load torch, which other jobs do without.
    from fgrpo.model.devices import choose_dtype
    from fgrpo.train.checkpoint import STATE, state_folder, whole_states
    from fgrpo.train.log import LOG, restore_log

    def graded_alike(run: Result) -> bool:
        same = recorded_graders(run.manifest, job.root) == record["graders"]
        return same and not store.user_inputs.changed(run.manifest["reads"])

    def states(run: Result) -> dict[int, Path]:
        if "scratch" in run.outputs:
            return whole_states(run.outputs["scratch"] / STATE)
        held = run.length and (run.outputs["run"] / STATE).exists()
        return {run.length: run.outputs["run"] / STATE} if held else {}

    # A run stands after a grader or a package changes, but a new run does not copy it.
    runs = [run for run in reusable if run.spec.key == spec.key or graded_alike(run)]
    prompts = (job.input(f"prompts{data.suffix}") for data in spec.training_sets.values())
    kept = kept_checkpoints(spec.train, sum(len(read_table(path)) for path in prompts))
    last, dtype = kept[-1], spec.train.checkpoint_dtype
    step = own = max(whole_states(job.scratch / STATE), default=0)
    stored = {s: p for run in runs if run.has_precision(dtype) for s, p in run.checkpoints.items()}
    dropped = {step for run in runs for step in run.details.get("dropped", ())}
    # With its state, a step's own checkpoint can be written again.
    furthest = min(set(kept) - stored.keys() - dropped, default=last)
    starts: list[tuple[int, Path | None, Result]] = []
    for run in runs:
        starts += [(s, state, run) for s, state in states(run).items() if own < s <= furthest]
        if own < last == furthest <= max([run.length, *states(run)]) and last in stored:
            starts.append((last, None, run))
    remove(job.scratch / layout.TRAINED)
    if starts:
        # Runs of one recipe differ if they had other dtypes or one was forced, so its own leads.
        step, state, run = max(starts, key=lambda s: (s[0], bool(s[1]), s[2].spec.key == spec.key))
        stored |= run.checkpoints if run.has_precision(dtype) else {}
        for folder in (job.scratch / STATE, job.output("checkpoints"), job.scratch / LOG):
            remove(folder)
        record["graders"] = recorded_graders(run.manifest, job.root)
        record["reads"], record["details"] = run.manifest["reads"], _dtype(run.details)
        write_text(job.work / layout.RECORD, to_json(record))  # before the work that it describes
        if run.length:
            restore_log(job.scratch, run.outputs["run"], run.outputs["steps"])
        else:
            shutil.copyfile(run.outputs["scratch"] / LOG, job.scratch / LOG)
        for held in (s for s in kept if s <= step and s in stored):
            link_as(dtype, stored[held], job.output("checkpoints") / layout.checkpoint(held))
        if state:
            link(state, state_folder(job, step))
        else:
            (job.scratch / layout.TRAINED).touch()
        job.report.note(f"Continuing the {'' if run.length else 'un'}finished run {run.spec.key}.")
    if step < last:
        present = {"dtype": str(choose_dtype(job.runtime)).removeprefix("torch.")}
        record["details"] = _dtype(record["details"] if step else {}, present)


def _dtype(*details: dict[str, str]) -> dict[str, str]:
    """A run that went on in another dtype names both, as in `bfloat16+float32`."""
    used = {name for one in details if "dtype" in one for name in one["dtype"].split("+")}
    return {"dtype": "+".join(sorted(used))} if used else {}


def _continue_sampling(spec: RolloutSpec, job: Job, reusable: Iterator[Result]) -> None:
    """Takes over samples, whose seeds do not depend on n or on early stopping."""
    ids, n = read_table(job.input("prompts"))["problem_id"], spec.rollout.n
    place = pl.col("problem_id").replace_strict(ids, range(len(ids)), return_dtype=pl.Int64)
    job = job.apart(chat) if (chat := job.runtime.chat_server(spec.policy)) else job
    pieces = Pieces(job.scratch / "pieces")
    while len(missing := pieces.missing(len(ids) * n)) and (result := next(reusable, None)):
        wanted = pl.col(ROW).is_in(pl.Series(missing).implode())
        totals = ("timeouts", "errors", "tokens")
        used = {key: value for key, value in result.details.items() if key not in totals}
        for shard in files_under(result.outputs["rollouts"]):
            table = read_table(shard).drop(STORED, THINKING, strict=False)
            table = table.filter(pl.col("sample") < n)
            table = table.with_columns((place * n + pl.col("sample")).alias(ROW)).filter(wanted)
            if len(table):
                job.record_sampler(used)
                pieces.store(table)
