"""Where a run's steps go as they come: its log, TensorBoard, Weights & Biases, and the user."""

import secrets
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from textwrap import indent
from typing import Any

from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog

from fgrpo import layout
from fgrpo.errors import InputError, import_extra
from fgrpo.files import flush, remove, write_text
from fgrpo.jobs.specs import TrainSpec
from fgrpo.jobs.specs.job import Details, Job
from fgrpo.train.collect import Batch
from fgrpo.train.log import Metrics, RunLog, table_rows
from fgrpo.train.mixture import MixedBatch

_TEXT_STEPS, _TEXT_LENGTH = 10, 4000
_FLUSH_SECONDS = 2
"""A flush waits for the disk, which takes as long as a step of a small model."""
_PATIENCE = 5
"""The steps after which a reward that has not varied is named."""
_SHOWN = ("reward", "entropy", "active_groups")


class Tracker:
    """Records each step of a run. Only the first rank writes."""

    def __init__(self, spec: TrainSpec, job: Job, stack: ExitStack) -> None:
        self._spec, self._job, self._stack = spec, job, stack
        self._wandb: Any = None
        self._sets = spec.training_sets
        self._shown = [*_SHOWN, *(f"success/{data}" for data in spec.mixture_judging)]
        self._shown += [f"pass@1/{data}" for data in spec.train.eval_data]
        self._log: RunLog | None = None
        self._varied: dict[str, list[bool]] = defaultdict(list)
        """For each reward and step, whether it has varied within any group."""
        self.figures: dict[str, float] = {}
        """The latest value of each metric on the progress line."""

    def resume(self, done: int) -> None:
        """Goes on after the `done` steps of an earlier attempt, if any."""
        job = self._job
        if job.ranks.first:
            if job.runtime.wandb:
                self._wandb = self._stack.enter_context(_wandb_run(self._spec, job, done))
            self._log = RunLog(job.scratch, done)
            self._board = TensorBoardWriter(job.root / layout.tensorboard(self._spec.key))
            self._stack.callback(self._board.close)
            for line in self._log.lines():
                self._show(line)

    def add(self, step: int, metrics: Metrics, mixed: MixedBatch, speed: float) -> None:
        if self._log:
            tables = [
                table_rows(b, data, self._sets[data].judging) for data, b in mixed.batches.items()
            ]
            line = self._log.append(step, metrics, tables)
            line["metrics"]["tokens/s"] = speed  # not in the log, whose bytes repeat
            self._show(line)
            self.figures["tokens/s"] = speed
            if self._wandb:
                self._wandb.log(
                    {k: v for k, v in line["metrics"].items() if v is not None}, step=step
                )

    def warn(self, step: int, last: int, metrics: Metrics, mixed: MixedBatch) -> None:
        """Tells the user of a step that taught less than it should have."""
        if metrics["skipped_updates"]:
            self._job.report.note(f"Step {step}: skipped an update whose gradient was not finite.")
        for data, batch in mixed.batches.items():
            self._warn_of_rewards(step, last, data, batch)

    def _warn_of_rewards(self, step: int, last: int, data: str, batch: Batch) -> None:
        note, (_, judging, shaping) = self._job.report.note, self._sets[data]
        where = f" of {data}" if data else ""
        if batch.train.dynamic_sampling and sum(batch.active) < batch.train.prompts:
            note(
                f"Step {step}: only {sum(batch.active)} of {len(batch.active)} groups{where} have "
                "mixed rewards, and it trains on those. train.dynamic_sampling limits the search."
            )
        rewards = {f"the reward {(judging and judging.reward) or ''}".strip(): batch.rewards}
        for name, entry in shaping.items():
            rewards[f"the shaping function {name} ({entry.reward})"] = batch.shaping[name]
        for name, values in rewards.items() if step <= _PATIENCE else ():
            varied = self._varied[name + where]
            varied.append(bool((values.amax(-1) > values.amin(-1)).any()))
            if len(varied) == min(last, _PATIENCE) and not any(varied):
                note(
                    f"Warning: {name}{where} never varies within a group in the first {step} "
                    f"steps, so it teaches nothing. Its mean is {values.mean():g}, and "
                    f"{batch.metrics()['cut_off_rate']:.0%} of responses are cut off. Check what "
                    "it expects of a response, train.max_new_tokens and the problems' difficulty."
                )

    def flush(self) -> None:
        if self._log:
            flush(self._log.path)

    def export(self) -> Details:
        if not self._log:
            return {}
        self._log.export(*map(self._job.output, ("run", "steps", "metrics")))
        return {"tokens": self._log.tokens()}

    def _show(self, line: dict[str, Any]) -> None:
        self._board.add(line)
        found = {name: line["metrics"].get(name) for name in self._shown}
        self.figures = self.figures | {k: v for k, v in found.items() if v is not None}


def _wandb_run(spec: TrainSpec, job: Job, done: int) -> Any:
    """W&B ignores steps that go backwards, so only an attempt that resumes keeps the run's id."""
    if not (id_file := job.scratch / "wandb-id").exists() or not done:
        write_text(id_file, secrets.token_hex(8))
    wandb = import_extra("wandb", "wandb")
    (folder := job.root / "artifacts/wandb").mkdir(parents=True, exist_ok=True)
    try:
        return wandb.init(
            project=job.runtime.wandb,
            name=spec.key,
            group=spec.parts.run,
            id=id_file.read_text(),
            resume="allow",
            config=spec.train.model_dump() | {"seed": spec.seed},
            dir=folder,
        )
    except wandb.Error as error:
        raise InputError(f"runtime.wandb: {error}") from None


class TensorBoardWriter:
    def __init__(self, folder: Path) -> None:
        """Starts afresh, since the folder may hold a run with other settings."""
        remove(folder)
        folder.mkdir(parents=True, exist_ok=True)
        (folder.parent / ".gitignore").write_text("*\n")
        self._writer = EventsWriter(str(folder.resolve() / "events"))
        # A TensorBoard that is open forgets what it has read.
        self._writer.write_event(Event(step=0, session_log=SessionLog(status=SessionLog.START)))
        self._flushed_at = 0.0

    def add(self, line: dict[str, Any]) -> None:
        """One line of the run's log."""
        event = Event(wall_time=time.time(), step=line["step"])
        for name, value in line["metrics"].items():
            if value is not None:
                event.summary.value.add(tag=name, simple_value=value)
        if line["step"] == 1 or line["step"] % _TEXT_STEPS == 0:
            text = "\n\n".join(
                f"{one['problem_id']}, reward {one['reward']:g}:\n{_shortened(one['text'])}"
                for one in line["samples"]
            )
            # TensorBoard reads Markdown, in which an indented block stays text.
            block = indent("\n".join(text.splitlines()), "    ")
            event.summary.MergeFrom(summary.text("responses", block))
        self._writer.write_event(event)
        if time.time() - self._flushed_at >= _FLUSH_SECONDS:
            self._writer.flush()
            self._flushed_at = time.time()

    def close(self) -> None:
        self._writer.close()


def _shortened(text: str) -> str:
    half = _TEXT_LENGTH // 2
    return text if len(text) <= _TEXT_LENGTH else f"{text[:half]} [...] {text[-half:]}"
